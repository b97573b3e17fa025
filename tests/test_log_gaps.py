"""Records that are gone from Kafka stop the table, until an operator says to go on."""

import pytest

from harness.frazil import DISTANT_INTERVAL, NO_TIMER


@pytest.fixture
def gap(frazil, topic, ledger):
    """The table has offsets 0..9 of partition 0, and the log has 25..29."""
    ledger.send(10, partition=0)
    frazil.drain()
    ledger.send(20, partition=0)
    topic.delete_records(0, below=25)


@pytest.mark.usefixtures("gap")
def test_a_retention_gap_fails_drain_until_a_seek(frazil, topic, table):
    stopped = frazil.drain(status=1)
    assert "offsets 10..24" in stopped.stderr
    assert "frazil seek" in stopped.stderr
    assert table.ids() == list(range(10))

    frazil.seek("offset:25", "--partition", "0", "--yes")
    frazil.drain()
    assert table.ids() == [*range(10), *range(25, 30)]


@pytest.mark.usefixtures("gap")
def test_a_running_worker_reports_the_gap_and_resumes_after_a_seek(frazil, table):
    worker = frazil.start()
    worker.wait_for_state(table, "stopped")
    assert "offsets 10..24" in worker.state(table)["error"]
    worker.wait_until(lambda: worker.metric("frazil_table_stopped", table=table.name) == [1], "the gauge to rise")
    assert worker.get("/healthz").status_code == 200

    frazil.seek("offset:25", "--partition", "0", "--yes")
    worker.wait_until_committed(table)

    assert table.ids() == [*range(10), *range(25, 30)]
    worker.wait_until(lambda: worker.metric("frazil_table_stopped", table=table.name) == [0], "the gauge to fall")


def test_a_seek_to_the_stored_offset_resumes_a_stopped_table(frazil, topic, table):
    table.create({"id": "long", "amount": "int"})
    topic.send([(None, {"id": 0, "amount": 1}), (None, {"id": 1, "amount": "many"})], partition=0)
    worker = frazil.start(table={"on_error": "stop"})
    worker.wait_for_state(table, "stopped")

    assert "stays at offset 1" in frazil.seek("offset:1", "--partition", "0", "--yes").stdout

    worker.wait_until(lambda: worker.log.count(" stopped: ") >= 2, "the record to be tried again")
    # A change of columns resumes the table too, so it must not come before the seek.
    with table.load().update_schema() as schema:
        schema.delete_column("amount")
    worker.wait_until_committed(table)
    assert table.ids() == [0, 1]


def test_no_table_stops_for_a_column_that_is_gone(frazil, topic, table):
    table.create({"id": "long", "amount": "int"})
    worker = frazil.start(table={"on_error": "stop", "checkpoint": {"interval": DISTANT_INTERVAL, "max_records": 1}})
    topic.send([(None, {"id": 0, "amount": 1})], partition=0)
    worker.wait_until(lambda: worker.commits == 1, "a commit")

    # The worker learns of this only at its next commit.
    with table.load().update_schema() as schema:
        schema.delete_column("amount")
    topic.send([(None, {"id": 1, "amount": "many"})], partition=0)

    worker.wait_until_committed(table)
    assert table.ids() == [0, 1]


def test_retention_up_to_the_stored_offset_is_no_gap(frazil, topic, table, ledger):
    ledger.send(10, partition=0)
    frazil.drain()
    ledger.send(10, partition=0)
    topic.delete_records(0, below=10)

    frazil.drain()

    ledger.check_history(table)


@pytest.mark.parametrize("count", [5, 15], ids=["shorter", "longer"])
def test_a_recreated_topic_fails_drain_until_a_seek(frazil, topic, table, ledger, count):
    ledger.send(10, partition=0)
    frazil.drain()
    topic.delete()
    topic.create()
    ledger.send(count, partition=0)

    stopped = frazil.drain(status=1)
    assert topic.name in stopped.stderr
    assert "frazil seek" in stopped.stderr
    assert table.ids() == list(range(10))

    frazil.seek("earliest", "--yes")
    frazil.drain()
    assert table.ids() == list(range(10 + count))


def test_a_topic_recreated_under_a_running_worker_stops_the_table(frazil, topic, table, ledger):
    ledger.send(10, partition=0)
    worker = frazil.start()
    worker.wait_until_committed(table)

    topic.delete()
    topic.create()
    ledger.send(15, partition=0)

    worker.wait_for_state(table, "stopped")
    assert table.ids() == list(range(10))


def test_what_was_read_from_a_topic_is_committed_after_it_is_deleted(frazil, topic, table, ledger):
    ledger.send(8)
    worker = frazil.start(table=NO_TIMER)
    worker.wait_until_read()

    topic.delete()
    worker.stop()

    ledger.check(table)

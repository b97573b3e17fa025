"""A running worker: checkpoints, shutdown and its HTTP endpoints."""

import signal

import pytest

from harness.frazil import DISTANT_INTERVAL, NO_TIMER


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_commits_and_leaves_the_group(frazil, topic, table, ledger, number):
    ledger.send(40)
    worker = frazil.start(table=NO_TIMER, kafka={"properties": {"session.timeout.ms": "120000"}})
    worker.wait_until_read()

    assert worker.stop(number) == 0

    ledger.check_history(table)
    assert topic.group_offsets(frazil.group) == topic.end_offsets()
    assert topic.assignments(frazil.group) == []


def test_one_record_on_a_quiet_topic_is_committed(frazil, topic, table, ledger):
    worker = frazil.start()
    worker.wait_until(lambda: topic.assignments(frazil.group) == [4], "the worker to join")

    ledger.send(1, partition=2)
    worker.wait_until_committed(table)

    ledger.check_history(table)


def test_an_idle_table_gets_no_commits(frazil, topic, table, ledger, proxy):
    ledger.send(8)
    worker = frazil.start(catalog={"uri": proxy.uri})
    worker.wait_until_committed(table)
    before = table.load().metadata_location

    # Each checkpoint reloads the table, so reloads count checkpoints.
    methods = []
    proxy.gate = lambda request: methods.append(request.method)
    worker.wait_until(lambda: methods.count("GET") >= 5, "several checkpoints")

    assert table.load().metadata_location == before


def test_max_records_commits_before_the_interval(frazil, topic, table, ledger):
    ledger.send(100, partition=0)
    worker = frazil.start(table={"checkpoint": {"interval": DISTANT_INTERVAL, "max_records": 50}})

    worker.wait_until(lambda: sum(table.offsets(topic)) > 0, "an early commit")

    assert table.ids()[0] == 0


def test_metrics_tell_unread_from_uncommitted(frazil, topic, table, ledger):
    ledger.send(4)
    frazil.drain()
    ledger.send(3, partition=1)
    worker = frazil.start(table=NO_TIMER)
    worker.wait_until_read()

    labels = {"group": frazil.group, "topic": topic.name, "partition": "1"}
    worker.wait_until(lambda: worker.metric("frazil_consumer_lag_records", **labels) == [3], "a lag of 3")
    worker.wait_until(lambda: sum(worker.metric("frazil_table_freshness_seconds")) > 0, "the records to age")
    assert worker.metric("frazil_unread_records", **labels) == [0]


def test_the_endpoints_of_a_worker_that_caught_up(frazil, table, ledger):
    ledger.send(8)
    worker = frazil.start()
    worker.wait_until_committed(table)

    current = table.audit_snapshots()[-1]
    gauges = {
        "frazil_table_data_files": current.data_files,
        "frazil_table_delete_files": 0,
        "frazil_table_manifests": current.manifests,
        "frazil_table_snapshots": len(table.load().snapshots()),
        "frazil_table_freshness_seconds": 0,
        "frazil_table_stopped": 0,
    }
    for name, value in gauges.items():
        worker.wait_until(lambda n=name, v=value: worker.metric(n, table=table.name) == [v], f"{name} to be {value}")
    worker.wait_until(lambda: worker.metric("frazil_consumer_lag_records") == [0] * 4, "a lag of 0")
    assert [worker.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
    assert (worker.state(table)["state"], worker.state(table)["error"]) == ("running", None)


def test_a_bad_record_stops_one_table_and_not_its_neighbour(frazil, topic, table, ledger):
    lenient = table.suffixed("_lenient")
    ledger.send(3, partition=0)
    ledger.send_bad(1, partition=0)
    ledger.send(3, partition=0)
    entries = [
        {"table": table.name, "topic": topic.name, "on_error": "stop"},
        {"table": lenient.name, "topic": topic.name},
    ]
    worker = frazil.start(tables=entries, defaults={"kafka_columns": True, "checkpoint": {"interval": "1s"}})
    worker.wait_for_state(table, "stopped")

    ledger.send(8)
    worker.wait_until_committed(lenient)

    ledger.check_history(lenient)
    assert table.ids() == [0, 1, 2]
    assert "offset 3" in worker.state(table)["error"]
    assert topic.group_offsets(frazil.group)[0] <= 3
    assert worker.get("/healthz").status_code == 200

"""Workers share a group's partitions, and tables share a worker."""

import pytest

from harness.ledger import Ledger
from harness.proxy import commits_records
from harness.topic import Topic
from harness.workloads import repeated_logs

MIB = 1 << 20

PROTOCOLS = {
    "cooperative-sticky": {},
    # The broker sets the session's timing, and the client refuses to.
    "KIP-848": {"group.protocol": "consumer", "session.timeout.ms": None, "heartbeat.interval.ms": None},
}


@pytest.fixture
def other_topic(servers, topic):
    with Topic(servers.kafka, f"{topic.name}-other") as other:
        yield other


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_three_workers_share_a_table(frazil, topic, table, ledger, protocol):
    frazil.configure(kafka={"properties": PROTOCOLS[protocol]})
    topic.add_partitions(6)

    def settle(workers):
        shares = [6 // len(workers)] * len(workers)
        ledger.send(60)
        workers[0].wait_until(lambda: [w.state(table).get("partitions") for w in workers] == shares, "equal shares")
        ledger.send(60)
        workers[0].wait_until_committed(table)

    workers = [frazil.start()]
    settle(workers)
    workers += [frazil.start(), frazil.start()]
    settle(workers)
    workers[0].wait_until(lambda: all(worker.state(table)["records"] for worker in workers), "a commit by each")
    assert topic.group_type(frazil.group) == ("CONSUMER" if protocol == "KIP-848" else "CLASSIC")
    ledger.send(60)
    assert workers.pop(0).stop() == 0
    settle(workers)

    workers[0].wait_until(lambda: topic.group_offsets(frazil.group) == topic.end_offsets(), "a lag of 0")
    assert [worker.stop() for worker in workers] == [0, 0]
    ledger.check_history(table)


def test_a_static_member_finishes_the_rebalance_that_it_died_in(frazil, table, ledger, proxy):
    """A cooperative rebalance has two rounds, and the member that gives partitions up must start the second."""
    ledger.send(40)
    held = proxy.hold(commits_records)
    giver = frazil.start(instance="a", catalog={"uri": proxy.uri, "timeout": "5m"})
    giver.wait_until(held.arrived.is_set, "the commit to be held")
    # Not a static member, which would ask for the second round itself.
    taker = frazil.start()
    giver.wait_until(lambda: "revoked 2 partitions" in giver.log, "the first round")

    giver.kill()
    workers = [frazil.start(instance="a"), taker]

    taker.wait_until(lambda: [w.state(table).get("partitions") for w in workers] == [2, 2], "equal shares")
    taker.wait_until_committed(table)
    ledger.check_history(table)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_static_member_reads_what_was_added_while_it_was_away(frazil, topic, other_topic, table, ledger, protocol):
    properties = {"session.timeout.ms": "300000", **PROTOCOLS[protocol], "group.instance.id": "a"}
    frazil.configure(kafka={"properties": properties})
    added = table.suffixed("_added")
    ledger.send(8)
    frazil.drain()

    ledger.add_partition()
    ledger.send(8, partition=topic.partitions - 1)
    frazil.drain()
    other_topic.send([(None, {"id": 1})])
    tables = [{"table": table.name, "topic": topic.name}, {"table": added.name, "topic": other_topic.name}]
    frazil.drain(tables=tables, defaults={"kafka_columns": True})

    ledger.check_history(table)
    assert added.ids() == [1]


@pytest.mark.parametrize("shares_topic", [False, True], ids=["own topic", "same topic"])
def test_a_stalled_table_starves_no_other(frazil, topic, other_topic, table, proxy, shares_topic):
    """The backlogs are several times the memory for records in transit."""
    stalled, stalled_topic = table.suffixed("_stalled"), topic if shares_topic else other_topic
    count = {source: source.send(repeated_logs(24 * MIB)) for source in {topic, stalled_topic}}
    held = proxy.hold(lambda request: commits_records(request) and request.path.endswith("_stalled"))
    tables = [
        {"table": table.name, "topic": topic.name, "checkpoint": {"interval": "1s"}},
        {"table": stalled.name, "topic": stalled_topic.name, "checkpoint": {"max_bytes": "1MiB", "interval": "1s"}},
    ]
    worker = frazil.start(memory="64MiB", catalog={"uri": proxy.uri, "timeout": "5m"}, tables=tables)
    worker.wait_until(held.arrived.is_set, "the commit to be held")

    worker.wait_until_committed(table)
    assert stalled.offsets(stalled_topic) == [0, 0, 0, 0]
    assert held.release() == 200
    worker.wait_until_committed(stalled, stalled_topic)

    assert table.audit_snapshots()[-1].records == count[topic]
    assert stalled.audit_snapshots()[-1].records == count[stalled_topic]


def test_a_stopped_table_starves_no_other_of_its_topic(frazil, topic, table, ledger):
    strict = table.suffixed("_strict")
    ledger.send(40)
    ledger.send_bad(1, partition=0)
    tables = [{"table": strict.name, "on_error": "stop"}, {"table": table.name}]
    defaults = {"kafka_columns": True, "checkpoint": {"interval": "1s"}}
    worker = frazil.start(defaults=defaults, tables=[{**entry, "topic": topic.name} for entry in tables])
    worker.wait_for_state(strict, "stopped")

    ledger.send(4000)
    worker.wait_until_committed(table)

    ledger.check(table)
    assert topic.group_offsets(frazil.group)[0] <= ledger.bad[0].offset


def test_a_table_stays_fresh_while_another_of_its_topic_reads_a_backlog(frazil, topic, table):
    topic.delete()
    topic.create(1)
    backlog = topic.send(repeated_logs(200 * MIB), settings={"compression.type": "lz4"})
    behind = table.suffixed("_behind")
    tables = [
        {"table": table.name, "topic": topic.name, "start": "latest", "checkpoint": {"interval": "1s"}},
        # Small commits make the backlog last, however fast the binary is.
        {"table": behind.name, "topic": topic.name, "checkpoint": {"max_records": 1000}},
    ]
    worker = frazil.start(tables=tables)
    worker.wait_for_state(table, "running")
    worker.wait_until(lambda: behind.offsets(topic) > [0], "the backlog to be under way")

    ledger = Ledger(topic)
    ledger.send(10)
    worker.wait_until_committed(table)

    assert behind.offsets(topic) < [backlog]
    assert table.ids() == [entry.id for entry in ledger.good]

"""Tables that share a worker do not get in each other's way."""

from contextlib import ExitStack
from itertools import islice

import pytest

from harness.frazil import DISTANT_INTERVAL
from harness.proxy import UNAVAILABLE
from harness.shapes import LZ4
from harness.topic import Topic
from harness.workloads import repeated_logs

MIB = 1 << 20


@pytest.mark.timeout(400)
def test_stuck_tables_leave_a_healthy_one_moving(frazil, servers, topic, table, ledger, proxy):
    stuck = [table.suffixed(f"_stuck{number}") for number in range(6)]
    count = 150
    with ExitStack() as stack:
        topics = [stack.enter_context(Topic(servers.kafka, f"{topic.name}-{number}")) for number in range(len(stuck))]
        for backlog in topics:
            backlog.send(((None, {"id": number, "text": "x" * 100_000}) for number in range(count)), partition=0)
        entries = [{"table": one.name, "topic": source.name} for one, source in zip(stuck, topics, strict=True)]
        # The catalog refuses to create these tables.
        proxy.gate = lambda request: UNAVAILABLE if b"_stuck" in request.body else None
        worker = frazil.start(
            memory="256MiB",
            catalog={"uri": proxy.uri},
            tables=[*entries, {"table": table.name, "topic": topic.name, "kafka_columns": True}],
            defaults={"checkpoint": {"interval": "1s", "max_records": 1000}},
        )

        def are_stuck():
            # The memory in transit stays full only until it is taken back, which a slow poll may miss.
            is_full = any(queued > 24 * MIB for queued in worker.metric("frazil_worker_queued_bytes"))
            return is_full or all(worker.state(one).get("retries", 0) > 7 for one in stuck)

        worker.wait_until(are_stuck, "the backlogs to fill the memory in transit")

        for _ in range(3):
            ledger.send(20)
            worker.wait_until_committed(table)

        assert not any(one.exists() for one in stuck)
        assert worker.usage().peak_bytes <= 384 * MIB
        proxy.gate = lambda _: None
        for one, source in zip(stuck, topics, strict=True):
            worker.wait_until_committed(one, source)
            assert one.ids() == list(range(count))
    ledger.check_history(table)


def test_tables_that_are_created_together_create_their_namespace_once(frazil, topic, table, proxy):
    tables = [table.suffixed(f"_{number}") for number in range(8)]
    topic.send([(None, {"id": 1})])
    seen = []
    proxy.gate = seen.append

    def creates_namespace(request):
        return request.method == "POST" and request.path.endswith("/namespaces")

    def looks_up_namespace(request):
        return request.method == "GET" and request.path.endswith("/namespaces/" + table.name.partition(".")[0])

    first = proxy.hold(creates_namespace)
    worker = frazil.start(
        catalog={"uri": proxy.uri},
        tables=[{"table": one.name, "topic": topic.name} for one in tables],
        defaults={"checkpoint": {"interval": "1s"}},
    )
    worker.wait_until(
        lambda: first.arrived.is_set() and sum(map(looks_up_namespace, seen)) >= len(tables), "all to look for it"
    )
    first.release()
    for one in tables:
        worker.wait_until_committed(one)

    assert sum(map(creates_namespace, seen)) == 1
    # Each table is created, gets its starting offsets and then its rows.
    assert sum(request.method == "POST" for request in seen) == 1 + 3 * len(tables)


@pytest.mark.heavy
@pytest.mark.parametrize("priority", [0, 1])
def test_a_higher_priority_goes_first_and_the_other_table_still_moves(frazil, servers, topic, table, priority):
    count = 400_000
    other = table.suffixed("_other")
    with Topic(servers.kafka, f"{topic.name}-other") as other_topic:
        for source in (topic, other_topic):
            source.send(islice(repeated_logs(), count), settings=LZ4)
        frazil.drain(
            tables=[
                {"table": table.name, "topic": topic.name, "priority": priority},
                {"table": other.name, "topic": other_topic.name},
            ],
            defaults={"checkpoint": {"interval": DISTANT_INTERVAL, "max_records": count // 40}},
            timeout=280,
        )

    finished = table.load().current_snapshot().timestamp_ms
    earlier = [snapshot for snapshot in other.load().snapshots() if snapshot.timestamp_ms <= finished]
    share = max(int(snapshot.summary["total-records"]) for snapshot in earlier) / count
    print(f"the other table had {share:.0%} of its records when the first had all")
    assert (0 < share < 0.5) == (priority > 0)
    assert table.duckdb.totals() == other.duckdb.totals() == [count]


def test_too_many_new_tables_of_one_topic_name_the_limit(frazil, topic, table):
    names = [f"{table.name}_{'x' * 200}_{number}" for number in range(25)]
    worker = frazil.start(tables=[{"table": name, "topic": topic.name} for name in names])

    worker.wait_until(lambda: "raise the broker's offset.metadata.max.bytes" in worker.log, "the advice")

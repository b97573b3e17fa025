"""A worker compacts a table as soon as its files pile up, whatever its other tables need."""

import json

from harness.frazil import DISTANT_INTERVAL
from harness.topic import Topic

# Twenty commits of ten files each are the least that calls for a compaction.
COMMITS, SHARDS = 20, 10
SHARDED = {"partition_by": ["shard"], "checkpoint": {"interval": DISTANT_INTERVAL, "max_records": SHARDS}}


def send_commits(topic, commits):
    topic.send(((None, {"id": n, "shard": n % SHARDS}) for n in range(commits * SHARDS)), partition=0)


def rewritten(table):
    """The number of data files that compactions have replaced."""
    summaries = [snapshot.summary for snapshot in table.load().snapshots()] if table.exists() else []
    return sum(int(one["deleted-data-files"] or 0) for one in summaries if one.operation.value == "replace")


def test_many_small_files_are_compacted_long_before_the_hour_unless_that_is_off(frazil, topic, table):
    unmaintained, uncompacted = table.suffixed("_unmaintained"), table.suffixed("_uncompacted")
    tables = [
        {"table": table.name},
        {"table": unmaintained.name, "maintenance": False},
        {"table": uncompacted.name, "maintenance": {"compact": False}},
    ]
    send_commits(topic, COMMITS + 2)
    worker = frazil.start(tables=[{**entry, **SHARDED, "topic": topic.name} for entry in tables])

    worker.wait_until_committed(unmaintained)
    worker.wait_until_committed(uncompacted)
    worker.wait_until(lambda: rewritten(table) >= COMMITS * SHARDS, "a compaction")
    worker.wait_until_committed(table)

    assert table.audit_snapshots()[-1].data_files <= 3 * SHARDS
    assert table.ids() == list(range((COMMITS + 2) * SHARDS))
    assert worker.metric("frazil_maintenance_rounds_total", table=uncompacted.name) == [0]
    assert rewritten(unmaintained) == rewritten(uncompacted) == 0


def test_a_small_table_is_compacted_while_a_large_ones_compaction_is_held(frazil, topic, table, servers, proxy, rng):
    def replaces_large(request):
        is_commit = request.method == "POST" and request.path.endswith("_large")
        return is_commit and any(
            update["snapshot"]["summary"]["operation"] == "replace"
            for update in json.loads(request.body)["updates"]
            if "snapshot" in update
        )

    large, held = table.suffixed("_large"), proxy.hold(replaces_large)
    with Topic(servers.kafka, f"{topic.name}-large") as large_topic:
        large_topic.send(((None, {"id": n, "text": rng.randbytes(50_000).hex()}) for n in range(30)), partition=0)
        often = {"checkpoint": {"interval": DISTANT_INTERVAL, "max_records": 5}, "maintenance": {"every": "1s"}}
        tables = [
            {"table": large.name, "topic": large_topic.name, **often},
            {"table": table.name, "topic": topic.name, **SHARDED},
        ]
        worker = frazil.start(tables=tables, memory="128MiB", catalog={"uri": proxy.uri, "timeout": "10m"})
        worker.wait_until(held.arrived.is_set, "the large table's compaction")

        send_commits(topic, COMMITS + 2)
        worker.wait_until(lambda: rewritten(table), "the small table's compaction")

        assert not rewritten(large)
        held.release()
        worker.wait_until(lambda: rewritten(large), "the large table's compaction to land")
        worker.wait_until_committed(large, large_topic)
    assert large.ids() == list(range(30))

"""A real Prometheus scrapes real workers, and their figures agree with Kafka's and the tables'."""

import itertools
import math
import subprocess

from harness.background import repeating
from harness.changes import Changes
from harness.frazil import DISTANT_INTERVAL, NO_TIMER
from harness.process import java
from harness.prometheus import dashboard_queries, metric_queries, promtool, run_monitoring
from harness.proxy import CONFLICT, UNAVAILABLE, commits_records
from harness.waiting import wait_until

UPSERT = {"mode": "upsert", "envelope": "debezium", "on_error": "dead_letter"}


def lag_by_kafkas_tool(servers, groups):
    options = ["--bootstrap-server", servers.kafka.brokers, "--describe", "--timeout", 60_000]
    options += [word for group in groups for word in ("--group", group)]
    command = java("128m", "kafka-tools", "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand", *options)
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=120).stdout
    print(output)
    rows = (line.split() for line in output.splitlines() if line.startswith(tuple(groups)))
    return {(group, partition): float(lag) for group, _, partition, _, _, lag, *_ in rows}


def test_prometheus_watches_two_workers(frazil, servers, topic, table, proxy, rng, tmp_path):
    # The change log commits only at a rebalance, so its group keeps a lag.
    log, groups = table.suffixed("_log"), [frazil.group, f"{frazil.group}-log"]
    maintenance = {"every": "3s", "erase_within": "30d"}
    tables = [
        {"table": table.name, "topic": topic.name, "checkpoint": {"interval": "1s"}, "maintenance": maintenance},
        {"table": log.name, "topic": topic.name, "mode": "append", "group": groups[1], **NO_TIMER},
    ]
    frazil.configure(tables=tables, defaults=UPSERT, catalog={"uri": proxy.uri})
    changes, versions = Changes(topic), itertools.count()

    def change():
        changes.send([{"id": key, "version": next(versions)} for key in rng.choices(range(200), k=50)], [7])

    def partitions_shown(worker):
        return [len(worker.metric(f"frazil_{name}_records")) for name in ("consumer_lag", "unread")]

    with repeating(change, every_seconds=0.5):
        workers = [first := frazil.start()]
        first.wait_until(lambda: partitions_shown(first) == [8, 8], "all partitions to show")
        workers.append(frazil.start())
        first.wait_until(lambda: all(partitions_shown(one) == [4, 4] for one in workers), "revoked series to go")
        proxy.gate = lambda _: UNAVAILABLE
        first.wait_until(lambda: first.metric("frazil_service_failing", service="catalog") == [1], "an outage")
        proxy.gate = lambda _: None

    # The missing topic gives `frazil_status_problem` a series.
    listener = frazil.listen(tables=[*tables, {"table": table.suffixed("_none").name, "topic": f"{topic.name}-none"}])
    with run_monitoring(tmp_path, [*workers, listener]) as monitoring:
        times = {"__range": "6h", "__interval": "2s", "__rate_interval": "8s"}
        choices = {"group": ".*", "table": f"{table.name}(_log)?", **times}
        queries = dashboard_queries(choices, of_views=False) | metric_queries(of_views=False)
        # Those need a `transaction_topic`, and test_cuts.py has them.
        queries = {name: query for name, query in queries.items() if "frazil_table_cut_" not in query}
        assert len(queries) > 100

        with repeating(change, every_seconds=0.5):
            frazil.run("maintain", "--table", log.name, pushgateway={"url": monitoring.gateway_url})
            wait_until(lambda: monitoring.query("sum(rate(frazil_records_total[1m]) > 0)"), "Prometheus to see load")
            monitoring.wait_for_data(queries)
        first.wait_until_committed(table)
        ends = topic.end_offsets()
        first.wait_until(lambda: topic.group_offsets(frazil.group) == ends, "the group's offsets to follow")

        lag = lag_by_kafkas_tool(servers, groups)
        assert len(lag) == 8
        assert all(lag[groups[1], str(partition)] > 0 for partition in range(4))
        wait_until(lambda: monitoring.query("frazil_consumer_lag_records", "group", "partition") == lag, f"{lag}")
        by_group = {(group,): sum(lag[group, str(partition)] for partition in range(4)) for group in groups}
        wait_until(lambda: monitoring.query("frazil_status_consumer_lag_records", "group") == by_group, f"{by_group}")
        committed = f'sum(frazil_records_total{{table="{table.name}"}})'
        wait_until(lambda: monitoring.query(committed) == {(): sum(ends)}, "each record to be counted once")
        assert monitoring.query("count(frazil_worker_info)") == {(): 2}

    for worker in [*workers, listener]:
        linted = promtool("check", "metrics", text=worker.get("/metrics").text)
        assert (linted.returncode, linted.stdout) == (0, "")
    assert promtool("check", "metrics", text="# TYPE frazil_records counter\nfrazil_records 1\n").returncode != 0
    assert first.metric("frazil_reconnects_total", service="catalog") >= [1]
    assert first.metric("frazil_rebalances_total", group=frazil.group) >= [2]
    assert table.duckdb.rows() == changes.rows()


def test_an_outage_shows_whichever_call_meets_it(frazil, topic, table, proxy):
    Changes(topic).send([{"id": 0}])
    frazil.configure(table=UPSERT | {"checkpoint": {"interval": "1s"}}, catalog={"uri": proxy.uri})
    # A first commit looks for earlier dead letters before it makes any other call.
    proxy.gate = lambda request: UNAVAILABLE if request.path.endswith("_dead_letters") else None
    worker = frazil.start()
    worker.wait_until(lambda: worker.metric("frazil_service_failing", service="catalog") == [1], "an outage")
    proxy.gate = lambda _: None
    worker.wait_until_committed(table)
    assert worker.metric("frazil_service_failing", service="catalog") == [0]


def test_status_accounts_for_a_batch(frazil, topic, table, proxy):
    changes = Changes(topic)
    changes.send([{"id": 0, "size": 1}])
    frazil.configure(table=UPSERT, catalog={"uri": proxy.uri})
    frazil.drain()
    changes.send([{"id": key, "size": 2, "note": "new"} for key in (4, 4, 4, 8)], deletes=[0])
    topic.send([({"id": 1}, b"{broken")], partition=0)
    sent = list(topic.records())[1:]
    setbacks = [UNAVAILABLE, CONFLICT]
    proxy.gate = lambda request: setbacks.pop() if setbacks and commits_records(request) else None

    worker = frazil.start(table={"checkpoint": {"interval": DISTANT_INTERVAL, "max_records": len(sent)}})
    worker.wait_until(lambda: worker.state(table).get("last_batch") and not worker.state(table)["error"], "a commit")

    status = worker.state(table)
    counts = {
        "records": 7,
        "record_bytes": sum(len(record.key()) + len(record.value() or b"") for record in sent),
        "dead_letters": 1,
        "rows": {"upsert": 2, "delete": 1},
        "merged_rows": 3,
    }
    assert counts.items() <= status.items()
    assert counts.items() <= status["last_batch"].items()
    phases = status["phase_seconds"]
    assert phases.keys() == {"merge", "upload", "queue", "lookup", "scratch", "commit"}
    assert 0 < phases["commit"] < status["commit_seconds"]["max"] == status["last_batch"]["commit_seconds"]
    assert status["batches"] == {"created": 1, "queued": 0, "ignored": 0, "committed": 1, "fenced": 0}
    assert (status["topics"], status["conflicts"], status["retries"]) == ([topic.name], 1, 1)
    assert "503" in status["last_error"]["message"]
    assert status["last_schema_change"]["message"] == "added note string"
    files = table.load().inspect.files().to_pylist()
    assert status["size_bytes"] == sum(file["file_size_in_bytes"] for file in files)
    assert status["average_file_bytes"] == status["size_bytes"] // sum(file["content"] == 0 for file in files)
    assert worker.metric("frazil_rows_total", table=table.name, op="delete") == [1]
    assert worker.metric("frazil_worker_dead_letters_total") == [1]


def test_a_deleted_topic_does_not_flood_the_log(frazil, topic, table, ledger):
    ledger.send(8)
    worker = frazil.start()
    worker.wait_until_committed(table)

    topic.delete()
    worker.wait_until(lambda: worker.state(table)["retries"] >= 5, "several retries")

    warnings = [line.partition(" WARN ")[2] for line in worker.log.splitlines() if " WARN " in line]
    minutes = math.ceil(worker.usage().seconds / 60)
    assert 1 <= sum("the topic does not exist" in warning for warning in warnings) <= minutes
    assert len(warnings) <= minutes + 1
    assert "the topic does not exist" in worker.state(table)["error"]

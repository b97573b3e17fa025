"""One topic into a table for each value of `route_by`."""

import json
import random

import pytest

from harness.advice import command_in, run_advised
from harness.frazil import NO_TIMER
from harness.proxy import commits_records
from harness.table import Table
from harness.topic import Topic


class Routes:
    """The tables of the entry `NAMESPACE.{kind}`."""

    def __init__(self, table):
        self.catalog = table.catalog
        self.namespace = table.name.partition(".")[0]

    def __getitem__(self, name):
        return Table(self.catalog, f"{self.namespace}.{name}")

    def names(self):
        return sorted(name for _, name in self.catalog.pyiceberg.list_tables(self.namespace))

    def errors(self):
        letters = self["routed_dead_letters"].java.rows("offset", "error")
        return [row["error"] for row in sorted(letters, key=lambda row: row["offset"])]


@pytest.fixture
def routes(frazil, table):
    routes = Routes(table)
    frazil.configure(table={"table": routes["{kind}"].name, "route_by": "kind"})
    return routes


def send(topic, kinds, first=0, **options):
    """A record for each letter, with ids that count up."""
    topic.send([(None, {"id": n, "kind": kind}) for n, kind in enumerate(kinds, first)], **options)


def statuses(frazil):
    tables = json.loads(frazil.run("status", "--json").stdout)["tables"]
    return {entry["table"].partition(".")[2]: entry for entry in tables}


def test_each_route_gets_the_schema_of_its_own_rows(frazil, topic, routes):
    values = [
        {"id": 1, "kind": "Click", "x": 5},
        {"id": 2, "kind": "view", "x": "text", "page": "/"},
        {"id": 3},
        b'{"id": 4, "kind": "click"}\n{"id": 5, "kind": "view"}',
        # Each of these is bad as a whole.
        b'{"id": 6, "kind": "view"}\n{"id": "six", "kind": "click"}',
        {"id": 7, "kind": "routed_routes"},
        {"id": 8, "kind": "x" * 129},
        {"id": 9, "kind": "one too many"},
    ]
    topic.send([(None, value) for value in values], partition=0)
    topic.send([(None, {"id": 10, "kind": "left out", "level": "debug"})], partition=1)
    settings = {"columns": {"id": "long"}, "max_tables": 3, "where": {"id": "[^1].*|1"}}

    assert "click exists" not in frazil.run("check", "--online", table=settings).stdout
    frazil.drain(table=settings)

    assert routes.names() == ["click", "routed_dead_letters", "routed_routes", "unrouted", "view"]
    assert routes["click"].types() == {"id": "long", "kind": "string", "x": "long"}
    assert routes["view"].types() == {"id": "long", "kind": "string", "x": "string", "page": "string"}
    for name, ids in {"click": [1, 4], "view": [2, 5], "unrouted": [3]}.items():
        for reader in routes[name].java, routes[name].pyiceberg, routes[name].duckdb:
            assert [row["id"] for row in reader.rows("id")] == ids
    for error, cause in zip(routes.errors(), ["`id`", "another use", "128 bytes", "`max_tables`"], strict=True):
        assert cause in error
    assert [row["route"] for row in routes["routed_routes"].pyiceberg.rows("route")] == ["click", "unrouted", "view"]
    assert "click exists" in frazil.run("check", "--online", table=settings).stdout


def test_routes_with_their_columns_in_other_orders_get_their_own_values(frazil, topic, routes):
    def value(number):
        kind = "abc"[number % 3]
        order = reversed if kind == "b" else iter
        inner = dict(order({"x": f"x{number}", "y": f"é{number}"}.items()))
        row = {"id": number, "size": -number, "inner": inner, "items": [inner] * (1 + number % 2), "kind": kind}
        return dict(order(row.items()))

    values = [value(number) for number in range(3000)]
    topic.send([(None, value) for value in values])

    frazil.drain()

    assert list(routes["b"].types()) == ["kind", "items", "inner", "size", "id"]
    for kind in "abc":
        for reader in routes[kind].java, routes[kind].pyiceberg, routes[kind].duckdb:
            rows = sorted(reader.rows(), key=lambda row: row["id"])
            assert rows == [value for value in values if value["kind"] == kind]


def test_routes_that_outgrow_the_memory_end_files_and_need_no_early_commit(frazil, topic, routes):
    kinds = "abcdefgh"
    texts = [random.Random(n).randbytes(20_000).hex() for n in range(2000)]
    topic.send((None, {"id": n, "kind": kinds[n % 8], "text": text}) for n, text in enumerate(texts))

    frazil.drain(memory="64MiB", table=NO_TIMER)

    files = 0
    for first, kind in enumerate(kinds):
        (snapshot,) = [snapshot for snapshot in routes[kind].audit_snapshots() if snapshot.records]
        files += snapshot.data_files
        rows = routes[kind].pyiceberg.rows()
        assert sorted(row["id"] for row in rows) == list(range(first, 2000, 8))
        assert all(row["text"] == texts[row["id"]] for row in rows)
    assert files > len(kinds)


def test_check_passes_a_route_whose_only_record_is_bad(frazil, topic, routes):
    topic.send([(None, {"id": 1, "kind": "a"}), (None, {"id": 2, "kind": "b"})], partition=0)
    settings = {"columns": {"id": "long"}}
    topic.send([(None, b'{"id": 3, "kind": "c"}\n{"id": "four", "kind": "c"}')], partition=0)

    checked = frazil.run("check", "--online", table=settings)

    assert checked.returncode == 0, checked.stderr
    assert "no sampled record gives a row" in checked.stderr


def test_a_kill_between_the_routes_and_the_floor_repeats_nothing(frazil, topic, routes, proxy):
    send(topic, "abab")
    floor = proxy.hold(lambda request: commits_records(request) and request.path.endswith("/routed_routes"))
    worker = frazil.start(instance="one", catalog={"uri": proxy.uri})
    worker.wait_until(floor.arrived.is_set, "the floor's commit")
    worker.kill()
    assert routes["a"].ids() + routes["b"].ids() != []
    assert routes["routed_routes"].offsets(topic) == [0] * topic.partitions

    send(topic, "bca", first=4)
    worker = frazil.start(instance="one")
    worker.wait_until_committed(routes["routed_routes"])

    assert [routes[name].ids() for name in "abc"] == [[0, 2, 6], [1, 3, 4], [5]]
    assert worker.stop() == 0
    assert topic.group_offsets(frazil.group) == topic.end_offsets()


def test_two_workers_share_the_routes_through_a_kill(frazil, topic, routes):
    workers = [frazil.start(instance=name) for name in ("one", "two")]
    workers[0].wait_until(lambda: topic.assignments(frazil.group) == [2, 2], "equal shares")
    kinds = "abcde" * 400
    send(topic, kinds[:1000])
    workers[0].wait_until(routes["a"].exists, "the first table")
    workers[0].kill()
    send(topic, kinds[1000:], first=1000)
    workers[0] = frazil.start(instance="one")

    workers[0].wait_until(lambda: topic.group_offsets(frazil.group) == topic.end_offsets(), "every route to commit")
    assert [worker.stop() for worker in workers] == [0, 0]
    for first, name in enumerate("abcde"):
        assert routes[name].ids() == list(range(first, 2000, 5))
        routes[name].audit_snapshots()


def test_a_quiet_route_gets_no_commit_and_outlives_retention(frazil, topic, routes):
    send(topic, "ab", partition=0)
    frazil.drain()
    snapshots = routes["a"].audit_snapshots()
    send(topic, "bbb", first=2, partition=0)
    frazil.drain()
    topic.delete_records(0, below=5)

    assert routes["a"].audit_snapshots() == snapshots
    status = statuses(frazil)["a"]
    assert (status["lag"], status["loss"], status["routes_table"]) == (0, None, routes["routed_routes"].name)

    send(topic, "a", first=5, partition=0)
    frazil.drain()
    assert routes["a"].ids() == [0, 5]


def test_a_route_that_is_rolled_back_or_dropped_is_read_again(frazil, topic, routes):
    for first in 0, 3:
        send(topic, "abc", first)
        frazil.drain(table=NO_TIMER)
    untouched = routes["c"].audit_snapshots()
    routes["a"].roll_back(routes["a"].audit_snapshots()[-2])
    routes["b"].drop()
    lags = {name: status["lag"] for name, status in statuses(frazil).items()}
    assert lags == {"routed_routes": 6, "a": 3, "b": 6, "c": 0}

    frazil.drain()

    assert [routes[name].ids() for name in "abc"] == [[0, 3], [1, 4], [2, 5]]
    assert routes["c"].audit_snapshots() == untouched


def test_a_stopped_route_holds_up_no_other(binary, frazil, topic, routes):
    frazil.configure(table={"on_error": "stop"})
    send(topic, "ab", partition=0)
    worker = frazil.start()
    worker.wait_until_committed(routes["routed_routes"])
    topic.send([(None, {"id": "two", "kind": "a"})], partition=0)
    send(topic, "ab", first=3, partition=0)

    worker.wait_for_state(routes["a"], "stopped")
    worker.wait_until_committed(routes["routed_routes"])
    assert (routes["a"].ids(), routes["b"].ids()) == ([0], [1, 4])
    assert topic.group_offsets(frazil.group)[0] == 2
    assert [worker.metric("frazil_table_stopped", table=routes[name].name) for name in "ab"] == [[1], [0]]

    run_advised(binary, command_in(worker.state(routes["a"])["error"]))
    worker.wait_until(lambda: topic.group_offsets(frazil.group) == topic.end_offsets(), "the route to catch up")
    assert (routes["a"].ids(), routes["b"].ids()) == ([0, 3], [1, 4])
    assert worker.stop() == 0


def test_seek_and_maintain_take_one_route_or_all(frazil, topic, routes):
    for first in 0, 2:
        send(topic, "ab", first)
        frazil.drain()

    frazil.run("seek", "--table", routes["a"].name, "--to", "earliest", "--yes")
    frazil.drain()
    assert (routes["a"].ids(), routes["b"].ids()) == ([0, 0, 2, 2], [1, 3])

    assert f"removes every row of {routes['b'].name}" in frazil.seek("earliest", "--truncate", "--yes").stdout
    frazil.drain()
    assert (routes["a"].ids(), routes["b"].ids()) == ([0, 2], [1, 3])

    send(topic, "abc", first=4)
    frazil.seek("latest", "--yes")
    send(topic, "a", first=7)
    frazil.drain()
    assert (routes["a"].ids(), routes["b"].ids(), routes["c"].exists()) == ([0, 2, 7], [1, 3], False)

    for arguments, visited in ([], {"a", "b", "routed_routes"}), (["--table", routes["b"].name], {"b"}):
        printed = frazil.run("maintain", *arguments).stdout
        assert {name for name in routes.names() if f"{routes[name].name}:" in printed} == visited


@pytest.mark.advice("--to POSITION")
def test_a_value_does_not_get_into_a_table_that_others_fill(binary, frazil, topic, routes, servers):
    with Topic(servers.kafka, f"{topic.name}-other") as other:
        send(other, "x", first=9)
        frazil.drain(table={"table": routes["a"].name, "topic": other.name, "route_by": None})
    routes["b"].create({"id": "long"})
    routes["b"].append([{"id": 9}])
    send(topic, "abc")

    printed = frazil.drain(status=1).stderr

    assert "has rows but no Frazil offsets" in printed
    assert [routes[name].ids() for name in "abc"] == [[9], [9], [2]]
    refusal = next(line for line in printed.splitlines() if "stopped: a value of `route_by` names this table" in line)
    run_advised(binary, command_in(refusal), POSITION="earliest")
    frazil.drain(table={"start": "earliest"})
    assert [routes[name].ids() for name in "abc"] == [[0, 9], [1, 9], [2]]


def test_a_route_to_a_table_that_others_fill_is_not_maintained_and_can_be_removed(frazil, topic, routes, servers):
    with Topic(servers.kafka, f"{topic.name}-other") as other:
        send(other, "x", first=9)
        frazil.drain(table={"table": routes["a"].name, "topic": other.name, "route_by": None})
    send(topic, "ab")
    assert f"delete the route's row from {routes['routed_routes'].name}" in frazil.drain(status=1).stderr
    assert f"{routes['a'].name}: left alone" in frazil.run("maintain").stdout

    routes["routed_routes"].load().delete("route = 'a'")
    send(topic, "ab", first=2)
    frazil.drain(table={"where": {"kind": "b"}})

    assert [routes[name].ids() for name in "ab"] == [[9], [1, 3]]


def test_changes_follow_their_rows_from_table_to_table(frazil, topic, routes, format_version):
    def change(op, before, after):
        return {"id": (before or after)["id"]}, {"op": op, "before": before, "after": after}

    def row(n, kind, value=0):
        return {"id": n, "kind": kind, "value": value}

    settings = {"mode": "upsert", "envelope": "debezium", "on_error": "dead_letter", "format_version": format_version}
    topic.send([change("c", None, row(n, kind)) for n, kind in enumerate("aaab")], partition=0)
    frazil.drain(table=settings)
    changes = [
        change("u", row(0, "a"), row(0, "b", 1)),
        change("d", row(1, "a"), None),
        ({"id": 1}, None),
        change("u", None, row(3, "b", 2)),
        change("d", row(2, None), None),
    ]
    topic.send(changes, partition=0)
    frazil.drain(table=settings)

    for reader in "java", "duckdb":
        assert getattr(routes["a"], reader).rows("id", "kind", "value") == [row(2, "a")]
        assert getattr(routes["b"], reader).rows("id", "kind", "value") == [row(0, "b", 1), row(3, "b", 2)]
    (error,) = routes.errors()
    assert "`kind` is not in the delete" in error


def test_a_header_routes_rows_and_tombstones(frazil, topic, routes):
    producer = topic.producer()
    changes = ("a", 1, {"v": 1}), ("b", 1, {"v": 2}), ("a", 2, {"v": 3}), ("a", 1, None), (None, 2, None)
    for tenant, key, value in changes:
        encoded = value and json.dumps({"id": key, **value})
        producer.produce(topic.name, encoded, json.dumps({"id": key}), 0, headers={"tenant": tenant} if tenant else {})
    assert producer.flush(30) == 0

    frazil.drain(table={"mode": "upsert", "key": "id", "derived": {"kind": {"from": "_headers.tenant"}}})

    assert routes.names() == ["a", "b", "routed_routes"]
    assert [routes[name].java.rows("id", "v") for name in "ab"] == [[{"id": 2, "v": 3}], [{"id": 1, "v": 2}]]

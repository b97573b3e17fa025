"""Stand-ins for Glue, S3 Tables, BigLake and Databricks, and credentials that a catalog vends."""

import time
from collections import defaultdict
from urllib.parse import parse_qs, quote, urlsplit

import pytest

from harness.auth import UNAUTHORIZED, OAuth2
from harness.changes import Changes
from harness.frazil import DISTANT_INTERVAL
from harness.front import AgingFront, StoreFront
from harness.google import ServiceAccount
from harness.hosted import BigLake, Databricks, Hosted, S3Tables, SigV4, Vending
from harness.table import Table
from harness.topic import Topic
from harness.waiting import wait_until

BUCKET_ARN = "arn:aws:s3tables:eu-west-3:111122223333:bucket/lake"
UPSERT = {"mode": "upsert", "envelope": "debezium"}


@pytest.mark.parametrize(
    ("service", "warehouse", "prefix"),
    [("glue", "1111 a+b&c=é~*", "catalogs/1111:lake/x"), ("s3tables", BUCKET_ARN, quote(BUCKET_ARN, safe=""))],
    ids=["glue", "s3tables"],
)
def test_signatures_are_those_of_botocore(frazil, servers, table, ledger, proxy, service, warehouse, prefix):
    table, aws = Table(table.catalog, table.name.replace(".", ".a b+c.") + " 100% é~*"), SigV4(service)
    proxy.gate = Hosted(servers.iceberg.uri, "/iceberg", prefix, aws)
    properties = {**aws.properties, "header.X-Spaced": "a   b"}
    frazil.configure(catalog={"uri": f"{proxy.uri}/iceberg", "warehouse": warehouse, "properties": properties})
    ledger.send(8)

    frazil.drain(table={"table": table.name})

    ledger.check(table)
    assert parse_qs(urlsplit(aws.matched[0].path).query) == {"warehouse": [warehouse]}
    assert any(call.body and "%1F" in call.path and "%25%20%C3%A9" in call.path for call in aws.matched)
    refused = frazil.drain(catalog={"properties": {"rest.secret-access-key": "wrong"}}, status=1)
    assert "signature we calculated" in refused.stderr


def test_google_tokens_follow_a_replaced_key(frazil, servers, table, ledger, proxy, tmp_path):
    account = ServiceAccount(tmp_path / "key.json")

    def gate(request):
        return None if account.signed(request) and request.headers["x-goog-user-project"] == "acme" else UNAUTHORIZED

    proxy.gate = BigLake(servers.iceberg.uri, gate=gate)
    login = {"rest.auth.type": "google", "gcp.auth.credentials-path": str(account.key_file)}
    properties = {**login, "header.x-goog-user-project": "acme"}
    ledger.send(8)
    uri = f"{proxy.uri}/iceberg/v1/restcatalog"
    worker = frazil.start(catalog={"uri": uri, "warehouse": "gs://lake", "properties": properties})
    worker.wait_until_committed(table)

    account.replace_key()
    ledger.send(8)
    worker.wait_until_committed(table)

    ledger.check_history(table)


@pytest.fixture
def biglake(frazil, servers, proxy):
    proxy.gate = BigLake(servers.iceberg.uri)
    frazil.configure(catalog={"uri": proxy.uri + proxy.gate.base})


def metadata_bytes(table):
    location = table.load().metadata_location
    return table.catalog.servers.s3.sizes(location.rpartition("/")[0])[location]


def set_properties(table, properties):
    table.load().transaction().set_properties(properties).commit_transaction()


def pad_metadata(table, to_bytes):
    set_properties(table, {"padding": "x" * (to_bytes - metadata_bytes(table))})


def snapshot_ids(table):
    return [snapshot.snapshot_id for snapshot in sorted(table.load().snapshots(), key=lambda it: it.sequence_number)]


@pytest.mark.usefixtures("biglake")
def test_commits_keep_within_the_metadata_that_biglake_stores(frazil, servers, topic, table, ledger):
    frazil.configure(table={"checkpoint": {"max_records": 1}})
    ledger.send(4, partition=0)
    frazil.drain()
    early = snapshot_ids(table)
    table.load().manage_snapshots().create_tag(early[1], "audit").create_branch(early[2], "side").commit()
    tagged = table.load().scan(snapshot_id=early[1]).to_arrow()
    pad_metadata(table, 997_000)
    ledger.send(8, partition=1)

    frazil.drain()

    assert [number for number in snapshot_ids(table) if number in early] == early[1:3]
    assert table.offsets(topic) == topic.end_offsets()
    ledger.check_history(table)

    loaded = table.load()
    lists = {name for name in servers.s3.sizes(loaded.location()) if name.endswith("-snapshot.avro")}
    kept = {snapshot.manifest_list for snapshot in loaded.snapshots()}
    with AgingFront(servers.s3, lambda _: True) as front:
        settings = {"maintenance": {"compact": False}}
        frazil.run("maintain", catalog={"properties": {"s3.endpoint": front.uri}}, table=settings)
    assert len(lists - kept) >= 8
    assert lists & servers.s3.sizes(loaded.location()).keys() == kept
    assert table.load().scan(snapshot_id=early[1]).to_arrow() == tagged
    ledger.check_history(table)


@pytest.mark.heavy
@pytest.mark.usefixtures("biglake")
def test_only_the_oldest_snapshots_go_and_only_where_that_is_allowed(frazil, table, ledger):
    def commit():
        before = snapshot_ids(table)
        ledger.send(1)
        log = frazil.drain().stderr
        return [number for number in before if number not in snapshot_ids(table)], log

    ledger.send(20, partition=0)
    frazil.drain(table={"checkpoint": {"max_records": 1}})
    history = snapshot_ids(table)
    set_properties(table, {"history.expire.max-metadata-bytes": str(metadata_bytes(table)), "gc.enabled": "false"})
    removed, log = commit()
    assert (removed, "gc.enabled" in log) == ([], True)

    set_properties(table, {"gc.enabled": "true", "frazil.created": "false"})
    removed, _ = commit()
    assert 3 < len(removed) < len(history) - 3
    assert removed == history[: len(removed)]

    table.load().transaction().remove_properties("history.expire.max-metadata-bytes").commit_transaction()
    pad_metadata(table, 900_000)
    removed, log = commit()
    assert (removed, "history.expire.max-metadata-bytes" in log) == ([], True)
    ledger.check_history(table)


@pytest.mark.heavy
@pytest.mark.usefixtures("biglake")
def test_trimming_hides_no_rollback(frazil, topic, table):
    table.create({"id": "long"})
    for key in range(6):
        table.append([{"id": key}])
    adopted = table.audit_snapshots()[-1]
    topic.send([(None, {"id": 6})])
    frazil.drain(table={"start": "earliest"})
    table.roll_back(adopted)
    set_properties(table, {"history.expire.max-metadata-bytes": "100"})
    history = snapshot_ids(table)

    frazil.run("maintain")

    assert snapshot_ids(table)[:-1] == history
    assert "rolled back" in frazil.drain(status=1).stderr


@pytest.mark.heavy
@pytest.mark.usefixtures("biglake")
def test_trimming_spares_what_publishing_a_branch_needs(frazil, table, ledger):
    frazil.configure(
        table={"checkpoint": {"max_records": 1}, "properties": {"history.expire.max-metadata-bytes": "100"}}
    )
    ledger.send(4, partition=0)
    frazil.drain()
    published = snapshot_ids(table)
    ledger.send(4, partition=0)

    frazil.drain(table={"branch": "staging"})

    assert (len(published), len(snapshot_ids(table)), snapshot_ids(table)[0]) == (2, 5, published[-1])
    assert table.ids() == [0, 1, 2, 3]
    head = table.load().refs()["staging"].snapshot_id
    table.load().manage_snapshots().set_current_snapshot(snapshot_id=head).commit()
    ledger.check_history(table)


@pytest.mark.heavy
@pytest.mark.usefixtures("biglake")
def test_two_workers_and_their_compaction_trim_one_table(frazil, topic, table, rng):
    settings = {"properties": {"history.expire.max-metadata-bytes": "100"}, "maintenance": {"every": "1s"}}
    frazil.configure(table={**UPSERT, **settings})
    changes, workers = Changes(topic), [frazil.start() for _ in range(2)]
    workers[0].wait_until(lambda: topic.assignments(frazil.group) == [2, 2], "both workers to join")

    for step in range(12):
        changes.send([{"id": key, "step": step} for key in rng.sample(range(100), 30)], rng.sample(range(100), 5))
        workers[0].wait_until_committed(table)
    for worker in workers:
        worker.stop()

    assert table.java.rows() == changes.rows()
    assert len(table.audit_snapshots()) == 2
    assert all(worker.commits > 6 for worker in workers)


@pytest.fixture
def s3_tables(frazil, servers, proxy):
    aws = SigV4("s3tables")
    proxy.gate = S3Tables(servers.iceberg.uri, "/iceberg", quote(BUCKET_ARN, safe=""), aws)
    frazil.configure(catalog={"uri": f"{proxy.uri}/iceberg", "warehouse": BUCKET_ARN, "properties": aws.properties})


@pytest.mark.parametrize("reason", ["s3_tables", "athena"])
def test_names_are_in_lower_case(frazil, servers, topic, table, request, reason):
    if reason == "athena":
        frazil.configure(table={"readers": ["athena"]})
    else:
        request.getfixturevalue(reason)
    for setting in ("table", "dead_letter_table"):
        assert "lower" in frazil.run("check", table={setting: "db.Events"}, status=2).stderr
    pattern = {"topic": None, "topic_pattern": f"{topic.name}-(?<Name>.+)", "table": f"{table.name}_{{Name}}"}
    derived = {"derived": {"Region": {"from": "_headers.Region"}}, "rename": {"Old": "Renamed"}}
    frazil.configure(table={**pattern, **derived, "mode": "upsert", "key": "ID", "partition_by": "Region"})

    with Topic(servers.kafka, f"{topic.name}-Shop.Orders") as orders:
        first = [{"ID": key, "Old": 1, "User": {"Name": "A"}, "Lines": [{"SKU": 1}]} for key in (1, 2)]
        for rows in (first, [{"ID": 2, "Old": 2, "User": {"Name": "B", "Age": 3}, "Note": "N"}, b"bad"]):
            orders.send(((None, row) for row in rows), partition=0, headers={"Region": b"EU"})
            frazil.drain(table={"on_error": "dead_letter"})

    stored = table.suffixed("_shop_orders")
    assert stored.java.rows() == [
        {
            "id": 1,
            "renamed": 1,
            "user": {"name": "A", "age": None},
            "lines": [{"sku": 1}],
            "region": "EU",
            "note": None,
        },
        {"id": 2, "renamed": 2, "user": {"name": "B", "age": 3}, "lines": None, "region": "EU", "note": "N"},
    ]
    assert len(stored.dead_letters.java.rows("offset")) == 1


@pytest.mark.usefixtures("s3_tables")
def test_the_write_probe_neither_lists_nor_deletes_in_a_table_bucket(frazil, servers, topic, table):
    def is_offered(request):
        return request.method in {"GET", "PUT"} and "list-type" not in request.path

    topic.send([(None, {"id": 1})])
    with StoreFront(servers.s3, is_offered) as front:
        frazil.run("check", "--online", "--write", catalog={"properties": {"s3.endpoint": front.uri}})

    assert table.catalog.pyiceberg.list_tables(table.name.partition(".")[0]) == []


@pytest.fixture
def databricks(frazil, servers, proxy):
    proxy.gate = Databricks(servers.iceberg.uri)
    frazil.configure(catalog={"uri": proxy.uri + proxy.gate.base}, table={**UPSERT, "readers": ["databricks"]})
    return proxy.gate


def test_an_upsert_table_on_databricks_is_written_and_repaired(frazil, topic, table, databricks):
    def run(command, *arguments):
        frazil.run(command, "--table", table.name, *arguments)

    def expected(*rows):
        return [{"id": key, "n": n, "note": note} for key, n, note in rows]

    frazil.configure(table={"on_error": "dead_letter"})
    changes = Changes(topic)
    changes.send([{"n": key, "id": key, "gone": {"x": 1}} for key in (0, 4, 8, 12)])
    frazil.drain()
    changes.send([{"id": 4, "n": 5, "note": "new"}, {"id": 16, "n": "text"}, {"id": 20, "n": [1]}], deletes=[0])
    frazil.drain()
    assert table.java.rows("id", "n", "note") == expected((4, 5, "new"), (8, 8, None), (12, 12, None))
    assert table.audit_snapshots()[-1].deletion_vectors == 1
    # Only the table can tell the key now.
    assert "key" in frazil.drain(table={"key": "n"}, status=1).stderr

    frazil.configure(table={"columns": {"n": "string"}, "exclude": ["gone"], "rename": {"note": "remark"}})
    run("alter", "--yes")
    run("replay", "--yes")
    assert table.java.rows("id", "n")[:4] == [
        {"id": key, "n": n} for key, n in ((4, "5"), (8, "8"), (12, "12"), (16, "text"))
    ]
    assert table.dead_letters.java.rows("offset") == []

    frazil.configure(table={"rename": None})
    run("rebuild", "--yes")
    changes.send([{"id": 8, "n": "again"}], deletes=[12, 20])
    frazil.drain()
    frazil.run("maintain")

    for reader in (table.java, table.duckdb):
        assert reader.rows() == expected((4, "5", "new"), (8, "again", None), (16, "text", None)), reader
    assert databricks.refusals == []


@pytest.mark.heavy
def test_a_rebuild_on_databricks_can_change_only_the_key(frazil, topic, table, databricks):
    frazil.configure(table={"envelope": None, "key": ["a", "b"]})
    topic.send([(None, {"a": 1, "b": 1}), (None, {"a": 1, "b": 2})], partition=0)
    frazil.drain()

    frazil.run("rebuild", "--table", table.name, "--yes", table={"key": "a"})
    topic.send([(None, {"a": 1, "b": 3})], partition=0)
    frazil.drain(table={"key": "a"})

    assert table.java.rows() == [{"a": 1, "b": 3}]
    assert "key" in frazil.drain(status=1).stderr
    assert databricks.refusals == []


def test_order_by_remembers_deletes_on_databricks(frazil, topic, table, databricks):
    def apply(*changes):
        topic.send(
            ({"id": key}, {"op": op, "before" if op == "d" else "after": {"id": key, "lsn": lsn}})
            for op, key, lsn in changes
        )
        frazil.drain(table={"order_by": "lsn"})

    apply(("c", 1, 1), ("c", 2, 2), ("c", 3, 3))
    apply(("d", 1, 9), ("d", 2, 5))
    frazil.run("maintain", "--full", table={"order_by": "lsn"})
    apply(("u", 1, 8), ("u", 2, 6))

    assert table.java.rows() == [{"id": 2, "lsn": 6}, {"id": 3, "lsn": 3}]
    deleted_keys = table.suffixed("_deleted_keys")
    assert (deleted_keys.load().format_version, deleted_keys.audit_files()) == (3, 1)
    assert databricks.refusals == ["partition transforms"]


@pytest.mark.usefixtures("databricks")
def test_what_databricks_would_refuse_is_refused_first(frazil, topic, table):
    for settings in ({"format_version": 2}, {"partition_by": "bucket(4, id)"}, {"branch": "staging"}):
        assert "Databricks" in frazil.run("check", table={**settings, "readers": None}, status=2).stderr
    Changes(topic).send([{"id": 1}])
    frazil.run("check", "--online", "--write", table={"partition_by": "id"})

    table.create({"id": "long"})
    assert "format version 2" in frazil.run("check", "--online", status=1).stderr


@pytest.fixture
def vending(servers, proxy):
    proxy.gate = Vending(servers.iceberg.uri, OAuth2(lifetime_seconds=5), lifetime_seconds=5)
    return proxy.gate


@pytest.fixture
def front(frazil, servers, proxy, vending):
    """The only way to the store. Frazil's own keys are dummies, which it refuses."""
    with StoreFront(servers.s3, vending.admits) as front:
        asking = {"credential": vending.gate.credential, "header.X-Iceberg-Access-Delegation": "vended-credentials"}
        properties = {**asking, "s3.endpoint": front.uri, "s3.secret-access-key": "dummy"}
        frazil.configure(catalog={"uri": proxy.uri, "properties": properties})
        yield front


@pytest.mark.usefixtures("front")
def test_five_second_credentials_outlast_ten_seconds_without_their_issuer(frazil, topic, table, ledger, vending):
    oauth = vending.gate
    ledger.send(8)
    worker = frazil.start()
    worker.wait_until_committed(table)

    oauth.issuer_is_down = vending.issuer_is_down = True
    end = time.monotonic() + 10
    while time.monotonic() < end:
        ledger.send(8)
        time.sleep(0.5)
    assert not oauth.has_live_token()
    assert not vending.has_live_token()
    assert table.offsets(topic) != topic.end_offsets()
    oauth.issuer_is_down = vending.issuer_is_down = False
    worker.wait_until_committed(table)

    ledger.check_history(table)
    assert "vended-" not in worker.log


def test_credentials_run_out_within_an_upload_and_within_a_compaction(frazil, topic, table, vending, front, rng):
    tokens_by_upload, completed = defaultdict(set), []

    def admits_but_outlasts_the_token(request):
        if not vending.admits(request):
            return False
        query = parse_qs(urlsplit(request.path).query)
        for upload in query.get("uploadId", []):
            tokens_by_upload[upload].add(request.headers["x-amz-security-token"])
            completed.extend([upload] if request.method == "POST" else [])
        if query.get("partNumber") == ["1"]:
            wait_until(lambda: not vending.admits(request), "the token to expire")
        return True

    def operation():
        return table.load().current_snapshot().summary.operation.value

    front.admits, changes = admits_but_outlasts_the_token, Changes(topic)
    changes.send([{"id": key, "text": rng.randbytes(400_000 if key < 11 else 4).hex()} for key in range(40)])
    settings = {"mode": "upsert", "envelope": "debezium", "key": "id", "maintenance": {"every": "1s"}}
    settings |= {"properties": {"write.parquet.compression-codec": "uncompressed"}}
    worker = frazil.start(table={**settings, "checkpoint": {"interval": DISTANT_INTERVAL, "max_records": 40}})
    worker.wait_until_committed(table)
    changes.send([{"id": key, "text": "changed"} for key in range(11, 51)])
    worker.wait_until(lambda: operation() == "replace", "a compaction")

    is_right = table.java.rows() == changes.rows()
    assert is_right
    assert len(completed) >= 2
    assert all(len(tokens_by_upload[upload]) >= 2 for upload in completed)

"""Each engine that can run here reads every type of column in a table that names it in `readers`.

All that needs Spark is one test, so that it starts once however the suite is spread over processes.
"""

import json
from datetime import datetime, timedelta

import pytest

from harness import samples
from harness.cells import ordered, spell
from harness.engines import ClickHouse, run_trino
from harness.frazil import NO_TIMER
from harness.readers import duckdb_connection
from harness.spark import run_spark
from harness.topic import Topic

NESTED_PINS = {"clocks": "list<time>", "counts": "map<string,long>", "by_number": "map<int,list<uuid>>"}
NESTED = {
    "clocks": ["01:00:00.000001", None],
    "counts": {"a": 1, "b": None},
    "Shop": {"Name": "a", "opens": "09:30:00.000000"},
    "lines": [{"sku": "a"}],
}
GUID = samples.ROWS[1]["guid"]
DOCUMENTS = [
    {"user": {"name": "신발😀", "tags": ["a", 1, None, [], {}]}, "n": 1, "": True},
    {"n": "one", "big": 2**63 - 1, "fraction": -2.5, "none": None, "long": "x" * 300},
    {f"field{number}": number for number in range(300)},
    [1, {"n": 2}],
    "text",
    7,
    False,
    {},
    None,
]


def load_every_type(frazil, topic, table, readers, format_version, mode="upsert"):
    """An upsert table has deletes too. Gives the rows, with cells as harness/cells.py spells them."""
    extra = NESTED | {"by_number": {"7": [GUID]}, "_file": "a", "size": "-"}

    def record(row):
        return json.loads(samples.as_record(row), parse_float=str) | extra

    settings = {"table": table.name, "topic": topic.name, "readers": readers, "format_version": format_version}
    settings |= {
        "mode": mode,
        "key": "id" if mode == "upsert" else None,
        "rescue": True,
        "kafka_columns": {"prefix": "kafka_"},
    }
    settings["columns"] = samples.TYPES | NESTED_PINS | {"Shop.opens": "time", "size": "long"}
    topic.send(({"id": row["id"]}, record(row)) for row in samples.ROWS)
    if mode == "upsert":
        topic.send([({"id": 9}, record(samples.ROWS[0] | {"id": 9}))])
        frazil.drain(table=settings)
        topic.send([({"id": 9}, None), ({"id": 1}, record(samples.ROWS[1]))])
    frazil.drain(table=settings)
    stored = NESTED | {"by_number": {7: [GUID]}, "_file_": "a", "size": None, "_rescued": {"size": '"-"'}}
    return [row | stored | {"kafka_topic": topic.name} for row in samples.ROWS]


def without_places(rows):
    """Every column is read, but a record's place in Kafka is not known beforehand."""
    places = {"kafka_partition", "kafka_offset", "kafka_timestamp", "kafka_headers"}
    assert all(places <= row.keys() for row in rows)
    return [{name: cell for name, cell in row.items() if name not in places} for row in rows]


def test_duckdb_and_pyiceberg_need_no_substitute(frazil, topic, table, format_version):
    rows = load_every_type(frazil, topic, table, ["duckdb", "pyiceberg"], format_version)

    assert samples.TYPES.items() <= table.types().items()
    for reader in (table.duckdb, table.pyiceberg):
        assert without_places(reader.rows()) == rows, reader


def test_pyiceberg_reads_nanoseconds_with_a_zone(frazil, topic, table):
    topic.send([(None, {"at": "1970-01-01T00:00:01.000000001Z"})])

    frazil.drain(table={"readers": "pyiceberg", "format_version": 3, "columns": {"at": "timestamptz_ns"}})

    assert table.load().scan().to_arrow()["at"].cast("int64").to_pylist() == [1_000_000_001]


def test_duckdb_and_pyiceberg_read_nanoseconds(frazil, servers, topic, table):
    topic.send([(None, {"at": "1970-01-01T00:00:01.000000001Z"})])

    frazil.drain(table={"readers": "duckdb, pyiceberg", "format_version": 3, "columns": {"at": "timestamp_ns"}})

    assert table.load().scan().to_arrow()["at"].cast("int64").to_pylist() == [1_000_000_001]
    query = duckdb_connection(servers.s3).execute
    assert query('select epoch_ns("at") from iceberg_scan(?)', [table.load().metadata_location]).fetchall() == [
        (1_000_000_001,)
    ]


@pytest.mark.parametrize(
    ("reader", "settings"),
    [
        ("spark", {"format_version": 3, "columns": {"at": "list<timestamp_ns>"}}),
        ("spark", {"kafka_columns": True}),
        ("pyiceberg", {"format_version": 3, "columns": {"doc": "variant"}}),
        ("duckdb", {"format_version": 3, "columns": {"at": "timestamptz_ns"}}),
        ("trino", {"format_version": 3}),
        ("databricks", {"mode": "upsert"}),
        ("athena", {"table": "shop.Orders"}),
    ],
)
def test_check_refuses_what_a_reader_cannot_read(frazil, reader, settings):
    frazil.run("check", table=settings | {"readers": "snowflake"})

    refused = frazil.run("check", table=settings | {"readers": ["snowflake", reader]}, status=2)

    assert f"{reader}, in `readers`, cannot read" in refused.stderr


def spark_rows(spark, table):
    """PySpark would give a timestamptz in this machine's zone, and leave nested rows as tuples."""
    rows = spark.session.table(table.name).toArrow().to_pylist(maps_as_pydicts="strict")
    return ordered(spell(rows))


def all_three_read_every_type(frazil, spark, topic, table, format_version):
    rows = load_every_type(frazil, topic, table, ["spark", "duckdb", "pyiceberg"], format_version)

    assert (samples.TYPES | {"clock": "string", "clocks": "list<string>"}).items() <= table.types().items()
    assert without_places(spark_rows(spark, table)) == rows
    for reader in (table.duckdb, table.pyiceberg):
        assert without_places(reader.rows()) == rows, reader


def spark_and_duckdb_read_a_variant(frazil, spark, topic, table):
    settings = {"table": table.name, "topic": topic.name, "format_version": 3, "columns": {"doc": "variant"}}
    settings["readers"] = ["spark", "duckdb"]
    rows = [{"id": number, "doc": doc} for number, doc in enumerate(DOCUMENTS)]
    # Five files, which is enough for compaction, each with other shapes.
    for first in range(0, len(rows), 2):
        topic.send(((None, row) for row in rows[first : first + 2]), partition=0)
        frazil.drain(table=settings | NO_TIMER)

    def check(files):
        read = spark.rows(table, "id, to_json(doc) as doc")
        assert [row | {"doc": json.loads(row["doc"] or "null")} for row in read] == rows
        wanted = "try_variant_get(doc, '$.user.name', 'string') = '신발😀'"
        assert spark.sql(f"select id from {table.name} where {wanted}") == [{"id": 0}]
        assert spark.sql(f"select count(*) as n from {table.name}.data_files") == [{"n": files}]
        # PyIceberg cannot load this table.
        log = f"{table.name}.metadata_log_entries"
        (latest,) = spark.sql(f"select file from {log} order by timestamp desc limit 1")
        query = "select doc::json from iceberg_scan(?) order by id"
        read = duckdb_connection(table.catalog.servers.s3).execute(query, [latest["file"]]).fetchall()
        assert [json.loads(doc or "null") for (doc,) in read] == DOCUMENTS

    check(files=5)
    frazil.run("maintain", table=settings)
    check(files=1)


def test_spark_reads_every_type_and_a_variant(frazil, servers, table, tmp_path):
    with run_spark(tmp_path, servers) as spark:
        for version in (2, 3):
            with Topic(servers.kafka, f"{table.name}-v{version}") as topic:
                all_three_read_every_type(frazil, spark, topic, table.suffixed(f"_v{version}"), version)
        with Topic(servers.kafka, f"{table.name}-variant") as topic:
            spark_and_duckdb_read_a_variant(frazil, spark, topic, table.suffixed("_variant"))


def rewrite(frazil, table, mode):
    """Compacts every file into a new partitioning."""
    deletes = table.audit_snapshots()[-1]
    assert (deletes.position_delete_files + deletes.deletion_vectors > 0) == (mode == "upsert")
    settings = {"mode": mode, "partition_by": "day(instant)"}
    frazil.run("alter", "--table", table.name, "--yes", table=settings)
    frazil.run("maintain", "--full", table=settings)
    assert table.load().current_snapshot().summary.operation.value == "replace"


@pytest.fixture(scope="module")
def trino(servers, tmp_path_factory):
    with run_trino(tmp_path_factory.mktemp("trino"), servers) as trino:
        yield trino


@pytest.mark.heavy
@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_trino_reads_every_type(frazil, trino, topic, table, mode):
    frazil.configure(table={"partition_by": "bucket(2, id)"})
    rows = load_every_type(frazil, topic, table, ["trino"], 2, mode)
    # Trino shows the names of columns in lower case.
    rows = [{name.lower(): cell for name, cell in row.items()} for row in rows]

    assert samples.TYPES.items() <= table.types().items()
    assert without_places(trino.rows(table)) == rows
    assert without_places(trino.rows(table, "id = 1 and cents = 0 and instant >= date '1970-01-01'")) == rows[1:2]
    rewrite(frazil, table, mode)
    assert without_places(trino.rows(table)) == rows


def as_clickhouse_shows(row):
    """A time of day is its microseconds, and a timestamp is in the session's zone."""

    def microseconds(clock):
        return clock and (datetime.fromisoformat(f"0001-01-01T{clock}") - datetime.min) // timedelta(microseconds=1)

    return row | {
        "clock": microseconds(row["clock"]),
        "clocks": [microseconds(clock) for clock in row["clocks"]],
        "Shop": row["Shop"] | {"opens": microseconds(row["Shop"]["opens"])},
        "local": row["local"] and f"{row['local']}+00:00",
    }


@pytest.mark.heavy
@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_clickhouse_reads_every_type(frazil, topic, table, mode, format_version):
    frazil.configure(table={"partition_by": "bucket(2, id)"})
    rows = load_every_type(frazil, topic, table, ["clickhouse"], format_version, mode)
    rows, clickhouse = [as_clickhouse_shows(row) for row in rows], ClickHouse()

    assert samples.TYPES.items() <= table.types().items()
    assert without_places(clickhouse.rows(table)) == rows
    assert without_places(clickhouse.rows(table, "id = 1 and cents = 0 and instant >= '1970-01-01'")) == rows[1:2]
    rewrite(frazil, table, mode)
    assert without_places(clickhouse.rows(table)) == rows


@pytest.mark.heavy
def test_clickhouse_reads_nanoseconds(frazil, topic, table):
    topic.send([(None, {"id": 1, "at": "1970-01-01T00:00:01.000000001Z", "zoned": "1970-01-01T00:00:02.000000002Z"})])
    pins = {"at": "timestamp_ns", "zoned": "timestamptz_ns"}

    frazil.drain(table={"readers": "clickhouse", "format_version": 3, "columns": pins})

    nanoseconds = "toUnixTimestamp64Nano(`at`) as `local`, toUnixTimestamp64Nano(zoned) as instant"
    assert ClickHouse().rows(table, columns=nanoseconds) == [{"local": 1_000_000_001, "instant": 2_000_000_002}]

"""The same logs into one table and into a hundred, by `route_by`."""

import os
import random
import statistics

import pytest

from harness.frazil import NO_TIMER
from harness.shapes import LZ4, MIB
from harness.table import Table
from harness.workloads import repeated_logs

ROUTES = 100
BACKLOG_MIB = int(os.environ.get("FRAZIL_TEST_BACKLOG_MIB", 5120))
ROUNDS = int(os.environ.get("FRAZIL_TEST_ROUNDS", 11))
MOST_CPU_RATIO = 1.3
DEFAULT_BUDGET_MIB = 1024
# More than one table's row group holds. With fewer, its dictionaries would have every value, which no real log allows.
DISTINCT_RECORDS = 1_000_000

pytestmark = pytest.mark.timeout(3600)


def logs_of_tenants(more_fields=lambda tenant: b""):
    """The tenant is drawn evenly, which gives each table the fewest rows of a fetch. It follows the other fields."""
    tenants = random.Random(0)
    for key, value in repeated_logs(BACKLOG_MIB * MIB, DISTINCT_RECORDS):
        tenant = tenants.randrange(ROUTES)
        yield key, b'%s%s,"tenant":"t%d"}' % (value[:-1], more_fields(tenant), tenant)


def drain(frazil, what, budget_mib, table):
    bound = budget_mib * MIB * 5 // 4 + 64 * MIB
    group = {"group": f"{frazil.group}-{random.getrandbits(32)}"}
    worker = frazil.start("--drain", memory=f"{budget_mib}MiB", table=NO_TIMER | table, kafka=group)
    usage = worker.watch_to_end(cap_bytes=2 * bound)
    print(f"{what}: {usage}, {worker.commits} commits; the bound is {bound // MIB} MiB")
    assert worker.wait() == 0, worker.log[-4000:]
    assert usage.peak_bytes <= bound
    return usage.cpu_seconds


def compare(frazil, table, count, budget_mib, rounds):
    """Gives the median of the rounds' ratios of CPU time."""
    ratios = []
    for number in range(rounds):
        prefix = f"{table.name}_{budget_mib}_{number}"
        one = drain(frazil, "one table", budget_mib, {"table": prefix})
        many = drain(frazil, f"{ROUTES} routes", budget_mib, {"table": f"{prefix}_{{tenant}}", "route_by": "tenant"})
        ratios.append(many / one)
        whole = Table(table.catalog, prefix).audit_snapshots()[-1]
        routes = [Table(table.catalog, f"{prefix}_t{tenant}").audit_snapshots()[-1] for tenant in range(ROUTES)]
        print(
            f"{ratios[-1]:.2f} times the CPU, and {sum(route.data_files for route in routes)} data files in the routes"
        )
        assert sum(route.records for route in routes) == whole.records == count
    ratio = statistics.median(ratios)
    print(
        f"== {count} records at {budget_mib} MiB: {ratio:.2f} times the CPU, at machine load {os.getloadavg()[0]:.1f}"
    )
    return ratio


def test_a_hundred_routes(frazil, topic, table):
    count = topic.send(logs_of_tenants(), settings=LZ4)

    ratio = compare(frazil, table, count, DEFAULT_BUDGET_MIB, ROUNDS)
    compare(frazil, table, count, 256, rounds=1)

    assert ratio <= MOST_CPU_RATIO


def test_a_hundred_routes_with_columns_of_their_own(frazil, topic, table):
    count = topic.send(logs_of_tenants(lambda tenant: b',"own_%d":1' % tenant), settings=LZ4)

    compare(frazil, table, count, DEFAULT_BUDGET_MIB, rounds=1)

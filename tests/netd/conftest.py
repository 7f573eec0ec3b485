import shutil

import pytest

from tests.netd.bench import Bench, Guest


@pytest.fixture(scope="session")
def bench(internet, tmp_path_factory):
    bench = Bench(
        tmp_path_factory.mktemp("netd"), pool_size=2, drift_check_seconds=0.2, records_per_window=20
    )
    try:
        bench.start("auditd")
        bench.start("netd")
        yield bench
    finally:
        bench.close()
        shutil.rmtree(bench.home.run)


@pytest.fixture
def plug(bench):
    """Makes guests under a policy."""
    guests = []

    def make(egress=None):
        guests.append(Guest(bench, egress))
        return guests[-1]

    yield make
    for guest in guests:
        guest.close()
    assert not bench.leases().slots

from collections import Counter
from types import SimpleNamespace

import pytest

from stockade_gateway.core.advisory_locks import AdvisoryLocks
from stockade_gateway.hosts.placement import Need, choose
from stockade_protos.host.v1.host_pb2 import Host
from stockade_services.database import open_engine

ROOMY = {"vcpus": 64, "memory_mib": 65536, "memory_available_mib": 32768, "disk_available_mib": 1000}


def _host(name, **facts):
    return SimpleNamespace(id=name, info=Host(**{**ROOMY, "compatibility": "new", **facts}))


@pytest.mark.parametrize(
    ("first", "need", "chosen"),
    [
        ({"memory_available_mib": 4096}, {}, "second"),
        ({"vcpus_committed": 60}, {}, "second"),
        ({"memory_available_mib": 4096}, {"near": "first"}, "first"),
        ({"memory_available_mib": 100}, {"near": "first"}, "second"),
        ({"vcpus_committed": 62}, {"near": "first", "count": 3}, "second"),
        ({"disk_available_mib": 0}, {"near": "first"}, "second"),
        ({"memory_available_mib": 4096, "baked_generations": ["g"]}, {}, "first"),
        ({"memory_available_mib": 100, "compatibility": "old"}, {"compatibility": "old"}, "first"),
        ({"memory_available_mib": 100, "restores": ["old"]}, {"compatibility": "old"}, "first"),
    ],
)
def test_a_machine_goes_where_it_fits_then_near_its_snapshot_then_where_there_is_most_room(
    first, need, chosen
):
    assert choose([_host("first", **first), _host("second")], Need(1, 512, "g", **need)).id == chosen


def test_a_burst_spreads_before_any_host_has_reported_again():
    hosts = [_host(name) for name in "abc"]
    assert Counter(choose(hosts, Need(1, 512, "g")).id for _ in range(30)) == {"a": 10, "b": 10, "c": 10}


async def test_a_lock_is_one_gateways_until_it_lets_go_or_its_connection_ends(postgres_url):
    async with open_engine(postgres_url) as engine:
        first, second = AdvisoryLocks(engine), AdvisoryLocks(engine)
        assert await first.attempt("a") and await first.attempt("a") and not await second.attempt("a")
        await first.release("a")
        assert await second.attempt("a") and not await first.attempt("a")
        async with engine.connect() as connection:
            holder = (
                "SELECT pid FROM pg_locks JOIN pg_database d ON d.oid = database "
                "WHERE locktype = 'advisory' AND datname = current_database()"
            )
            await connection.exec_driver_sql(f"SELECT pg_terminate_backend(({holder}), 30000)")
        assert await first.attempt("a") and not await second.attempt("a")
        await first.close()
        await second.close()

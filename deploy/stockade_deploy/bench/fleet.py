"""Placement and reconciliation at the size of a large fleet.

The gateway's own code runs on a scratch database. The hosts are simulated: each parses a stored inventory,
so the figure has the gateway's work and the database's, and no network.
"""

import asyncio
import random
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from datetime import timedelta
from pathlib import Path
from typing import Any, cast

from sqlalchemy import func, insert, make_url, select, text

from stockade_deploy.bench.figure import Bench, Figure, Series, Target
from stockade_deploy.errors import DeployError
from stockade_gateway.core.peers import Peers
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.hosts.placement import Need
from stockade_gateway.hosts.tables import HostRow
from stockade_gateway.identity.model import OrgInfo
from stockade_gateway.identity.orgs import NewOrg
from stockade_gateway.migrations import migrate
from stockade_gateway.sandboxes.model import Status
from stockade_gateway.sandboxes.tables import SandboxRow
from stockade_gateway.wiring.graph import Gateway
from stockade_gateway.wiring.settings import Settings
from stockade_protos.host.v1 import host_pb2
from stockade_services import database
from stockade_services.home import Home
from stockade_services.ids import new_id

_GENERATION = "g" + "0" * 24
_PLACEMENTS = 300
_ENDED_SHARE = 100
"""One sandbox in this many has ended unheard, so that the pass has rows to put right."""


class _SimulatedHost:
    def __init__(self, inventory: host_pb2.Inventory) -> None:
        self._reply = host_pb2.ListSandboxesResponse(inventory=inventory).SerializeToString()

    async def ListSandboxes(self, _: object) -> host_pb2.ListSandboxesResponse:
        return host_pb2.ListSandboxesResponse.FromString(self._reply)

    async def ForgetSandboxes(self, _: object) -> host_pb2.ForgetSandboxesResponse:
        return host_pb2.ForgetSandboxesResponse()


def measure(bench: Bench) -> Figure:
    return asyncio.run(_measure(bench, *((10, 100) if bench.quick else (1000, 100))))


async def _measure(bench: Bench, hosts: int, each: int) -> Figure:
    async with _scratch_gateway(bench.postgres_url) as gateway:
        bench.progress(f"Filling {hosts} hosts with {hosts * each} sandboxes")
        org = await _populate(gateway, hosts, each)
        placing, passing = Series(), Series()
        for _ in range(_PLACEMENTS):
            with placing.timing():
                await gateway.hosts.place(org, Need(1, 512, _GENERATION))
        with passing.timing():
            await gateway.reconciler.run()
        async with gateway.store.read() as session:
            closed = await session.scalar(select(func.count()).where(SandboxRow.status == Status.DELETED))
        if closed != hosts * each // _ENDED_SHARE:
            raise DeployError(f"The pass closed {closed} rows, and not {hosts * each // _ENDED_SHARE}.")
        values = {
            "database": gateway.store.engine.dialect.name,
            "simulated_hosts": hosts,
            "sandboxes": hosts * each,
            "rows_closed": closed,
            "placement_ms": round(placing.median, 2),
            "placement_p99_ms": round(placing.percentile(99), 2),
            "pass_s": round(passing.median / 1000, 1),
        }
    return Figure(values, [Target("placement_ms", at_most=5), Target("pass_s", at_most=30)])


@asynccontextmanager
async def _scratch_gateway(postgres_url: str | None) -> AsyncIterator[Gateway]:
    async with AsyncExitStack() as stack:
        home = Home(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stockade-bench-"))))
        url = f"sqlite:///{home.path}/gateway.db"
        if postgres_url:
            name = new_id("bench_")
            server = await stack.enter_async_context(database.open_engine(postgres_url))
            admin = await stack.enter_async_context(
                server.execution_options(isolation_level="AUTOCOMMIT").connect()
            )
            await admin.execute(text(f"CREATE DATABASE {name}"))
            stack.push_async_callback(admin.execute, text(f"DROP DATABASE {name}"))
            url = make_url(postgres_url).set(database=name).render_as_string(hide_password=False)
        engine = await stack.enter_async_context(database.open_engine(url))
        await migrate(engine)
        settings = Settings(home=home, hosts=[], lost_after_seconds=3600, allow_emulation=True)
        peers = Peers(settings)
        stack.push_async_callback(peers.close)
        gateway = Gateway(settings, stack.enter_context(closing(Store(engine))), peers)
        stack.push_async_callback(gateway.advisory_locks.close)
        async with gateway.tasks:
            yield gateway


async def _populate(gateway: Gateway, hosts: int, each: int) -> OrgInfo:
    org, _ = await gateway.orgs.create(Principal.system(), NewOrg(name="simulated"))
    names, chance = [f"host-{number}" for number in range(hosts)], random.Random(1)
    async with gateway.store.change() as session:
        for name in names:
            nowhere = f"unix:{gateway.settings.home.path}/{name}"
            session.add(
                HostRow(
                    id=name,
                    hostd=nowhere,
                    snapshotd=nowhere,
                    configured=False,
                    state="active",
                    region="",
                    heard_at=now(),
                )
            )
    await gateway.hosts.refresh()
    for name in names:
        rows = [_row(org, name) for _ in range(each)]
        async with gateway.store.change() as session:
            await session.execute(insert(SandboxRow), rows)
        host = gateway.hosts.get(name)
        host.connected, host.info = (
            True,
            host_pb2.Host(
                id=name,
                boundary="firecracker-microvm",
                vcpus=256,
                vcpus_committed=each,
                memory_mib=1 << 18,
                memory_committed_mib=each * 512,
                memory_available_mib=chance.randrange(1 << 17),
                disk_available_mib=1 << 20,
                baked_generations=[f"g{number:024}" for number in range(4, -1, -1)],
            ),
        )
        reports = [_report(row, ended=number % _ENDED_SHARE == 0) for number, row in enumerate(rows)]
        host.machines = cast(Any, _SimulatedHost(host_pb2.Inventory(host=host.info, sandboxes=reports)))
    async with gateway.store.change() as session:
        await session.execute(text("ANALYZE"))
    return org


def _row(org: OrgInfo, host_id: str) -> dict[str, Any]:
    return {
        "id": new_id("sbx"),
        "org_id": org.id,
        "host_id": host_id,
        "status": Status.RUNNING,
        "revision": 1,
        "purpose": "sandbox",
        "template": "base",
        "generation": _GENERATION,
        "unsettled": False,
        "cpu": 1,
        "memory_mb": 512,
        "disk_mb": 2048,
        "on_expiry": "destroy",
        "on_idle": "destroy",
        "labels": {"job": "simulated"},
        "settings": {},
        "timings_ms": {"total": 100.0},
        "ttl_seconds": 3600,
        "created_at": now(),
        "started_at": now(),
        "expires_at": now() + timedelta(hours=1),
    }


def _report(row: dict[str, Any], *, ended: bool) -> host_pb2.Sandbox:
    return host_pb2.Sandbox(
        **{
            name: row[name] for name in ("id", "org_id", "template", "generation", "created_at", "expires_at")
        },
        state=host_pb2.SANDBOX_STATE_DESTROYED if ended else host_pb2.SANDBOX_STATE_RUNNING,
        end_reason="idle" if ended else "",
        revision=2 if ended else 1,
    )

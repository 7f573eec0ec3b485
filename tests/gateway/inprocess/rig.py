"""The whole gateway in the test's own process, called over HTTP with no socket. Its peers are stand-ins."""

import asyncio
import json
import secrets
import sqlite3
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager, closing
from datetime import UTC, datetime
from pathlib import Path

import httpx
from sqlalchemy import func, select, text

from stockade_gateway.core.peers import Peers
from stockade_gateway.core.tables import JobRow, now
from stockade_gateway.restores.marker import Restored, unsent_in
from stockade_gateway.wiring.daemon import running
from stockade_gateway.wiring.faces import app_of
from stockade_gateway.wiring.settings import Settings
from stockade_services.home import Home
from tests.gateway.inprocess.channel import Channel
from tests.gateway.inprocess.services import Auditd, Hostd, Snapshotd
from tests.harness.programs import PATIENCE

URL = "http://localhost"


def ok(response):
    """The JSON of a response that must be a success."""
    assert response.is_success, f"{response.status_code} {response.text}"
    return (
        response.json() if response.content and "json" in response.headers.get("content-type", "") else None
    )


async def until(check, what="the condition", seconds=20):
    """Poll until `check`, which may be async, returns something true, and return that."""
    deadline = asyncio.get_running_loop().time() + seconds * PATIENCE
    while not (result := await found if asyncio.iscoroutine(found := check()) else found):
        assert asyncio.get_running_loop().time() < deadline, f"gave up waiting for {what}"
        await asyncio.sleep(0.02)
    return result


class Caller(httpx.AsyncClient):
    """An HTTP client with a key. An org's also has its `id` and `slug`."""

    id = slug = ""

    async def sandbox(self, **fields):
        return ok(await self.post("/v1/sandboxes", json=fields))["id"]


class Rig:
    """`gateway` has each use case under the name that `wiring/graph.py` gives it."""

    def __init__(self, home, hostd, hosts, settings):
        self.home, self.auditd, self.bundles, self.hosts = home, Auditd(), {}, {}
        self._hostd, self._running, self._app = hostd, AsyncExitStack(), None
        names = [self.add_host().name for _ in range(hosts)]
        addresses = [
            {"hostd": f"unix:/{name}/hostd", "snapshotd": f"unix:/{name}/snapshotd"} for name in names
        ]
        self.host = self.hosts[names[0]]
        self.settings = Settings(home=home, **{"hosts": addresses, "reconcile_seconds": 3600, **settings})

    def add_host(self):
        """One that answers at an address with its name in it. The gateway does not know it yet."""
        name = f"host-{len(self.hosts) + 1:03}"
        self.hosts[name] = self._hostd(name, self.auditd, Snapshotd(self.bundles))
        return self.hosts[name]

    def connect(self, address, peer):
        def find():
            host = next((host for name, host in self.hosts.items() if name in address), self.host)
            return {"auditd": self.auditd, "hostd": host, "snapshotd": host.snapshotd}[peer]

        return Channel(find, peer)

    async def _serve(self, scope, receive, send):
        self._app = self._app or app_of(self.gateway)
        try:
            await self._app(scope, receive, send)
        finally:
            self.last_route = f"{scope['method']} {getattr(scope.get('route'), 'path', '')}"

    def caller(self, key):
        headers = {"Authorization": f"Bearer {key}", "X-API-Key": key}
        return Caller(
            transport=httpx.ASGITransport(self._serve), base_url=URL, headers=headers, trust_env=False
        )

    async def start(self):
        peers = Peers(self.settings, self.connect)
        self.gateway = await self._running.enter_async_context(running(self.settings, peers, 80))
        self.store, self._app = self.gateway.store, None
        self.operator = self.caller(
            json.loads((self.home.path / "credentials.json").read_text())["operator_key"]
        )
        hosts = self.gateway.hosts
        await until(
            lambda: all(h.connected for h in hosts.all() if not (h.id and self.hosts[h.id].down)), "hosts"
        )
        serving = "SELECT id FROM generations WHERE template = 'base' AND serving_since IS NOT NULL"
        await until(lambda: self.sql(serving), "the base template", 60)

    async def stop(self):
        await self._running.aclose()

    async def new_org(self, claimed=False, **limits):
        """A caller with every scope in a new org. The operator stands behind it, unless it is `claimed`."""
        made = ok(
            await self.operator.post("/v1/orgs", json={"name": f"org-{secrets.token_hex(4)}", **limits})
        )
        org = self.caller(made["api_key"])
        if claimed:
            org = self.caller(ok(await org.post("/v1/keys/claim"))["api_key"])
        org.id, org.slug = made["id"], made["slug"]
        return org

    async def sql(self, statement, **parameters):
        """The rows, as tuples."""
        if statement.startswith("SELECT"):
            async with self.store.read() as session:
                return [tuple(row) for row in await session.execute(text(statement), parameters)]
        async with self.store.change() as change:
            await change.execute(text(statement), parameters)
        return []

    async def events(self, name, org=None, resource=None):
        """Those of this name, once auditd has all. `org` is a caller, or "" for the platform."""
        if not self.auditd.down:
            await self.gateway.relay.flush()
        return [
            event
            for event in self.auditd.log
            if event["event"] == name
            and getattr(org, "id", org) in (None, event["tenant"]["org_id"])
            and resource in (None, event["resource"]["id"])
        ]

    async def settled(self):
        """Returns once no job runs or is due. One that waits for its time or a retry is neither."""

        async def quiet():
            busy = select(func.count()).where(JobRow.lease.is_not(None) | (JobRow.due_at <= now()))
            async with self.store.read() as session:
                return not await session.scalar(busy)

        await until(quiet, "the jobs")

    async def reconcile(self):
        await self.gateway.reconciler.run()

    def backup(self):
        """Of a gateway on SQLite, for `restore`."""
        copy = self.home.path / f"backup-{secrets.token_hex(4)}.db"
        taken_at = datetime.now(UTC)
        _copy(self.home.state("gateway") / "gateway.db", copy)
        return copy, taken_at

    async def restore(self, backup):
        """Returns the sentences that say what could not be brought back."""
        await self.stop()
        live = self.home.state("gateway") / "gateway.db"
        Restored(backup_id="backup", taken_at=backup[1], unsent=unsent_in(live)).save(self.home)
        _copy(backup[0], live)
        self.auditd.down = False
        await self.start()
        return (await self.events("backup.restored"))[-1]["details"]["lost"]


def _copy(source, target):
    with closing(sqlite3.connect(source)) as one, closing(sqlite3.connect(target)) as other:
        one.backup(other)


@asynccontextmanager
async def running_rig(hostd=Hostd, hosts=1, **settings):
    """`settings` are the gateway's, such as `database_url=…` or `apps={…}`."""
    with tempfile.TemporaryDirectory(prefix="stockade-rig-", dir="/dev/shm") as directory:
        rig = Rig(Home(Path(directory)), hostd, hosts, settings)
        try:
            await rig.start()
            yield rig
        finally:
            await rig.stop()
        assert not rig.auditd.faults_in_numbering()

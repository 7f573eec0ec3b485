"""Keeps a live app answering: it gets a new machine when its own dies or hangs."""

import asyncio
import time
from dataclasses import dataclass

from stockade_gateway.apps.catalog import AppCatalog
from stockade_gateway.apps.config import AppConfig
from stockade_gateway.apps.deployment import SERVING_TTL_SECONDS, Deployment
from stockade_gateway.apps.events import AppUnresponsive
from stockade_gateway.apps.guest import lacks_server, probe
from stockade_gateway.apps.jobs import SuperviseApp
from stockade_gateway.apps.settings import Settings
from stockade_gateway.apps.tables import DeployRow, Status
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.ingress.tunnel import Tunnel
from stockade_gateway.sandboxes import model as sandboxes
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.hooks import Launch, SandboxHook
from stockade_gateway.sandboxes.lifecycle import LifecycleChange, Sandboxes
from stockade_gateway.sandboxes.model import SandboxInfo
from stockade_services.errors import StockadeError

_ASLEEP_SECONDS, _WAKING_SECONDS = 60, 0.5


@dataclass
class AppSupervisor(SandboxHook):
    _store: Store
    _settings: Settings
    _orgs: Orgs
    _hosts: Hosts
    _rows: Catalog
    _sandboxes: Sandboxes
    _catalog: AppCatalog
    _deployment: Deployment

    async def started(self, launch: Launch, host: Host) -> None:
        if launch.booted and launch.spec.purpose == "app":
            async with self._store.change() as change:
                job = SuperviseApp(app_id=launch.spec.metadata.get("app_id", ""))
                change.enqueue(job, org_id=launch.principal.org_id)

    async def ended(self, sandbox: SandboxInfo) -> None:
        """Only an end that its host has reported counts. A lost sandbox may still be running."""
        if sandbox.purpose == "app":
            app, live = await self._catalog.with_live_deploy(sandbox.labels.get("app_id", ""))
            if app and live and live.sandbox_id == sandbox.id:
                async with self._store.change() as change:
                    change.enqueue(SuperviseApp(app_id=app.id), org_id=app.org_id)

    async def supervise(self, job: SuperviseApp) -> float | None:
        app, live = await self._catalog.with_live_deploy(job.app_id)
        if not (app and live):
            return None
        sandbox = await self._rows.row(live.sandbox_id or "")
        if sandbox is None or sandbox.ended:
            await self._deployment.run(app, live)
        elif sandbox.status == sandboxes.Status.HIBERNATED:
            is_waking = sandbox.host_id is not None
            return _WAKING_SECONDS if is_waking else max(_ASLEEP_SECONDS, self._settings.supervise_seconds)
        elif sandbox.status == sandboxes.Status.RUNNING and lacks_server(sandbox):
            await self._deployment.serve_again(app, live, sandbox)
            return 0
        elif sandbox.status == sandboxes.Status.RUNNING:
            system = await self._orgs.system(app.org_id)
            await self._renew(system, sandbox)
            if await self._hangs(system, sandbox.id, AppConfig.model_validate(live.config)):
                await self._give_up_on(system, live, sandbox.id)
                return 0
        return min(
            self._settings.supervise_seconds, ((sandbox and sandbox.ttl_seconds) or SERVING_TTL_SECONDS) / 4
        )

    async def _hangs(self, system: Principal, sandbox_id: str, config: AppConfig) -> bool:
        """An error is an answer too: a new machine would not mend what the app depends on."""
        patience = self._settings.unresponsive_seconds
        deadline = time.monotonic() + patience
        while (sandbox := await self._rows.row(sandbox_id)) and sandbox.status == sandboxes.Status.RUNNING:
            if lacks_server(sandbox):
                break
            host, is_last = await self._hosts.wait_for(sandbox.host_id), time.monotonic() >= deadline
            try:
                if await probe(
                    Tunnel.open(host, system.caller, sandbox_id, config.port, passive=True), config
                ):
                    break
            except StockadeError as error:
                if error.code != "port_closed":  # It is paused, or the fault is its host's.
                    break
            if is_last:
                return host.connected
            await asyncio.sleep(patience / 12)
        return False

    async def _give_up_on(self, system: Principal, deploy: DeployRow, sandbox_id: str) -> None:
        async with self._catalog.editing(system, deploy.app_id) as (change, _):
            row = await change.get_one(DeployRow, deploy.id)
            if row.status == Status.LIVE:
                row.sandbox_id = None
                change.record(
                    AppUnresponsive(row.app_id, deploy_id=row.id, sandbox_id=sandbox_id), status="failed"
                )

    async def _renew(self, system: Principal, sandbox: SandboxInfo) -> None:
        """An app's sandbox has a deadline like any other, which moves on while a gateway looks after it."""
        left = sandbox.expires_at and (sandbox.expires_at - now()).total_seconds()
        if left and left < (sandbox.ttl_seconds or 0) / 2:
            seconds = min(SERVING_TTL_SECONDS, (await self._orgs.get(sandbox.org_id)).max_ttl_seconds)
            await self._sandboxes.change(system, sandbox.id, LifecycleChange.parse(ttl_seconds=seconds))

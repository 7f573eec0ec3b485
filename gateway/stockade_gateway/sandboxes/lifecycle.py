"""Create, find, change and delete sandboxes: the use cases that every face calls."""

import hashlib
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python
from sqlalchemy import bindparam, select

from stockade_gateway.core.change import Change
from stockade_gateway.core.locks import Locks
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.hosts.registry import Hosts
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.access import Access, outlasts_hibernation
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.entry import HOLDS, Entry
from stockade_gateway.sandboxes.hooks import Launch
from stockade_gateway.sandboxes.launcher import START_SECONDS, Launcher, need_of, new_row, refuse_break_glass
from stockade_gateway.sandboxes.ledger import Ledger
from stockade_gateway.sandboxes.lifetime import Lifetime
from stockade_gateway.sandboxes.model import SandboxInfo, Status
from stockade_gateway.sandboxes.removal import Removal
from stockade_gateway.sandboxes.requests import Filter, LifecycleChange, SandboxRequest
from stockade_gateway.sandboxes.snapshots import Snapshots
from stockade_gateway.sandboxes.tables import SandboxRow
from stockade_protos.host.v1 import host_pb2
from stockade_services.errors import Conflict, InvalidArgument, NotFound, Unavailable
from stockade_services.ids import new_id

__all__ = ["Filter", "LifecycleChange", "SandboxRequest", "Sandboxes"]

MAX_IDEMPOTENCY_KEY = 255
_EARLIER = select(SandboxRow).filter_by(org_id=bindparam("org"), idempotency_key=bindparam("key"))


@dataclass
class Sandboxes:
    _store: Store
    _locks: Locks
    _orgs: Orgs
    _hosts: Hosts
    _catalog: Catalog
    _ledger: Ledger
    _removal: Removal
    _launcher: Launcher
    _snapshots: Snapshots
    _access: Access
    _entry: Entry

    def __post_init__(self) -> None:
        self.get, self.find, self.delete = self._catalog.get, self._catalog.find, self._removal.delete

    async def create(
        self,
        principal: Principal,
        request: SandboxRequest,
        *,
        options: Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
        purpose: str = "sandbox",
    ) -> SandboxInfo:
        """`options` are for the hooks, and `settings` are stored with the sandbox."""
        spec = host_pb2.SandboxSpec(
            id=new_id("sbx"), env=request.env, metadata=request.metadata, purpose=purpose
        )
        launch = Launch(
            principal,
            "snapshot" if request.from_snapshot else "template",
            spec,
            "" if request.from_snapshot else request.template,
            options=options or {},
            settings={**(settings or {}), "keep_memory": request.keep_memory is not False},
            from_snapshot=request.from_snapshot,
        )
        if idempotency_key is None:
            return await self._locks.carry_out(self._create(launch, request, None, None))
        return await self._locks.carry_out(self._create_once(launch, request, idempotency_key))

    @outlasts_hibernation
    async def change(self, principal: Principal, sandbox_id: str, wanted: LifecycleChange) -> SandboxInfo:
        return await self._locks.carry_out(self._change(principal, sandbox_id, wanted))

    async def locked(self, change: Change, sandbox_id: str) -> SandboxInfo:
        """As it is now, and will stay until the change commits."""
        return await change.get_one(SandboxRow, sandbox_id, with_for_update=True)

    async def remember(self, change: Change, sandbox_id: str, name: str, value: Any) -> SandboxInfo:
        """Replace one package's part of a sandbox's settings."""
        row = await change.get_one(SandboxRow, sandbox_id, with_for_update=True)
        row.settings = {**row.settings, name: value}
        return row

    async def note_password(self, change: Change, sandbox_id: str, database: str) -> None:
        """From now on it and its copies open only to those who are granted that database."""
        if row := await change.get(SandboxRow, sandbox_id, with_for_update=True):
            row.settings = {**row.settings, HOLDS: sorted({*row.settings.get(HOLDS, ()), database})}

    async def _create_once(self, launch: Launch, request: SandboxRequest, key: str) -> SandboxInfo:
        if not 0 < len(key) <= MAX_IDEMPOTENCY_KEY or not key.isprintable():
            raise InvalidArgument(f"An Idempotency-Key is 1 to {MAX_IDEMPOTENCY_KEY} printable characters.")
        # The request holds the environment. Only hashes of the key are stored, so the key salts it.
        asked = to_jsonable_python([key, request.model_dump(exclude_none=True), launch.options])
        digest = hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()
        key = hashlib.sha256(key.encode()).hexdigest()
        org_id = launch.principal.org_id
        async with self._locks.take(f"{org_id} {key}"):
            asked = {"org": org_id, "key": key}
            earlier: SandboxInfo | None = await self._store.look_up(
                lambda session: session.scalar(_EARLIER, asked)
            )
            if earlier is not None:
                refuse_break_glass(launch.principal)
                if earlier.request_digest != digest:
                    raise Conflict(
                        "This Idempotency-Key was used for a different request. Use a new one.",
                        code="idempotency_key_reused",
                    )
                earlier = await self._confirmed(launch.principal, earlier)
            if earlier is None or earlier.status == Status.FAILED:
                return await self._create(launch, request, key, digest)
        if earlier.started_at is None and not earlier.ended:
            raise Unavailable(
                "That sandbox is still starting. Ask again.", code="still_starting", retry_after=1
            )
        return earlier

    async def _confirmed(self, principal: Principal, row: SandboxInfo) -> SandboxInfo:
        """By its host. The first call may have died before it asked for the machine, or noted a failure."""
        if row.ended or row.host_id is None:
            return row
        host = await self._hosts.wait_for(row.host_id)
        call = host_pb2.GetSandboxRequest(caller=principal.caller, sandbox_id=row.id)
        try:
            report = (await host.machines.GetSandbox(call)).sandbox
        except NotFound:
            if row.started_at is None:
                await self._removal.abandon(principal, row.id, host)
            return await self.get(principal, row.id, ended=True)
        return await self._ledger.observe(host.id, report)

    async def _create(
        self, launch: Launch, request: SandboxRequest, idempotency_key: str | None, digest: str | None
    ) -> SandboxInfo:
        began = time.monotonic()
        principal, launcher = launch.principal, self._launcher
        async with self._locks.take(launch.sandbox_id):
            async with launcher.admitting([launch]):
                refuse_break_glass(principal)
                org = await self._orgs.get(principal.org_id)
                lifetime = Lifetime.default(org).changed(request, org)
                launch.spec.lifetime.CopyFrom(lifetime.message())
                snapshot, source = None, None
                if request.from_snapshot:
                    source = await self._snapshots.get(principal, request.from_snapshot)
                    await self._entry.require(principal, source.settings)
                    launch.template, launch.generation = source.template, source.generation
                    launch.settings = source.settings | launch.settings
                    snapshot = await self._snapshots.access(source)
                await launcher.prepare(launch)
                host = await self._hosts.place(org, need_of(launch, source))
                row = new_row(launch, lifetime, host)
                row.idempotency_key, row.request_digest = idempotency_key, digest
                await launcher.enrol([launch], [row], host)
            admitted = time.monotonic()
            async with launcher.starting([launch], host):
                call = host_pb2.CreateSandboxRequest(
                    caller=principal.caller, spec=launch.spec, image=launch.image, snapshot=snapshot
                )
                reply = await host.machines.CreateSandbox(call, timeout=START_SECONDS)
                reply.sandbox.stage_ms["gateway_admit"] = (admitted - began) * 1000
                await launcher.tell_hooks(launch, host)
                return await launcher.finish(launch, host, reply.sandbox)

    async def _change(self, principal: Principal, sandbox_id: str, wanted: LifecycleChange) -> SandboxInfo:
        await self.get(principal, sandbox_id)
        org = await self._orgs.get(principal.org_id)
        async with self._locks.take(f"lifetime {sandbox_id}"):
            seen, host = await self._access.reach(principal, sandbox_id)
            lifetime = Lifetime.of(seen).changed(wanted, org)
            call = host_pb2.SetLifetimeRequest(
                caller=principal.caller,
                sandbox_id=sandbox_id,
                lifetime=lifetime.message(),
                keep_deadline=wanted.ttl_seconds is None and lifetime.ttl_seconds == seen.ttl_seconds,
            )
            reply = await host.machines.SetLifetime(call)
            async with self._ledger.editing(sandbox_id) as (change, row):
                lifetime.store(row)
                await self._ledger.apply(change, row, host.id, reply.sandbox)
            return row

"""Bakes an approved generation on every host, and only then lets it replace the one before."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import select

from stockade_gateway.core.events import Event
from stockade_gateway.core.locks import Locks
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.templates.approvals import Approvals, move
from stockade_gateway.templates.events import RolledBack, RolledOut
from stockade_gateway.templates.jobs import RollOut, WarmHost
from stockade_gateway.templates.model import DEFAULT_TAG, State
from stockade_gateway.templates.registry import Registry, manifest_of, registry_lock, require_control, serving
from stockade_gateway.templates.settings import Settings
from stockade_gateway.templates.tables import GenerationRow
from stockade_gateway.templates.tags import Tags, take_tags
from stockade_protos.host.v1.host_pb2 import PrepareImageRequest
from stockade_services.errors import Conflict, Exhausted, StockadeError, Unavailable

_BAKE_DEADLINE = 1800.0
_WAITING = (GenerationRow.state == State.APPROVED, GenerationRow.serving_since.is_(None))


@dataclass
class Rollout:
    _store: Store
    _locks: Locks
    _settings: Settings
    _orgs: Orgs
    _hosts: Hosts
    _registry: Registry
    _approvals: Approvals
    _tags: Tags
    errors: dict[str, str] = field(default_factory=dict)
    """Why a generation's last bake failed."""

    def is_baked(self, generation: str) -> bool:
        return any(host.connected and generation in host.info.baked_generations for host in self._hosts.all())

    async def approve(
        self, principal: Principal, generation: str, reason: str, *also: Event
    ) -> GenerationRow:
        await self._approvals.decide(principal, generation, State.APPROVED, reason, *also)
        return await self.complete(principal, generation)

    async def roll_back(self, principal: Principal, name: str, to: str | None, reason: str) -> GenerationRow:
        """Return to the generation that served before, or to a named one."""
        rows = list(await self._registry.generations(principal, name))
        require_control(principal, rows[0].org_id)
        current = serving(rows)
        earlier = rows[: rows.index(current)] if current and not to else rows
        retired = [
            row
            for row in earlier
            if (row.state == State.RETIRED and DEFAULT_TAG in row.tags and not row.removed_at)
            or (row.state == State.APPROVED and DEFAULT_TAG not in row.tags and row.was_default)
        ]
        if not (targets := [row for row in retired if (row.id == to if to else row.serving_since)]):
            what = f"no retired, stored generation {to}" if to else "no earlier generation to return to"
            raise Conflict(f"{name!r} has {what}. `stockade template generations {name}` lists them.")
        event = RolledBack.of(targets[-1], from_=current.id if current else None)
        if targets[-1].state == State.APPROVED:  # Another tag has kept it so.
            return await self._tags.assign(principal, f"{name}@{targets[-1].id}", [DEFAULT_TAG], event)
        return await self.approve(principal, targets[-1].id, reason, event)

    async def complete(self, principal: Principal, generation: str) -> GenerationRow:
        """Wait until an approved generation serves. The work goes on if the caller leaves."""
        try:
            await self._locks.carry_out(self.run(RollOut(generation=generation)))
        except (Unavailable, Exhausted) as error:
            error.message = f"Generation {generation} is approved, and rolls out when it can. {error.message}"
            raise
        row = await self._registry.generation(principal, generation)
        if row.state == State.PENDING:
            message = f"Generation {row.id} did not start, so it was not rolled out. {row.state_reason}"
            raise Conflict(message, code="rollout_failed")
        return row

    async def run(self, job: RollOut) -> None:
        async with self._locks.take(f"rollout of {job.generation}"):
            for row in await self._registry.find(GenerationRow.id == job.generation, *_WAITING):
                await self._roll_out(await self._orgs.system(row.org_id), row)

    async def keep_warm(self) -> None:
        """Bake the templates that should never wait for a boot, on each host that lacks them."""
        await self._hosts.any()
        if cold := [host for host in await self._hosts.open_to("") if await self._lacking(host)]:
            async with self._store.change() as change:
                for host in cold:
                    change.enqueue(WarmHost(host_id=host.id))

    async def warm(self, job: WarmHost) -> None:
        for host in await self._hosts.open_to(""):
            for row in await self._lacking(host) if host.id == job.host_id else ():
                await self._bake(Principal.system(), row, [host])

    async def _lacking(self, host: Host) -> Sequence[GenerationRow]:
        return await self._registry.find(
            GenerationRow.org_id == "",
            GenerationRow.template.in_(self._settings.warm),
            GenerationRow.state == State.APPROVED,
            GenerationRow.id.not_in(list(host.info.baked_generations)),
        )

    async def _roll_out(self, system: Principal, row: GenerationRow) -> None:
        hosts: list[Host] = []
        failure = None
        # The first generation of an official template replaces nothing, and bakes when it is first used.
        if row.org_id or len(await self._registry.generations(system, row.template)) > 1:
            await self._hosts.any()
            hosts = await self._hosts.open_to(row.org_id)
            try:
                await self._bake(system, row, hosts)
            except (Unavailable, Exhausted):
                raise
            except StockadeError as error:
                failure = error.message
        approved = select(GenerationRow).filter_by(
            org_id=row.org_id, template=row.template, state=State.APPROVED
        )
        async with self._store.change(system, lock=registry_lock(row.org_id)) as change:
            if not (new := await change.scalar(approved.filter_by(id=row.id, serving_since=None))):
                return
            if failure is not None:
                move(change, system, new, State.PENDING, failure, "rollout")
                return
            new.serving_since = change.now
            change.record(RolledOut.of(new, hosts=[host.id for host in hosts]))
            for old in await change.scalars(approved.where(GenerationRow.state_at < new.state_at)):
                take_tags(change, old, new.tags, f"{new.id} replaced it.", "superseded")

    async def _bake(self, system: Principal, row: GenerationRow, hosts: Sequence[Host]) -> None:
        try:
            for host in hosts:
                manifest_of(row)
                request = PrepareImageRequest(
                    caller=system.caller, image=await self._registry.image(row, [host])
                )
                await host.machines.PrepareImage(request, timeout=_BAKE_DEADLINE)
                host.info.baked_generations.append(row.id)  # Its own word comes with the next heartbeat.
        except StockadeError as error:
            self.errors[row.id] = error.message
            raise
        self.errors.pop(row.id, None)

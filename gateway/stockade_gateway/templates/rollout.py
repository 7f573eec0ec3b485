"""Bakes an approved generation on every host, and only then lets it replace the one before."""

import asyncio
from collections.abc import Sequence

from sqlalchemy import update

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.gateway import Gateway
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.templates.approvals import Approvals, system
from stockade_gateway.templates.model import State
from stockade_gateway.templates.registry import Registry, manifest_of, require_control, serving
from stockade_gateway.templates.settings import Settings
from stockade_gateway.templates.tables import GenerationRow
from stockade_protos.host.v1.host_pb2 import PrepareImageRequest
from stockade_services.errors import Conflict, Exhausted, StockadeError, Unavailable

_BAKE_DEADLINE = 1800.0


class Rollout:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._registry = gateway.use(Registry)
        self._hosts = gateway.use(Hosts)
        self._running: dict[str, asyncio.Task[None]] = {}
        self.errors: dict[str, str] = {}
        """Why a generation's last bake failed."""

    def is_baked(self, generation: str) -> bool:
        return any(host.connected and generation in host.info.baked_generations for host in self._hosts.all())

    async def approve(self, principal: Principal, generation: str, reason: str) -> GenerationRow:
        row = await self._gateway.use(Approvals).decide(principal, generation, State.APPROVED, reason)
        await self.complete(row)
        return await self._registry.generation(principal, generation)

    async def roll_back(self, principal: Principal, name: str, to: str | None, reason: str) -> GenerationRow:
        """Return to the generation that served before, or to a named one."""
        rows = list(await self._registry.generations(principal, name))
        require_control(principal, rows[0].org_id)
        current = serving(rows)
        earlier = rows[: rows.index(current)] if current and not to else rows
        retired = [row for row in earlier if row.state == State.RETIRED and not row.removed_at]
        if not (targets := [row for row in retired if (row.id == to if to else row.serving_since)]):
            what = f"no retired, stored generation {to}" if to else "no earlier generation to return to"
            raise Conflict(f"{name!r} has {what}. `stockade template generations {name}` lists them.")
        row = await self.approve(principal, targets[-1].id, reason)
        await self._gateway.post(
            principal,
            "template.rolled_back",
            action="template.roll_back",
            resource=("generation", row.id),
            details={"template": name, "generation": row.id, "from": current.id if current else None},
        )
        return row

    async def complete(self, row: GenerationRow) -> None:
        """Wait until an approved generation serves. The work goes on if the caller leaves."""
        if row.state == State.APPROVED and row.serving_since is None:
            await asyncio.shield(self._start(row))

    async def resume(self) -> None:
        """Start the rollouts that a restart or an absent peer cut short."""
        waiting = (GenerationRow.state == State.APPROVED, GenerationRow.serving_since.is_(None))
        for row in await self._registry.find(*waiting):
            self._start(row)

    async def keep_warm(self) -> None:
        """Bake the templates that should never wait for a boot, on each host that lacks them."""
        await self._hosts.any()
        warm = GenerationRow.template.in_(self._gateway.configured(Settings).warm)
        for row in await self._registry.find(
            warm, GenerationRow.org_id == "", GenerationRow.state == State.APPROVED
        ):
            hosts = await self._hosts.open_to("")
            await self._bake(row, [host for host in hosts if row.id not in host.info.baked_generations])

    def _start(self, row: GenerationRow) -> asyncio.Task[None]:
        if row.id not in self._running:
            task = self._running[row.id] = self._gateway.tasks.spawn(self._roll_out(row), name="rollout")
            task.add_done_callback(lambda _: self._running.pop(row.id))
        return self._running[row.id]

    async def _roll_out(self, row: GenerationRow) -> None:
        approvals = self._gateway.use(Approvals)
        principal = await system(self._gateway, row.org_id)
        siblings = await self._registry.generations(principal, row.template)
        hosts: list[Host] = []
        # The first generation of an official template replaces nothing, and bakes when it is first used.
        if row.org_id or len(siblings) > 1:
            await self._hosts.any()
            hosts = await self._hosts.open_to(row.org_id)
            try:
                await self._bake(row, hosts)
            except (Unavailable, Exhausted):
                raise
            except StockadeError as error:
                await approvals.move(principal, row, State.PENDING, error.message, method="rollout")
                raise Conflict(
                    f"Generation {row.id} did not start, so it was not rolled out. {error.message}",
                    code="rollout_failed",
                ) from error
        async with self._gateway.write() as session:
            waiting = (GenerationRow.state == State.APPROVED, GenerationRow.serving_since.is_(None))
            promote = (
                update(GenerationRow).where(GenerationRow.id == row.id, *waiting).values(serving_since=now())
            )
            if not await session.scalar(promote.returning(GenerationRow.id)):
                return
        await self._gateway.post(
            principal,
            "template.rolled_out",
            action="template.roll_out",
            resource=("generation", row.id),
            details={"template": row.template, "generation": row.id, "hosts": [host.id for host in hosts]},
        )
        for other in await self._registry.generations(principal, row.template):
            if other.state == State.APPROVED and other.id != row.id and other.state_at < row.state_at:
                await approvals.move(
                    principal, other, State.RETIRED, f"{row.id} replaced it.", method="superseded"
                )

    async def _bake(self, row: GenerationRow, hosts: Sequence[Host]) -> None:
        try:
            for host in hosts:
                manifest_of(row)
                caller = (await system(self._gateway, row.org_id)).caller
                request = PrepareImageRequest(caller=caller, image=await self._registry.image(row))
                await host.machines.PrepareImage(request, timeout=_BAKE_DEADLINE)
                host.info.baked_generations.append(row.id)  # Its own word comes with the next heartbeat.
        except StockadeError as error:
            self.errors[row.id] = error.message
            raise
        self.errors.pop(row.id, None)

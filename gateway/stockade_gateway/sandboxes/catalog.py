"""Looks sandboxes up. This is where ownership is checked."""

from collections.abc import Sequence

from sqlalchemy import asc, bindparam, desc, select, tuple_

from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.principal import Principal
from stockade_gateway.sandboxes.requests import Filter
from stockade_gateway.sandboxes.tables import SandboxRow
from stockade_services.errors import InvalidArgument, NotFound

_ENDINGS = {
    "client_kill": "was deleted",
    "ttl_expired": "reached its deadline and was destroyed",
    "idle": "was idle for too long and was destroyed",
    "crashed": "crashed",
    "create_failed": "failed to start",
}
_BY_ID = select(SandboxRow).where(SandboxRow.id == bindparam("wanted"))


def gone(row: SandboxRow) -> NotFound:
    ending = _ENDINGS.get(row.end_reason or "", f"has ended ({row.end_reason})")
    return NotFound(f"The sandbox {row.id} {ending}. Create a new one.", code="sandbox_not_found")


def may_see(principal: Principal, org_id: str, sandbox_id: str) -> bool:
    only = principal.break_glass and principal.break_glass.sandbox_id
    return org_id == principal.org_id and only in (None, sandbox_id)


class Catalog:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def row(self, sandbox_id: str) -> SandboxRow | None:
        """Whoever owns it. For the gateway's own work only."""
        return await self._gateway.look_up(lambda session: session.scalar(_BY_ID, {"wanted": sandbox_id}))

    async def get(self, principal: Principal, sandbox_id: str, *, ended: bool = False) -> SandboxRow:
        """One that has ended is found only when `ended` allows it."""
        row = None if "\0" in sandbox_id else await self.row(sandbox_id)
        if row is None or not may_see(principal, row.org_id, row.id):
            raise NotFound("There is no such sandbox. `stockade ls` shows yours.", code="sandbox_not_found")
        if row.ended and not ended:
            raise gone(row)
        return row

    async def find(self, principal: Principal, wanted: Filter) -> Sequence[SandboxRow]:
        order = (SandboxRow.created_at, SandboxRow.id)
        equal = {
            "id": principal.break_glass and principal.break_glass.sandbox_id,
            "template": wanted.template,
            "from_snapshot": wanted.from_snapshot,
            "parent_id": wanted.parent_id,
            "purpose": wanted.purpose,
        }
        query = (
            select(SandboxRow)
            .where(SandboxRow.org_id == principal.org_id, SandboxRow.status.in_(wanted.statuses))
            .filter_by(**{name: value for name, value in equal.items() if value})
            .order_by(*map(desc if wanted.newest_first else asc, order))
        )
        if wanted.created_since:
            query = query.where(SandboxRow.created_at >= wanted.created_since)
        if wanted.after:
            last = await self.row(wanted.after)
            if last is None or last.org_id != principal.org_id:
                raise InvalidArgument("This cursor is not from one of your lists. Start again without it.")
            place, seen = tuple_(*order), (last.created_at, last.id)
            query = query.where(place < seen if wanted.newest_first else place > seen)
        async with self._gateway.read() as session:
            if not wanted.metadata:
                return (await session.scalars(query.limit(wanted.limit))).all()
            # Matched here, as SQLite's JSON paths cannot name every label.
            found: list[SandboxRow] = []
            rows = await session.stream_scalars(query.execution_options(yield_per=500))
            async for row in rows:
                if wanted.metadata.items() <= row.labels.items():
                    found.append(row)
                    if len(found) == wanted.limit:
                        break
            await rows.close()
            return found

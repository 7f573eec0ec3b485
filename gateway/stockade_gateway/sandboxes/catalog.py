"""Looks sandboxes up. This is where ownership is checked."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from sqlalchemy import Text, asc, bindparam, cast, desc, func, select, tuple_
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.sandboxes.model import ALIVE, SandboxInfo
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
_IDS_PER_QUERY = 5000
_PLAIN = re.compile(r"[\w.:@-]{1,256}", re.ASCII)
_BY_ID = select(SandboxRow).where(SandboxRow.id == bindparam("wanted"))


def ending_of(row: SandboxInfo) -> str:
    ending = _ENDINGS.get(row.end_reason or "", f"has ended ({row.end_reason})")
    return f"The sandbox {row.id} {ending}."


def gone(row: SandboxInfo) -> NotFound:
    return NotFound(f"{ending_of(row)} Create a new one.", code="sandbox_not_found")


def _mentions(row: SandboxInfo, text: str) -> bool:
    return any(text.casefold() in word.casefold() for word in (row.id, *row.labels, *row.labels.values()))


def may_see(principal: Principal, org_id: str, sandbox_id: str) -> bool:
    only = principal.break_glass and principal.break_glass.sandbox_id
    return org_id == principal.org_id and only in (None, sandbox_id)


@dataclass
class Catalog:
    _store: Store

    async def row(self, sandbox_id: str) -> SandboxInfo | None:
        """Whoever owns it. For the gateway's own work only."""
        return await self._store.look_up(lambda session: session.scalar(_BY_ID, {"wanted": sandbox_id}))

    async def rows(self, ids: Sequence[str]) -> dict[str, SandboxInfo]:
        """As `row`, for many."""
        if len(ids) == 1:  # As after each start, while its caller waits.
            return {row.id: row} if (row := await self.row(ids[0])) else {}
        rows: dict[str, SandboxInfo] = {}
        for start in range(0, len(ids), _IDS_PER_QUERY):
            query = select(SandboxRow).where(SandboxRow.id.in_(ids[start : start + _IDS_PER_QUERY]))
            async with self._store.read() as session:
                rows |= {row.id: row for row in await session.scalars(query)}
        return rows

    async def alive(self, change: Change | None = None, **equal: str) -> Sequence[SandboxInfo]:
        """Whoever owns them, such as `alive(host_id=…)`. Pass any change that is open."""
        query = select(SandboxRow).where(SandboxRow.status.in_(ALIVE)).filter_by(**equal)
        async with nullcontext(change) if change else self._store.read() as session:
            return (await session.scalars(query)).all()

    async def owner_of(self, sandbox_id: str) -> str | None:
        return row.org_id if (row := await self.row(sandbox_id)) else None

    async def count_on(self, session: AsyncSession, host_id: str, but_org: str | None = None) -> int:
        others = (SandboxRow.host_id == host_id, SandboxRow.org_id != (but_org or ""))
        return await session.scalar(select(func.count()).where(SandboxRow.status.in_(ALIVE), *others)) or 0

    async def get(self, principal: Principal, sandbox_id: str, *, ended: bool = False) -> SandboxInfo:
        """One that has ended is found only when `ended` allows it."""
        row = None if "\0" in sandbox_id else await self.row(sandbox_id)
        if row is None or not may_see(principal, row.org_id, row.id):
            raise NotFound("There is no such sandbox. `stockade ls` shows yours.", code="sandbox_not_found")
        if row.ended and not ended:
            raise gone(row)
        return row

    async def find(self, principal: Principal, wanted: Filter) -> Sequence[SandboxInfo]:
        order = (SandboxRow.created_at, SandboxRow.id)
        equal = {
            "id": principal.break_glass and principal.break_glass.sandbox_id,
            "template": wanted.template,
            "from_snapshot": wanted.from_snapshot,
            "parent_id": wanted.parent_id,
            "purpose": wanted.purpose,
            "end_reason": wanted.end_reason,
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
        # Ended rows are many. These words are stored as they are written, so the database can pass over most.
        written = SandboxRow.id + cast(SandboxRow.labels, Text)
        for word in filter(_PLAIN.fullmatch, (wanted.text, *list(wanted.metadata.values())[:3])):
            query = query.where(written.icontains(word, autoescape=True))
        async with self._store.read() as session:
            if not (wanted.metadata or wanted.text):
                return (await session.scalars(query.limit(wanted.limit))).all()
            # Matched here, as SQLite's JSON paths cannot name every label.
            found: list[SandboxRow] = []
            rows = await session.stream_scalars(query.execution_options(yield_per=500))
            async for row in rows:
                if wanted.metadata.items() <= row.labels.items() and _mentions(row, wanted.text):
                    found.append(row)
                    if len(found) == wanted.limit:
                        break
            await rows.close()
            return found

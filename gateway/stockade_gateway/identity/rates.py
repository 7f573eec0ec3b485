"""How many requests an org may make, over all gateways.

Each request moves the org's `busy_until` on by its share of a second. One that would move it more than
`BURST_SECONDS` past now is refused.
"""

import asyncio
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from sqlalchemy import func, update

from stockade_gateway.core.principal import Principal, requester
from stockade_gateway.core.store import Store
from stockade_gateway.identity.tables import OrgRow
from stockade_services.errors import Exhausted

BURST_SECONDS = 10
DRAW_SECONDS = 0.1
"""A gateway draws this much of an org's allowance at a time, which spares the database most requests."""
_REMEMBER_SECONDS = 1.0
"""The longest that a key is refused from memory, and so how soon a raised limit or a revocation shows."""


@dataclass(frozen=True)
class _Spent:
    principal: Principal
    rate: float
    until: float


def _refusal(rate: float) -> Exhausted:
    message = f"This org is over its {rate:g} requests a second. Slow down."
    return Exhausted(message, code="rate_limited", retry_after=max(1, 1 / rate))


class Rates:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._drawn: Counter[str] = Counter()
        self._drawing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._busy_until: dict[str, float] = {}
        self._spent: dict[str, _Spent] = {}

    def refuse_if_spent(self, key: str, source_ip: str) -> None:
        """Refuses a key that has just been refused, without asking the database whose it is."""
        if (spent := self._spent.get(key)) and time.monotonic() < spent.until:
            if current := requester.get():
                current.principal = replace(spent.principal, source_ip=source_ip, request_id="")
            raise _refusal(spent.rate)
        self._spent.pop(key, None)

    async def spend(self, principal: Principal, key: str, rate: float) -> None:
        """`key` is what the request's key was looked up by: its digest or its id."""
        org_id = principal.org_id
        async with self._drawing[org_id]:
            self.refuse_if_spent(key, principal.source_ip)
            if not self._drawn[org_id]:
                count = max(1, int(rate * DRAW_SECONDS))
                if not await self._draw(org_id, count / rate):
                    until = time.monotonic() + min(count / rate, _REMEMBER_SECONDS)
                    self._spent[key] = _Spent(principal, rate, until)
                    raise _refusal(rate)
                self._drawn[org_id] = count
            self._drawn[org_id] -= 1

    async def _draw(self, org_id: str, seconds: float) -> bool:
        if not self._store.shared:
            moment = time.monotonic()
            until = max(self._busy_until.get(org_id, 0), moment) + seconds
            if allowed := until <= moment + BURST_SECONDS:
                self._busy_until[org_id] = until
            return allowed
        clock = func.date_part("epoch", func.clock_timestamp())
        moved = func.greatest(OrgRow.busy_until, clock) + seconds
        draw = (
            update(OrgRow).where(OrgRow.id == org_id, moved <= clock + BURST_SECONDS).values(busy_until=moved)
        )
        async with self._store.change() as change:
            return await change.scalar(draw.returning(OrgRow.id)) is not None

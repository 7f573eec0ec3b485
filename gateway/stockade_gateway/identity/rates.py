"""How many requests an org may make, over all gateways.

Each request moves the org's `busy_until` on by its share of a second. One that would move it more than
`BURST_SECONDS` past now is refused.
"""

import asyncio
import time
from collections import Counter, defaultdict

from sqlalchemy import func, update

from stockade_gateway.core.store import Store
from stockade_gateway.identity.tables import OrgRow
from stockade_services.errors import Exhausted

BURST_SECONDS = 10
DRAW_SECONDS = 0.1
"""A gateway draws this much of an org's allowance at a time, which spares the database most requests."""


class Rates:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._drawn: Counter[str] = Counter()
        self._drawing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._busy_until: dict[str, float] = {}

    async def spend(self, org_id: str, rate: float) -> None:
        async with self._drawing[org_id]:
            if not self._drawn[org_id]:
                count = max(1, int(rate * DRAW_SECONDS))
                if not await self._draw(org_id, count / rate):
                    message = f"This org is over its {rate:g} requests a second. Slow down."
                    raise Exhausted(message, code="rate_limited", retry_after=max(1, 1 / rate))
                self._drawn[org_id] = count
            self._drawn[org_id] -= 1

    async def _draw(self, org_id: str, seconds: float) -> bool:
        if not self._store.shared:
            moment = time.monotonic()
            until = max(self._busy_until.get(org_id, 0), moment) + seconds
            if allowed := until <= moment + BURST_SECONDS:
                self._busy_until[org_id] = until
            return allowed
        clock = func.date_part("epoch", func.now())
        moved = func.greatest(OrgRow.busy_until, clock) + seconds
        draw = (
            update(OrgRow).where(OrgRow.id == org_id, moved <= clock + BURST_SECONDS).values(busy_until=moved)
        )
        async with self._store.change() as change:
            return await change.scalar(draw.returning(OrgRow.id)) is not None

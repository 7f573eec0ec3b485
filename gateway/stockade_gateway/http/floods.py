"""Slows whoever goes on being refused, by holding each refusal back before it is sent."""

import asyncio
import time
from collections.abc import Mapping

from stockade_gateway.core.principal import Principal

PROMPT_REFUSALS: Mapping[int, int] = {401: 1000, 403: 1000, 429: 50}
"""By status, how many in a row are answered at once."""
FORGIVEN_PER_SECOND = 20
LONGEST_HOLD_SECONDS = 1.0
_SECONDS_PER_REFUSAL = 0.01
_MAX_SOURCES = 10_000


class Floods:
    """A source is an org or, without a key, an address, so opening more connections does not help it."""

    def __init__(self) -> None:
        self._forgiven_at: dict[tuple[str, int], float] = {}

    def hold_seconds(self, principal: Principal, status: int) -> float:
        """Counts one refusal."""
        if status not in PROMPT_REFUSALS:
            return 0
        source, moment = (principal.org_id or principal.source_ip, status), time.monotonic()
        owed = max(0, self._forgiven_at.pop(source, moment) - moment) * FORGIVEN_PER_SECOND + 1
        seconds = min((owed - PROMPT_REFUSALS[status]) * _SECONDS_PER_REFUSAL, LONGEST_HOLD_SECONDS)
        owed = min(owed, PROMPT_REFUSALS[status] + LONGEST_HOLD_SECONDS / _SECONDS_PER_REFUSAL)
        self._forgiven_at[source] = moment + owed / FORGIVEN_PER_SECOND
        if len(self._forgiven_at) > _MAX_SOURCES:
            del self._forgiven_at[next(iter(self._forgiven_at))]
        return max(0, seconds)

    async def slow(self, principal: Principal, status: int) -> None:
        if seconds := self.hold_seconds(principal, status):
            await asyncio.sleep(seconds)

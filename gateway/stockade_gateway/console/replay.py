"""A restore signs everyone out, as any session in the backup may have been ended since."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import delete

from stockade_gateway.console.tables import SessionRow
from stockade_gateway.core.replay import Handler, Replayer
from stockade_gateway.core.store import Store


@dataclass
class ConsoleReplay(Replayer):
    _store: Store

    def handlers(self) -> Mapping[str, Handler]:
        return {}

    async def begin(self) -> None:
        async with self._store.change() as change:
            await change.execute(delete(SessionRow))

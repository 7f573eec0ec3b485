"""How a package takes part in a restore: it redoes what the log records and the restored rows lack."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar

from stockade_gateway.core.principal import Principal

REASON = "restore_replay"

Logged = dict[str, Any]
"""An event as the log has it."""


@dataclass(frozen=True)
class Lost:
    """What the restore could not bring back, and what to do about it. The operator reads it."""

    sentence: str


Handler = Callable[[Principal, Logged], Awaitable[bool | Lost]]
"""Given the gateway as an actor in the event's org. It says whether it changed anything.

It sees completed events in the log's order, from an hour before the backup, so it may see one that the rows
already reflect. No host is connected and no job runs yet. A restore that is cut short replays all again.
"""


class Replayer:
    of_any_status: ClassVar[frozenset[str]] = frozenset()
    """Events that are replayed even if they are not `completed`."""

    def handlers(self) -> Mapping[str, Handler]:
        """By the name of the event."""
        raise NotImplementedError

    async def begin(self) -> None:
        """Before any log is replayed."""

    async def finish(self) -> list[Lost]:
        """After every log has been replayed."""
        return []


def occurred_at(event: Logged) -> datetime:
    return datetime.fromisoformat(event["occurred_at"])

"""The events about commands and transfers. They say who, when and how much, and never what."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

from stockade_hostd.guest.access import GuestAccess
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_protos.host.v1 import guest_pb2 as pb
from stockade_services import errors
from stockade_services.events import Status
from stockade_services.ids import new_id

_ACTION = "sandbox.exec"

Exit = pb.ProcessExit | pb.CodeFinished


class ExecRecord:
    """`sandbox.exec_started` is durable before a command runs, and one `sandbox.exec` says how it ended."""

    def __init__(self, access: GuestAccess, caller: Caller, kind: str) -> None:
        self.id = new_id("proc_")
        self._access = access
        self._caller = caller
        self._details: dict[str, object] = {"process_id": self.id, "kind": kind}
        self._began = time.monotonic()
        self._ending: asyncio.Future[Exit | str | None] = asyncio.get_running_loop().create_future()

    async def open(self) -> None:
        # An errand, so that the closing event follows the opening one even if this call is cancelled.
        opened = self._access.guest.errand(self._post("sandbox.exec_started", "started", "", None, {}))
        self._closing = self._access.guest.errand(self._close_after(opened))
        await asyncio.shield(opened)

    async def exited(self, exit_status: Exit) -> None:
        self._end(exit_status)
        await asyncio.shield(self._closing)

    def failed(self, reason: str) -> None:
        self._end(reason)

    def leave(self) -> None:
        """Nobody follows the command any more. Unless it has ended, its end is awaited aside."""
        self._end(None)

    def _end(self, ending: Exit | str | None) -> None:
        if not self._ending.done():
            self._ending.set_result(ending)

    async def _close_after(self, opened: Awaitable[None]) -> None:
        await opened
        ending = await self._ending
        if ending is None:
            try:
                ending = await self._access.guest.processes.wait(self.id)
            except errors.StockadeError as error:
                ending = error.code
        took = {"duration_ms": round((time.monotonic() - self._began) * 1000)}
        if isinstance(ending, str):
            await self._post("sandbox.exec", "failed", ending, None, took)
        else:
            reason = "timed_out" if ending.timed_out else "out_of_memory" if ending.out_of_memory else ""
            # A guest chooses this number, so it gets no more room than an exit code needs.
            await self._post("sandbox.exec", "completed", reason, ending.exit_code & 0xFF, took)

    async def _post(
        self, event: str, status: Status, reason: str, exit_code: int | None, details: Mapping[str, object]
    ) -> None:
        await self._access.post(
            self._caller,
            event,
            action=_ACTION,
            status=status,
            reason=reason,
            exit_code=exit_code,
            details={**self._details, **details},
        )


@dataclass
class Tally:
    bytes: int = 0


@asynccontextmanager
async def transfer_record(
    access: GuestAccess, caller: Caller, event: str, action: str
) -> AsyncIterator[Tally]:
    """Records a transfer when it ends, however it does, with the bytes that the host saw pass."""
    tally = Tally()
    status: Status = "failed"
    reason = "cancelled"
    try:
        yield tally
        status, reason = "completed", ""
    except errors.StockadeError as error:
        reason = error.code
        raise
    finally:
        details = {"bytes": tally.bytes}
        post = access.post(caller, event, action=action, status=status, reason=reason, details=details)
        await asyncio.shield(access.guest.errand(post))

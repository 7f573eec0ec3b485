"""What the servicer needs from the rest of hostd."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from stockade_hostd.guest.client import Guest
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_services.events import Status


class GuestAccess(Protocol):
    @property
    def guest(self) -> Guest: ...

    async def post(
        self,
        caller: Caller,
        event: str,
        *,
        action: str,
        status: Status,
        reason: str = "",
        exit_code: int | None = None,
        details: Mapping[str, object],
    ) -> None:
        """Makes an event about the sandbox durable on this host. It works after the access has ended too."""


class Use(Protocol):
    def __call__(
        self, caller: Caller, sandbox_id: str, /, *, passive: bool = False
    ) -> AbstractAsyncContextManager[GuestAccess]:
        """Checks that the caller owns the running sandbox. Unless `passive`, it is not idle meanwhile."""

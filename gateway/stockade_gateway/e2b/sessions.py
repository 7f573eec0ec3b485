"""Lets a request into a sandbox on the strength of its token."""

import base64
import binascii
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from fastapi import Request

from stockade_gateway.core.principal import Principal
from stockade_gateway.e2b.face import SandboxAbsent
from stockade_gateway.e2b.options import Kept
from stockade_gateway.e2b.tokens import Purpose, Tokens
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.identity.dependencies import source_ip
from stockade_gateway.sandboxes.access import Access
from stockade_gateway.sandboxes.model import SandboxInfo, Status
from stockade_protos.host.v1.guest_pb2 import GetUsageRequest
from stockade_services.errors import Conflict, InvalidArgument

if TYPE_CHECKING:
    from stockade_protos.host.v1.guest_pb2_grpc import GuestServiceAsyncStub

ASLEEP = (Status.PAUSED, Status.HIBERNATED)
HEADERS = {Purpose.ACCESS: "x-access-token", Purpose.TRAFFIC: "e2b-traffic-access-token"}


@dataclass(frozen=True)
class GuestSession:
    _access: Access
    principal: Principal
    sandbox_id: str
    user: str
    """The Unix user to act as. Empty for the template's."""

    @property
    def target(self) -> dict[str, Any]:
        """The first two fields of each call to GuestService."""
        return {"caller": self.principal.caller, "sandbox_id": self.sandbox_id}

    async def guest(self) -> "GuestServiceAsyncStub":
        return (await self._access.reach(self.principal, self.sandbox_id))[1].guest

    async def probe(self) -> None:
        """Fails unless the guest answers. It wakes nothing, even with auto-resume."""
        row = await self._access.settled(self.principal, self.sandbox_id)
        if row.status in ASLEEP:
            raise SandboxAbsent("it is paused")
        await (await self._access.host_of(row)).guest.GetUsage(GetUsageRequest(**self.target))


@dataclass
class GuestSessions:
    _tokens: Tokens
    _authenticator: Authenticator
    _access: Access

    async def enter(self, principal: Principal, sandbox_id: str, user: str = "") -> GuestSession:
        """At E2B a request wakes only a sandbox that asked for that."""
        row = await self._access.settled(principal, sandbox_id)
        if row.status in ASLEEP and not Kept.of(row).auto_resume:
            raise SandboxAbsent("it is paused, so connect to it first")
        return GuestSession(self._access, principal, sandbox_id, user)

    async def by_access_token(self, request: Request) -> GuestSession:
        return await self._by_token(request, Purpose.ACCESS)

    async def by_either_token(self, request: Request) -> GuestSession:
        """The interpreter's SDK sends only the traffic token when it manages contexts."""
        return await self._by_token(request, Purpose.ACCESS, Purpose.TRAFFIC)

    async def by_token_or_signature(
        self, request: Request, operation: Literal["read", "write"], path: str, user: str
    ) -> GuestSession:
        signature, expiry = (request.query_params.get(name) for name in ("signature", "signature_expiration"))
        if signature is None or HEADERS[Purpose.ACCESS] in request.headers:
            return await self.by_access_token(request)
        if expiry is not None and not (expiry.isascii() and expiry.isdigit() and len(expiry) < 20):
            raise InvalidArgument("signature_expiration is a time in whole seconds.")
        if ":" in user:  # The fields are joined by colons, so one here could be moved from the path.
            raise InvalidArgument("The username of a signed URL cannot hold a colon.")
        principal, sandbox_id = await self._tokens.signer(
            signature,
            lambda token: ":".join([path, operation, user, token, *([] if expiry is None else [expiry])]),
            source_ip(request),
        )
        if expiry is not None and int(expiry) < time.time():
            await self._authenticator.refuse(principal, "signature_expired", "signature is already expired")
        return await self.enter(principal, sandbox_id)

    async def _by_token(self, request: Request, *purposes: Purpose) -> GuestSession:
        sandbox_id, address = request.headers.get("e2b-sandbox-id", ""), source_ip(request)
        purpose = next((each for each in purposes if HEADERS[each] in request.headers), None)
        if purpose is None:
            advice = f"Send the sandbox's {HEADERS[purposes[0]]}."
            await self._authenticator.refuse(Principal(source_ip=address), "missing_token", advice)
        principal = await self._tokens.holder(sandbox_id, purpose, request.headers[HEADERS[purpose]], address)
        if principal is None:
            raise SandboxAbsent("it has ended, or this token is not for it")
        return await self.enter(principal, sandbox_id, _unix_user(request))


def require_awake(row: SandboxInfo) -> None:
    if row.status in ASLEEP:
        raise Conflict(f"The sandbox {row.id} is paused. Connect to it first.", code="sandbox_paused")


def _unix_user(request: Request) -> str:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    try:
        return base64.b64decode(credentials).decode().partition(":")[0] if scheme.lower() == "basic" else ""
    except (binascii.Error, ValueError):
        raise InvalidArgument("The Authorization header does not name a user.") from None

"""Lets a request into a sandbox on the strength of its token."""

import base64
import binascii
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request

from stockade_gateway.core.principal import Principal
from stockade_gateway.e2b.face import SandboxAbsent
from stockade_gateway.e2b.options import Kept
from stockade_gateway.e2b.tokens import Purpose, Tokens
from stockade_gateway.gateway import Gateway
from stockade_gateway.hosts.registry import Host
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.identity.dependencies import GatewayDep, source_ip
from stockade_gateway.sandboxes.access import Access
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.model import Status
from stockade_services.errors import InvalidArgument

ASLEEP = (Status.PAUSED, Status.HIBERNATED)
HEADERS = {Purpose.ACCESS: "x-access-token", Purpose.TRAFFIC: "e2b-traffic-access-token"}


@dataclass(frozen=True)
class Visit:
    gateway: Gateway
    principal: Principal
    sandbox_id: str
    user: str = ""
    """The Unix user to act as. Empty for the template's."""

    @property
    def target(self) -> dict[str, Any]:
        """The first two fields of each call to GuestService."""
        return {"caller": self.principal.caller, "sandbox_id": self.sandbox_id}

    async def host(self) -> Host:
        return (await self.gateway.use(Access).reach(self.principal, self.sandbox_id))[1]


async def enter(gateway: Gateway, principal: Principal, sandbox_id: str, user: str = "") -> Visit:
    """At E2B a request wakes only a sandbox that asked for that."""
    row = await gateway.use(Catalog).get(principal, sandbox_id)
    if row.status in ASLEEP and not Kept.of(row).auto_resume:
        raise SandboxAbsent("it is paused, so connect to it first")
    return Visit(gateway, principal, sandbox_id, user)


async def visit_by_token(gateway: Gateway, request: Request, *purposes: Purpose) -> Visit:
    sandbox_id = request.headers.get("e2b-sandbox-id", "")
    purpose = next((each for each in purposes if HEADERS[each] in request.headers), None)
    if purpose is None:
        await gateway.use(Authenticator).refuse(
            Principal(source_ip=source_ip(request)),
            "missing_token",
            f"Send the sandbox's {HEADERS[purposes[0]]}.",
        )
    token = request.headers[HEADERS[purpose]]
    principal = await gateway.use(Tokens).holder(sandbox_id, purpose, token, source_ip(request))
    if principal is None:
        raise SandboxAbsent("it has ended, or this token is not for it")
    return await enter(gateway, principal, sandbox_id, _unix_user(request))


def _unix_user(request: Request) -> str:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    try:
        return base64.b64decode(credentials).decode().partition(":")[0] if scheme.lower() == "basic" else ""
    except (binascii.Error, ValueError):
        raise InvalidArgument("The Authorization header does not name a user.") from None


async def _with_access(gateway: GatewayDep, request: Request) -> Visit:
    return await visit_by_token(gateway, request, Purpose.ACCESS)


async def _with_either(gateway: GatewayDep, request: Request) -> Visit:
    return await visit_by_token(gateway, request, Purpose.ACCESS, Purpose.TRAFFIC)


Visitor = Annotated[Visit, Depends(_with_access)]
TrafficVisitor = Annotated[Visit, Depends(_with_either)]
"""The interpreter's SDK sends only the traffic token when it manages contexts."""

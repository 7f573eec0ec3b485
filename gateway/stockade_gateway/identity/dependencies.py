"""Annotations that give a route a principal whose rights have been checked."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends
from fastapi.openapi.models import HTTPBearer
from fastapi.security.base import SecurityBase
from starlette.requests import HTTPConnection

from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.identity.authentication import Authenticator


def _authenticator(connection: HTTPConnection) -> Authenticator:
    authenticator: Authenticator = connection.app.state.authenticator
    return authenticator


def source_ip(connection: HTTPConnection) -> str:
    return connection.client.host if connection.client else ""


def offered_key(connection: HTTPConnection) -> str | None:
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    return token if scheme.lower() == "bearer" else connection.headers.get("x-api-key")


class _ApiKey(SecurityBase):
    """FastAPI's own bearer scheme does not work on WebSocket routes."""

    model = HTTPBearer(description="An org's or an operator's API key.")
    scheme_name = "apiKey"

    async def __call__(self, connection: HTTPConnection) -> Principal:
        path = connection.scope["path"]
        return await _authenticator(connection).authenticate(
            offered_key(connection),
            source_ip(connection),
            break_glass=path == "/v1/me" or path.startswith("/v1/sandboxes"),
        )


any_key = _ApiKey()
AnyKey = Annotated[Principal, Depends(any_key)]


def _holding(scope: Scope | None) -> Callable[..., Awaitable[Principal]]:
    async def check(connection: HTTPConnection, principal: AnyKey) -> Principal:
        return await _authenticator(connection).authorize(principal, scope)

    return check


async def _any_scope(connection: HTTPConnection, principal: AnyKey) -> Principal:
    return await _authenticator(connection).authorize(
        principal, min(principal.scopes, default=Scope.SANDBOXES)
    )


async def _sandboxes_or_operator(connection: HTTPConnection, principal: AnyKey) -> Principal:
    return await _authenticator(connection).authorize(
        principal, None if principal.is_operator else Scope.SANDBOXES
    )


async def _admin_or_operator(connection: HTTPConnection, principal: AnyKey) -> Principal:
    return await _authenticator(connection).authorize(
        principal, None if principal.is_operator else Scope.ADMIN
    )


AdminOrOperator = Annotated[Principal, Depends(_admin_or_operator)]
SandboxUserOrOperator = Annotated[Principal, Depends(_sandboxes_or_operator)]
OrgMember = Annotated[Principal, Depends(_any_scope)]
SandboxUser = Annotated[Principal, Depends(_holding(Scope.SANDBOXES))]
Auditor = Annotated[Principal, Depends(_holding(Scope.AUDIT))]
OrgAdmin = Annotated[Principal, Depends(_holding(Scope.ADMIN))]
Operator = Annotated[Principal, Depends(_holding(None))]

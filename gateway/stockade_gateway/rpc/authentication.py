"""Who a gRPC call comes from: the key in its `authorization` metadata."""

from dataclasses import dataclass
from urllib.parse import unquote

from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.http.requests import RequestLog
from stockade_gateway.identity.authentication import Authenticator
from stockade_services import logs
from stockade_services.serving import Context


def source_ip(context: Context) -> str:
    return unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")


@dataclass
class Callers:
    _authenticator: Authenticator
    _requests: RequestLog

    async def identify(self, context: Context) -> Principal:
        # As on HTTP, a caller does not choose the id that ties audit events together.
        logs.begin_request()
        metadata = {key: str(value) for key, value in tuple(context.invocation_metadata() or ())}
        scheme, _, token = metadata.get("authorization", "").partition(" ")
        key = token if scheme.lower() == "bearer" else None
        principal = await self._authenticator.authenticate(key, source_ip(context))
        self._requests.add(principal, 0, {"method": "GRPC"})  # Or a key that only reads would look unused.
        return principal

    async def member(self, context: Context) -> Principal:
        """Any key of an org."""
        principal = await self.identify(context)
        return await self._authenticator.authorize(principal, min(principal.scopes, default=Scope.SANDBOXES))

    async def builder(self, context: Context) -> Principal:
        """An operator, who builds the official templates, or a key with the scope `sandboxes`."""
        principal = await self.identify(context)
        scope = None if principal.is_operator else Scope.SANDBOXES
        return await self._authenticator.authorize(principal, scope)

    async def require(self, context: Context, scope: Scope | None) -> Principal:
        """Demand a scope or, with none, an operator."""
        return await self._authenticator.authorize(await self.identify(context), scope)

"""Who is looking at a page. Each page asks for the right that the same data needs in the API."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from stockade_gateway.console.rendering import ROOT, PageRoute, signed_in
from stockade_gateway.console.sessions import ConsoleSessions
from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.identity.authentication import Authenticator


@dataclass
class Viewers:
    _sessions: ConsoleSessions
    _authenticator: Authenticator

    async def anyone(self, request: Request) -> Principal:
        return await signed_in(self._sessions)(request)

    async def sandbox_user(self, request: Request) -> Principal:
        return await self._authenticator.authorize(await self.anyone(request), Scope.SANDBOXES)

    async def operator(self, request: Request) -> Principal:
        return await self._authenticator.authorize(await self.anyone(request), None)

    async def auditor(self, request: Request, also: Scope | None = None) -> Principal:
        """An operator, who reads the platform's log, or one of an org's with the scope `audit` or `also`."""
        viewer = await self.anyone(request)
        if viewer.is_operator or also in viewer.scopes:
            return viewer
        return await self._authenticator.authorize(viewer, Scope.AUDIT)


def router_of(pages: Mapping[str, Callable[..., Awaitable[Response]]]) -> APIRouter:
    router = APIRouter(prefix=ROOT, route_class=PageRoute, include_in_schema=False)
    for path, handler in pages.items():
        router.add_api_route(path, handler, name=f"console_{handler.__name__}")
    return router

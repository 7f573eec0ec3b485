"""Refuses an org that is over its rate before its request is routed or its body read."""

from dataclasses import dataclass

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from stockade_gateway.identity.api_keys import digest_of
from stockade_gateway.identity.dependencies import offered_key, source_ip
from stockade_gateway.identity.rates import Rates


@dataclass
class EarlyRefusal:
    _rates: Rates
    _app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The other faces word a refusal in their own way, and give it when they check the key.
        if scope["path"].startswith("/v1/"):
            connection = HTTPConnection(scope)
            if digest := digest_of(offered_key(connection) or ""):
                self._rates.refuse_if_spent(digest, source_ip(connection))
        await self._app(scope, receive, send)

"""URLs that open one port of one sandbox until they expire, or until the key that signed them is revoked."""

import base64
import hmac
import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, Field

from stockade_gateway.core.bodies import Body
from stockade_gateway.core.cutoff import lasts_while
from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.identity.api_keys import ApiKeys
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.ingress.events import UrlSigned
from stockade_gateway.ingress.ports import Settings, check_port
from stockade_gateway.keys.keyring import Keyring
from stockade_gateway.sandboxes.entry import Entry
from stockade_services.errors import InvalidArgument, NotFound, PermissionDenied, Unauthenticated
from stockade_services.tls import is_loopback

PATH_PREFIX = "/ingress/"
TOKEN_NAME = "stockade_token"
"""Of the query parameter, and of the cookie that then stands in for it."""
MAX_SECONDS = 7 * 86_400
_VERSION = "1"
_KEY_OWNER = "ingress-urls"
_KEEP_KEY_SECONDS = 60


class UrlRequest(Body):
    expires_in_seconds: int = Field(3600, ge=1, le=MAX_SECONDS)
    style: Literal["host", "path"] | None = Field(
        None, description="`host` needs wildcard DNS, and is the default where that is set up."
    )


class SignedUrl(BaseModel):
    url: str
    expires_at: datetime


@dataclass
class SignedUrls:
    _store: Store
    _entry: Entry
    _keyring: Keyring
    _api_keys: ApiKeys
    _authenticator: Authenticator
    _orgs: Orgs
    _settings: Settings
    _keys: dict[str, tuple[bytes, float]] = field(default_factory=dict)

    async def sign(
        self, principal: Principal, sandbox_id: str, port: int, request: UrlRequest, base: str
    ) -> SignedUrl:
        """`base` is the gateway's URL as the caller knows it."""
        check_port(port)
        row = await self._entry.admit(principal, sandbox_id)
        if principal.break_glass:
            raise PermissionDenied("A break-glass key signs no URLs.", code="break_glass_only")
        expires_at = now().replace(microsecond=0) + timedelta(seconds=request.expires_in_seconds + 1)
        claims = f"{_VERSION}.{row.id}.{port}.{int(expires_at.timestamp())}.{principal.actor_id}"
        token = f"{claims}.{_signature(await self._keyring.create(row.org_id, _KEY_OWNER), claims)}"
        url = self._url(base, request.style, f"{port}-{row.id}", token)
        await self._store.record(principal, UrlSigned(row.id, port=port, expires_at=expires_at))
        return SignedUrl(url=url, expires_at=expires_at)

    async def verify(self, token: str, source_ip: str) -> tuple[Principal, str, int]:
        """Who signed it, and the sandbox and port that it opens."""
        refusal = Unauthenticated("This URL is not valid. Ask for a new one.", code="invalid_url")
        claims, _, signature = token.rpartition(".")
        parts = claims.split(".")
        if len(parts) != 5 or parts[0] != _VERSION or not (token.isascii() and token.isprintable()):
            raise refusal
        signer = await self._api_keys.get(parts[4])
        org = await self._orgs.get(signer.org_id, terminated=True) if signer and signer.org_id else None
        key = await self._key(org.id) if org else None
        if not (signer and org and key and hmac.compare_digest(signature, _signature(key, claims))):
            raise refusal
        if expired := await _expired([expiry := int(parts[3])]):
            raise expired[expiry]
        lasts_while(_expired, expiry)
        principal = await self._authenticator.signer(signer.id, source_ip)
        if principal is None:
            raise Unauthenticated("The key that signed this URL is no longer valid.", code="url_revoked")
        return replace(principal, scopes=frozenset({Scope.SANDBOXES})), parts[1], int(parts[2])

    def _url(self, base: str, style: str | None, label: str, token: str) -> str:
        parts, domain = urlsplit(base), self._settings.domain
        if (style or ("host" if domain else "path")) == "path":
            return f"{parts.scheme}://{parts.netloc}{PATH_PREFIX}{token}/"
        if not domain and not is_loopback(parts.hostname or ""):
            raise InvalidArgument(
                "This install has no wildcard domain. Ask for the style 'path', "
                "or have an operator set domain under [gateway.ingress]."
            )
        port = f":{parts.port}" if parts.port else ""
        return f"{parts.scheme}://{label}.{domain or 'localhost'}{port}/?{TOKEN_NAME}={token}"

    async def _key(self, org_id: str) -> bytes | None:
        """Kept for a while, since opening it may be a call to KMS and a page makes many requests."""
        self._keys = {org: kept for org, kept in self._keys.items() if kept[1] > time.monotonic()}
        if org_id not in self._keys:
            try:
                key = await self._keyring.open(org_id, _KEY_OWNER)
            except NotFound:
                return None
            self._keys[org_id] = (key, time.monotonic() + _KEEP_KEY_SECONDS)
        return self._keys[org_id][0]


async def _expired(expiries: Collection[int]) -> dict[int, Unauthenticated]:
    message = "This URL has expired. Ask for a new one."
    return {at: Unauthenticated(message, code="url_expired") for at in expiries if at <= time.time()}


def _signature(key: bytes, claims: str) -> str:
    return base64.urlsafe_b64encode(hmac.digest(key, claims.encode(), "sha256")[:24]).decode()

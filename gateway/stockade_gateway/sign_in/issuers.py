"""Speaks to OpenID issuers within bounds, and checks their tokens. An org's issuer obeys the fixed rules."""

import asyncio
import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import httpx
from joserfc import jws, jwt
from joserfc.errors import ClaimError, ExpiredTokenError, InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet

from stockade_services.destinations import Destinations, DestinationSettings
from stockade_services.errors import InvalidArgument, StockadeError, Unauthenticated, Unavailable
from stockade_services.home import Home

Json = dict[str, Any]

MAX_ANSWER_BYTES = 256 << 10
MAX_TOKEN = 32 << 10
MAX_KEYS = 100
ANSWER_SECONDS = 10.0
KEEP_SECONDS = 600
RETRY_SECONDS = 10.0
"""Strangers can make the gateway ask an issuer for its documents no more often than this."""
CLOCK_SKEW_SECONDS = 30
ALGORITHMS = (
    "RS256",
    "RS384",
    "RS512",
    "PS256",
    "PS384",
    "PS512",
    "ES256",
    "ES384",
    "ES512",
    "EdDSA",
    "Ed25519",
)
_MAX_ISSUERS = 1000
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_MALFORMED = (JoseError, ValueError, TypeError, KeyError, AttributeError, RecursionError)


class BadToken(Unauthenticated):
    default_code = "invalid_token"


class _UnknownKey(BadToken):
    pass


def unusable(what: str) -> Unavailable:
    return Unavailable(f"The identity provider {what}.", code="provider_unavailable")


def key_set(document: Mapping[str, Any]) -> KeySet | None:
    """Its public keys, if it has any that can be read."""
    with suppress(*_MALFORMED):
        public = [key for key in document["keys"][:MAX_KEYS] if key["kty"] != "oct" and "d" not in key]
        return KeySet.import_key_set({"keys": public})
    return None


def verify(token: str, keys: KeySet, issuer: str, audience: str, **expected: str) -> Json:
    """The claims of a signed token that is in date, and has these values."""
    if len(token) > MAX_TOKEN:
        raise BadToken(f"A token can have {MAX_TOKEN:,} characters.")
    wanted: dict[str, jwt.ClaimsOption] = {name: {"essential": True} for name in ("sub", "exp")}
    for name, value in {"iss": issuer, "aud": audience, **expected}.items():
        wanted[name] = {"essential": True, "value": value}
    try:
        registry = jws.JWSRegistry(algorithms=ALGORITHMS, strict_check_header=False)
        claims = jwt.decode(token, keys, registry=registry).claims
        jwt.JWTClaimsRegistry(None, CLOCK_SKEW_SECONDS, **wanted).validate(claims)
    except InvalidKeyIdError:
        raise _UnknownKey("The token is not signed by a key of its issuer.") from None
    except ExpiredTokenError:
        raise BadToken("The token has expired. Check the clocks.", code="token_expired") from None
    except ClaimError as error:
        first = str(error.claim).partition(",")[0]
        raise BadToken(f"The token's `{first}` is missing or wrong.", code=f"wrong_{first}") from None
    except _MALFORMED:
        raise BadToken("The token is not a JWT with a valid signature of its issuer.") from None
    return claims


@dataclass(frozen=True)
class Published:
    metadata: Json
    keys: KeySet


@dataclass
class Issuer:
    url: str
    _destinations: Destinations
    _is_trusted: bool
    """The install's settings name it, so it may be anywhere."""
    _known: Published | StockadeError | None = None
    _asked_at: float = 0
    _asking: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def published(self, max_age: float = KEEP_SECONDS) -> Published:
        async with self._asking:
            longest = max_age if isinstance(self._known, Published) else min(max_age, RETRY_SECONDS)
            if self._known is None or time.monotonic() - self._asked_at >= longest:
                try:
                    self._known = await self._discover()
                except StockadeError as error:
                    self._known = error
                self._asked_at = time.monotonic()
            if isinstance(self._known, StockadeError):
                raise self._known.with_traceback(None)
            return self._known

    async def endpoint(self, name: str) -> str:
        return self._checked((await self.published()).metadata.get(name), name)

    async def verify(self, token: str, audience: str, **expected: str) -> Json:
        try:
            return verify(token, (await self.published()).keys, self.url, audience, **expected)
        except _UnknownKey:  # It may have a new one.
            return verify(token, (await self.published(RETRY_SECONDS)).keys, self.url, audience, **expected)

    async def ask(self, url: str, form: Mapping[str, str] | None = None, **options: Any) -> tuple[int, Json]:
        """Redirects are not followed, and nothing is decompressed."""
        headers = {"Accept": "application/json", "Accept-Encoding": "identity", **options.pop("headers", {})}
        body = bytearray()
        try:
            async with (
                asyncio.timeout(ANSWER_SECONDS),
                self._client() as client,
                client.stream(
                    "POST" if form else "GET", url, data=form, headers=headers, **options
                ) as response,
            ):
                async for chunk in response.aiter_raw():
                    body += chunk
                    if len(body) > MAX_ANSWER_BYTES:
                        raise unusable(f"answered {url} with more than {MAX_ANSWER_BYTES >> 10} KiB")
        except (TimeoutError, httpx.TimeoutException):
            raise unusable(f"did not answer {url} in {ANSWER_SECONDS:g} seconds") from None
        except (httpx.HTTPError, UnicodeError) as error:
            raise unusable(f"cannot be reached at {url} ({str(error)[:200] or 'no answer'})") from None
        with suppress(ValueError, RecursionError):
            if isinstance(document := json.loads(body), dict):
                return response.status_code, document
        return response.status_code, {}

    async def read(self, url: str, **options: Any) -> Json:
        status, document = await self.ask(url, **options)
        if status != 200 or not document:
            raise unusable(f"answered {url} with the status {status}, and not with its JSON document")
        return document

    def _client(self) -> httpx.AsyncClient:
        if self._is_trusted:
            return httpx.AsyncClient(verify=self._destinations.tls, trust_env=False, timeout=ANSWER_SECONDS)
        return self._destinations.client()

    def _checked(self, url: object, name: str) -> str:
        with suppress(httpx.InvalidURL, UnicodeError):
            parsed = httpx.URL(url if isinstance(url, str) and len(url) <= 2048 else "")
            is_local = self._is_trusted and parsed.scheme == "http" and parsed.host in _LOOPBACK
            is_plain = parsed.host and not parsed.userinfo and 0 <= (parsed.port or 0) < 65536
            if is_plain and (parsed.scheme == "https" or is_local):
                return str(parsed)
        raise InvalidArgument(f"The provider's {name} must be an https URL.", code="invalid_provider")

    async def _discover(self) -> Published:
        base = self._checked(self.url, "issuer").rstrip("/")
        metadata = await self.read(f"{base}/.well-known/openid-configuration")
        if (named := metadata.get("issuer")) != self.url:
            raise InvalidArgument(
                f"The provider calls itself {str(named)[:200]!r}. The issuer must be exactly that.",
                code="invalid_provider",
            )
        keys = key_set(await self.read(self._checked(metadata.get("jwks_uri"), "jwks_uri")))
        if keys is None:
            raise unusable("publishes no public key that can be read")
        return Published(metadata, keys)


@dataclass
class Issuers:
    _home: Home
    _known: dict[tuple[str, str], Issuer] = field(default_factory=dict)

    def of(self, org_id: str, url: str) -> Issuer:
        """Each org has its own, so that none can make another wait. An empty `org_id` is the operators'."""
        issuer = self._known.pop((org_id, url), None) or Issuer(url, self._destinations, not org_id)
        self._known[org_id, url] = issuer
        if len(self._known) > _MAX_ISSUERS:
            del self._known[next(iter(self._known))]
        return issuer

    @cached_property
    def _destinations(self) -> Destinations:
        return Destinations(DestinationSettings.load(self._home))

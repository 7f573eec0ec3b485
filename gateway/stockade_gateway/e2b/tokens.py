"""The tokens that E2B's SDKs send in place of an API key.

A token is an HMAC, under a key of the org's, of its purpose, one resource, and the API key that
asked for it. It acts as that API key, so it is recorded as that key and ends when that key does.
"""

import base64
import hashlib
import hmac
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import StrEnum

from sqlalchemy import delete, select
from sqlalchemy.exc import IntegrityError

from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.e2b.tables import GrantRow, UploadRow
from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.keys.keyring import Keyring
from stockade_gateway.sandboxes.model import ALIVE
from stockade_gateway.sandboxes.tables import SandboxRow
from stockade_gateway.volumes.tables import VolumeRow
from stockade_services.errors import Exhausted, StockadeError, Unauthenticated

_KEY_OWNER = "e2b-tokens"
_KEY_CACHE_SECONDS = 300
_WRONG_SIGNATURES_A_SECOND = 10


class Purpose(StrEnum):
    ACCESS = "access"
    """Commands, files and code."""
    TRAFFIC = "traffic"
    """The sandbox's ports, and its list of code contexts."""
    HOST_NAME = "host-name"
    """The sandbox's ports, as a label in their host names."""
    VOLUME = "volume"
    UPLOAD = "upload"


class Tokens:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._secrets: dict[str, tuple[float, bytes]] = {}
        self._wrong_signatures: dict[str, int] = {}
        self._second = 0

    async def grant(self, principal: Principal, resource_id: str) -> Callable[[Purpose], str]:
        """The caller has checked that the resource is the principal's."""
        grant = GrantRow(resource_id=resource_id, key_id=principal.actor_id, org_id=principal.org_id)
        secret = await self._secret(principal.org_id)
        with suppress(IntegrityError):  # Another gateway wrote the same row meanwhile.
            async with self._gateway.write() as session:
                await session.merge(grant)
        return lambda purpose: _token(secret, purpose, grant)

    async def holder(
        self, resource_id: str, purpose: Purpose, token: str, source_ip: str
    ) -> Principal | None:
        """None for a wrong token and for an unknown resource alike."""
        async with self._gateway.read() as session:
            grants = (await session.scalars(select(GrantRow).filter_by(resource_id=resource_id))).all()
        for grant in grants:
            if hmac.compare_digest(
                _token(await self._secret(grant.org_id), purpose, grant).encode(), token.encode()
            ):
                return await self._principal(grant, source_ip)
        org = await self._gateway.use(Orgs).get(grants[0].org_id) if grants else None
        stranger = Principal(source_ip=source_ip)
        with suppress(Unauthenticated):
            await self._gateway.use(Authenticator).refuse(
                stranger.in_org(org.id, org.slug) if org else stranger, "invalid_token", "The token is wrong."
            )
        return None

    async def signer(
        self, signature: str, signed: Callable[[str], str], source_ip: str
    ) -> tuple[Principal, str]:
        """Who signed a URL, and for which sandbox. The URL does not say, so each living grant is tried."""
        self._hold_back(source_ip)
        for grant in await self._living_grants():
            with suppress(StockadeError):  # One org's disabled key must not stop the others' URLs.
                token = _token(await self._secret(grant.org_id), Purpose.ACCESS, grant)
                digest = base64.b64encode(hashlib.sha256(signed(token).encode()).digest()).rstrip(b"=")
                if hmac.compare_digest(b"v1_" + digest, signature.encode()):
                    break
        else:
            self._wrong_signatures[source_ip] = self._wrong_signatures.get(source_ip, 0) + 1
            await self._gateway.use(Authenticator).refuse(
                Principal(source_ip=source_ip), "invalid_signature", "invalid signature"
            )
        return await self._principal(grant, source_ip), grant.resource_id

    async def sweep(self) -> None:
        """Forgets the grants of whatever has gone."""
        self._secrets = {org: held for org, held in self._secrets.items() if held[0] > time.monotonic()}
        living = select(SandboxRow.id).where(SandboxRow.status.in_(ALIVE))
        gone = (
            GrantRow.resource_id.not_in(ids) for ids in (living, select(VolumeRow.id), select(UploadRow.id))
        )
        async with self._gateway.write() as session:
            await session.execute(delete(GrantRow).where(*gone))

    async def _living_grants(self) -> Sequence[GrantRow]:
        query = select(GrantRow).join(SandboxRow, SandboxRow.id == GrantRow.resource_id)
        async with self._gateway.read() as session:
            return (await session.scalars(query.where(SandboxRow.status.in_(ALIVE)))).all()

    def _hold_back(self, source_ip: str) -> None:
        if self._second != (second := int(time.monotonic())):
            self._second, self._wrong_signatures = second, {}
        if self._wrong_signatures.get(source_ip, 0) >= _WRONG_SIGNATURES_A_SECOND:
            raise Exhausted(
                "Too many wrong signatures came from this address.", code="rate_limited", retry_after=1
            )

    async def _principal(self, grant: GrantRow, source_ip: str) -> Principal:
        authenticator = self._gateway.use(Authenticator)
        principal = await authenticator.authenticate_key_id(grant.key_id, source_ip)
        return await authenticator.authorize(principal, Scope.SANDBOXES)

    async def _secret(self, org_id: str) -> bytes:
        if org_id not in self._secrets:
            secret = await self._gateway.use(Keyring).create(org_id, _KEY_OWNER)
            self._secrets[org_id] = time.monotonic() + _KEY_CACHE_SECONDS, secret
        return self._secrets[org_id][1]


def _token(secret: bytes, purpose: Purpose, grant: GrantRow) -> str:
    """Lowercase letters and digits, so that it fits a host name."""
    return hmac.digest(secret, f"{purpose} {grant.resource_id} {grant.key_id}".encode(), "sha256")[:20].hex()

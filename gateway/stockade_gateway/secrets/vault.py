"""Setting, listing and deleting secrets. No call returns a value."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from ipaddress import IPv4Network

from pydantic import Field, SecretStr
from sqlalchemy import delete, func, select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.core.bodies import Body, View
from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.deletions import artifacts
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.grants.administration import Delivery
from stockade_gateway.grants.rows import give_to_maker, take
from stockade_gateway.keys.keyring import Keyring
from stockade_gateway.secrets.events import SecretDeleted, SecretSaved
from stockade_gateway.secrets.model import SecretInfo
from stockade_gateway.secrets.tables import AuthorityRow, SecretRow
from stockade_services.egress_rules import BadEntry, Entry
from stockade_services.errors import Exhausted, InvalidArgument, NotFound
from stockade_services.ids import new_id
from stockade_services.keys import seal

MAX_SECRETS = 1000
MAX_VALUE_LENGTH = 8192
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")
_HEADER = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
_FRAMING_HEADERS = {"host", "content-length", "transfer-encoding", "connection", "upgrade", "te", "expect"}


class NewSecret(Body):
    host: str = Field(max_length=2048, description="One name, with a port if that is not 443.")
    header: str = Field("Authorization", max_length=64)
    value: SecretStr = Field(description="The header's whole value, such as 'Bearer abc'.")


class Secret(View):
    id: str
    name: str
    host: str
    port: int
    header: str
    created_at: datetime
    disabled: bool = Field(description="A restore lost its value. It is not used until it is set again.")


@dataclass
class Vault:
    _store: Store
    _keyring: Keyring
    _deletions: Deletions
    _delivery: Delivery

    async def all(self, principal: Principal) -> list[Secret]:
        query = select(SecretRow).where(SecretRow.org_id == principal.org_id).order_by(SecretRow.name)
        async with self._store.read() as session:
            return [Secret.model_validate(row) for row in await session.scalars(query)]

    async def save(self, principal: Principal, name: str, request: NewSecret) -> Secret:
        """Each value has a row and a key of its own, so replacing one destroys the old one's key."""
        row, value = draft_secret(principal, name, request)
        row.sealed = seal(await self._keyring.create(row.org_id, row.id), value, *row.context)
        count = select(func.count()).where(SecretRow.org_id == row.org_id)
        async with self._store.change(principal, lock=egress_lock(row.org_id)) as change:
            for earlier in (replaced := await find_secrets(change, row.org_id, [name])):
                await self.destroy(change, earlier)
            if full := (await change.scalar(count) or 0) >= MAX_SECRETS:
                await self._keyring.destroy(change, row.org_id, row.id)
            else:
                row.created_at = now()
                change.add(row)
                change.record(SecretSaved(row.id, name=name, host=row.host, port=row.port, header=row.header))
                if not replaced:
                    await give_to_maker(change, f"secret:{name}")
                self._delivery.queue(change)
        if full:
            raise Exhausted(f"An org can have {MAX_SECRETS} secrets. Delete one first.")
        await self._delivery.deliver(principal, "secret_changed")
        return Secret.model_validate(row)

    async def delete(self, principal: Principal, name: str) -> str:
        """Running sandboxes stop using it. Returns the id of the deletion's receipt."""
        async with self._store.change(principal, lock=egress_lock(principal.org_id)) as change:
            row = next(iter(await find_secrets(change, principal.org_id, [name])), None)
            if row is None:
                raise NotFound(f"There is no secret {name[:80]!r}.", code="secret_not_found")
            change.record(SecretDeleted(row.id, name=name, host=row.host, port=row.port, header=row.header))
            await take(change, "resource_deleted", resource=f"secret:{name}")
            deletion_id = await self.destroy(change, row)
        await self._delivery.deliver(principal, "secret_changed")
        return deletion_id

    async def forget_org(self, principal: Principal) -> None:
        async with self._store.change() as change:
            for table in (SecretRow, AuthorityRow):
                await change.execute(delete(table).where(table.org_id == principal.org_id))

    async def destroy(self, change: Change, row: SecretInfo) -> str:
        await change.delete(row)
        await change.flush()
        self._delivery.queue(change)
        gone = [artifacts.data_key(row.id), artifacts.removed("sealed_value", row.id, "row_deleted")]
        return await self._deletions.begin(change, change.actor, resource=("secret", row.id), artifacts=gone)


def egress_lock(org_id: str) -> str:
    """Held by each change of an org's secrets or policies, so that the log has them in their true order."""
    return f"egress of {org_id}"


async def find_secrets(session: AsyncSession, org_id: str, names: Collection[str]) -> list[SecretInfo]:
    query = select(SecretRow).where(SecretRow.org_id == org_id, SecretRow.name.in_(names))
    return list(await session.scalars(query.order_by(SecretRow.name))) if names else []


async def secrets_named(session: AsyncSession, org_id: str, name: str) -> dict[str, str]:
    """A grant names a secret by its name, and so outlasts a new value."""
    return {secret.name: secret.name for secret in await find_secrets(session, org_id, [name])}


def draft_secret(principal: Principal, name: str, request: NewSecret) -> tuple[SecretRow, bytes]:
    if not _NAME.fullmatch(name):
        raise InvalidArgument("A secret's name is up to 63 letters, digits, hyphens and underscores.")
    if not _HEADER.fullmatch(request.header) or request.header.lower() in _FRAMING_HEADERS:
        raise InvalidArgument("header must be a header's name, such as Authorization or X-Api-Key.")
    value = request.value.get_secret_value().strip().removeprefix("\ufeff")
    if not (0 < len(value) <= MAX_VALUE_LENGTH and value.isascii() and value.isprintable()):
        raise InvalidArgument(f"A secret's value is one line of 1 to {MAX_VALUE_LENGTH} ASCII characters.")
    try:
        entry = Entry.parse(request.host)
    except BadEntry as error:
        raise InvalidArgument(f"host: {error}.") from None
    ports = entry.ports or range(443, 444)
    if isinstance(entry.host, IPv4Network) or entry.host.startswith("*") or len(ports) > 1 or entry.udp:
        raise InvalidArgument("A secret goes to one named host and port: no address, wildcard or range.")
    if request.host.strip().lower().startswith("http://"):
        raise InvalidArgument(
            "A secret is only ever sent over HTTPS. Give the host's https URL, or its name."
        )
    row = SecretRow(id=new_id("sec_"), org_id=principal.org_id, name=name)
    row.host, row.port, row.header = entry.host, ports[0], request.header
    return row, value.encode()

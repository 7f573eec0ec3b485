"""Setting, listing and deleting secrets. No call returns a value."""

import re
from datetime import datetime
from ipaddress import IPv4Network

from pydantic import Field, SecretStr
from sqlalchemy import delete, func, select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.core.bodies import Body, View
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.deletions import artifacts
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.egress.assignments import Assignments
from stockade_gateway.egress.catalog import Catalog, lock
from stockade_gateway.gateway import Gateway
from stockade_gateway.keys.keyring import Keyring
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


class Vault:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def all(self, principal: Principal) -> list[Secret]:
        query = select(SecretRow).where(SecretRow.org_id == principal.org_id).order_by(SecretRow.name)
        async with self._gateway.read() as session:
            return [Secret.model_validate(row) for row in await session.scalars(query)]

    async def save(self, principal: Principal, name: str, request: NewSecret) -> Secret:
        """Each value has a row and a key of its own, so replacing one destroys the old one's key."""
        row, value = _draft(principal, name, request)
        keyring = self._gateway.use(Keyring)
        row.sealed = seal(await keyring.create(row.org_id, row.id), value, *row.context)
        try:
            async with self._gateway.write(lock(row.org_id)) as session:
                count = select(func.count()).where(SecretRow.org_id == row.org_id)
                if earlier := await _find(session, row.org_id, name):
                    await self._destroy(session, principal, earlier)
                elif (await session.scalar(count) or 0) >= MAX_SECRETS:
                    raise Exhausted(f"An org can have {MAX_SECRETS} secrets. Delete one first.")
                session.add(row)
                await self._changed(session, principal, "secret.saved", row)
        except Exhausted:
            async with self._gateway.write() as session:
                await keyring.destroy(session, row.org_id, row.id)
            raise
        await self._gateway.use(Assignments).spread(principal, "secret_changed")
        return Secret.model_validate(row)

    async def delete(self, principal: Principal, name: str) -> str:
        """Running sandboxes stop using it. Returns the id of the deletion's receipt."""
        async with self._gateway.write(lock(principal.org_id)) as session:
            row = await _find(session, principal.org_id, name)
            if row is None:
                raise NotFound(f"There is no secret {name[:80]!r}.", code="secret_not_found")
            deletion_id = await self._destroy(session, principal, row)
            await self._changed(session, principal, "secret.deleted", row)
        await self._gateway.use(Assignments).spread(principal, "secret_changed")
        return deletion_id

    async def forget_org(self, principal: Principal) -> None:
        async with self._gateway.write() as session:
            for table in (SecretRow, AuthorityRow):
                await session.execute(delete(table).where(table.org_id == principal.org_id))

    async def _destroy(self, session: AsyncSession, principal: Principal, row: SecretRow) -> str:
        await session.delete(row)
        await session.flush()
        gone = [artifacts.data_key(row.id), artifacts.removed("sealed_value", row.id, "row_deleted")]
        return await self._gateway.use(Deletions).begin(
            session, principal, resource=("secret", row.id), artifacts=gone
        )

    async def _changed(self, session: AsyncSession, principal: Principal, event: str, row: SecretRow) -> None:
        await Catalog(session, row.org_id).touch()
        details = {"name": row.name, "host": row.host, "port": row.port, "header": row.header}
        await self._gateway.post(
            principal, event, action=event.removesuffix("d"), resource=("secret", row.id), details=details
        )


async def _find(session: AsyncSession, org_id: str, name: str) -> SecretRow | None:
    return await session.scalar(select(SecretRow).where(SecretRow.org_id == org_id, SecretRow.name == name))


def _draft(principal: Principal, name: str, request: NewSecret) -> tuple[SecretRow, bytes]:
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
    row = SecretRow(id=new_id("sec_"), org_id=principal.org_id, name=name, created_at=now())
    row.host, row.port, row.header = entry.host, ports[0], request.header
    return row, value.encode()

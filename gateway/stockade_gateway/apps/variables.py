"""An app's environment. A secret is sealed under its own key and bound to its app and name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import delete, select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.apps.config import MAX_VARIABLES
from stockade_gateway.apps.tables import AppRow, VariableRow
from stockade_gateway.core.principal import Principal
from stockade_gateway.deletions import artifacts
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.gateway import Gateway
from stockade_gateway.keys.keyring import Keyring
from stockade_services.errors import Conflict, Corrupt, InvalidArgument, NotFound, TooLarge
from stockade_services.ids import new_id
from stockade_services.keys import seal, unseal

MAX_BYTES = 256 << 10


def lock_of(app_id: str) -> str:
    return f"app {app_id}"


async def still_there(session: AsyncSession, app_id: str) -> AppRow:
    row = await session.get(AppRow, app_id)
    if row is None or row.deleted_by:
        raise NotFound("The app has been deleted.", code="app_not_found")
    return row


@dataclass(frozen=True)
class Opened:
    env: dict[str, str]
    secrets: list[str]


class Variables:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def of(self, app: AppRow) -> Sequence[VariableRow]:
        async with self._gateway.read() as session:
            return await _rows(session, app)

    async def open(self, app: AppRow) -> Opened:
        """Only to hand to a command in a guest that already runs, and to redact what that prints."""
        opened = Opened({}, [])
        for row in await self.of(app):
            opened.env[row.key] = row.value or ""
            if row.secret_id and row.sealed:
                key = await self._gateway.use(Keyring).open(app.org_id, row.secret_id)
                try:
                    opened.env[row.key] = unseal(key, row.sealed, *_binding(app, row.key)).decode()
                except Corrupt:
                    message = (
                        f"The secret {row.key} does not open: its stored row has been altered. Set it again."
                    )
                    raise Corrupt(message, code="secret_corrupt") from None
                opened.secrets.append(opened.env[row.key])
        return opened

    async def set(
        self, principal: Principal, app: AppRow, values: Mapping[str, str], *, secret: bool, scope: str
    ) -> int:
        """Set all of them or none, and return how many the app now has."""
        rows = [
            VariableRow(app_id=app.id, key=key, scope=scope, value=value) for key, value in values.items()
        ]
        _check_limits([row for row in await self.of(app) if row.key not in values] + rows)
        for row in rows if secret else ():
            row.secret_id, row.value = new_id("sec_"), None
            key = await self._gateway.use(Keyring).create(app.org_id, row.secret_id)
            row.sealed = seal(key, values[row.key].encode(), *_binding(app, row.key))
        async with self._gateway.write(lock=lock_of(app.id)) as session:
            await still_there(session, app.id)
            await self._remove(session, principal, app, list(values))
            session.add_all(rows)
            total = len(await _rows(session, app))
        await self._post(principal, app, set=sorted(values), secret=secret)
        return total

    async def unset(self, principal: Principal, app: AppRow, key: str) -> None:
        async with self._gateway.write(lock=lock_of(app.id)) as session:
            if not await self._remove(session, principal, app, [key]):
                raise NotFound("The app has no such variable.", code="variable_not_found")
        await self._post(principal, app, removed=[key])

    async def replace_plain(self, session: AsyncSession, app: AppRow, values: Mapping[str, str]) -> None:
        await session.execute(delete(VariableRow).filter_by(app_id=app.id, secret_id=None))
        secrets = await _rows(session, app)
        if taken := [row.key for row in secrets if row.key in values]:
            raise Conflict(f"{taken[0]} is a secret of the app. Remove that first.")
        rows = [
            VariableRow(app_id=app.id, key=key, scope="all", value=value) for key, value in values.items()
        ]
        _check_limits([*secrets, *rows])
        session.add_all(rows)

    async def _remove(
        self, session: AsyncSession, principal: Principal, app: AppRow, keys: list[str]
    ) -> bool:
        doomed = delete(VariableRow).where(VariableRow.app_id == app.id, VariableRow.key.in_(keys))
        removed = (await session.scalars(doomed.returning(VariableRow.secret_id))).all()
        if secrets := [secret_id for secret_id in removed if secret_id]:
            await self._gateway.use(Deletions).begin(
                session,
                principal,
                resource=("app_secret", secrets[0]),
                artifacts=map(artifacts.data_key, secrets),
            )
        return bool(removed)

    async def _post(self, principal: Principal, app: AppRow, **details: object) -> None:
        await self._gateway.post(principal, "app.env_changed", resource=("app", app.id), details=details)


async def _rows(session: AsyncSession, app: AppRow) -> Sequence[VariableRow]:
    return (
        await session.scalars(select(VariableRow).filter_by(app_id=app.id).order_by(VariableRow.key))
    ).all()


def _binding(app: AppRow, key: str) -> tuple[str, ...]:
    return "app-secret", app.org_id, app.id, key


def _check_limits(rows: Sequence[VariableRow]) -> None:
    if len(rows) > MAX_VARIABLES:
        raise InvalidArgument(f"An app can have {MAX_VARIABLES} variables.")
    if sum(len(row.key) + len(row.sealed or (row.value or "").encode()) for row in rows) > MAX_BYTES:
        raise TooLarge(f"An app's variables can be {MAX_BYTES >> 10} KiB in all.")

"""An app's environment. A secret is sealed under its own key and bound to its app and name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import delete, select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.apps.catalog import AppCatalog
from stockade_gateway.apps.config import MAX_VARIABLES
from stockade_gateway.apps.events import VariablesChanged
from stockade_gateway.apps.jobs import SuperviseApp
from stockade_gateway.apps.tables import AppRow, VariableRow
from stockade_gateway.core.change import Change
from stockade_gateway.core.events import Event
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.deletions import artifacts
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.keys.keyring import Keyring
from stockade_services.errors import Conflict, Corrupt, InvalidArgument, NotFound, TooLarge
from stockade_services.ids import new_id
from stockade_services.keys import seal, unseal

MAX_BYTES = 256 << 10


def record(change: Change, app: AppRow, event: Event) -> None:
    """For a change to its settings or variables, which a restore must know whether the rows have."""
    change.record(event)
    app.changed_at = now()


@dataclass(frozen=True)
class Opened:
    env: dict[str, str]
    secrets: list[str]


@dataclass
class Variables:
    _store: Store
    _keyring: Keyring
    _deletions: Deletions
    _catalog: AppCatalog

    async def of(self, app: AppRow) -> Sequence[VariableRow]:
        async with self._store.read() as session:
            return await _rows(session, app)

    async def open(self, app: AppRow) -> Opened:
        """Only to hand to a command in a guest that already runs, and to redact what that prints."""
        opened = Opened({}, [])
        for row in await self.of(app):
            if row.disabled:
                message = (
                    f"The secret {row.key} was changed after the backup that was restored. Set it again."
                )
                raise Conflict(message, code="secret_disabled")
            opened.env[row.key] = row.value or ""
            if row.secret_id and row.sealed:
                key = await self._keyring.open(app.org_id, row.secret_id)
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
            key = await self._keyring.create(app.org_id, row.secret_id)
            row.sealed = seal(key, values[row.key].encode(), *_binding(app, row.key))
        async with self._catalog.editing(principal, app.id) as (change, app):
            await self.remove(change, app, list(values))
            change.add_all(rows)
            record(change, app, VariablesChanged(app.id, set=sorted(values), secret=secret))
            change.enqueue(SuperviseApp(app_id=app.id))  # A restart may be waiting for this one.
            return len(await _rows(change, app))

    async def unset(self, principal: Principal, app: AppRow, key: str) -> None:
        async with self._catalog.editing(principal, app.id) as (change, app):
            if not await self.remove(change, app, [key]):
                raise NotFound("The app has no such variable.", code="variable_not_found")
            record(change, app, VariablesChanged(app.id, removed=[key]))

    async def remove(self, change: Change, app: AppRow, keys: list[str]) -> bool:
        doomed = delete(VariableRow).where(VariableRow.app_id == app.id, VariableRow.key.in_(keys))
        removed = (await change.scalars(doomed.returning(VariableRow.secret_id))).all()
        if secrets := [secret_id for secret_id in removed if secret_id]:
            parts = map(artifacts.data_key, secrets)
            await self._deletions.begin(
                change, change.actor, resource=("app_secret", secrets[0]), artifacts=parts
            )
        return bool(removed)


async def replace_plain(change: Change, app: AppRow, values: Mapping[str, str]) -> None:
    plain = delete(VariableRow).filter_by(app_id=app.id).where(VariableRow.value.is_not(None))
    if removed := {*await change.scalars(plain.returning(VariableRow.key))} - values.keys():
        record(change, app, VariablesChanged(app.id, removed=sorted(removed)))
    secrets = await _rows(change, app)
    if taken := [row.key for row in secrets if row.key in values]:
        raise Conflict(f"{taken[0]} is a secret of the app. Remove that first.")
    rows = [VariableRow(app_id=app.id, key=key, scope="all", value=value) for key, value in values.items()]
    _check_limits([*secrets, *rows])
    change.add_all(rows)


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

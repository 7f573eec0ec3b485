"""Data keys: one for each snapshot, volume, private image or secret."""

import asyncio
from dataclasses import dataclass

from sqlalchemy import delete, func, select

from stockade_gateway.core.change import Change
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.keys.roots import Roots
from stockade_gateway.keys.tables import DataKeyRow, OrgKeyRow
from stockade_services.errors import NotFound, Unavailable
from stockade_services.keys import new_key, seal, unseal

ROOT_LOCK = "root key"


def org_lock(org_id: str) -> str:
    """Held by whatever changes an org's keys, so that none is left under a key that has been replaced."""
    return f"keys of {org_id}"


def wrap_data_key(org_key: bytes, key: bytes, org_id: str, owner_id: str) -> bytes:
    return seal(org_key, key, "data-key", org_id, owner_id)


def unwrap_data_key(org_key: bytes, wrapped: bytes, org_id: str, owner_id: str) -> bytes:
    return unseal(org_key, wrapped, "data-key", org_id, owner_id)


@dataclass
class Keyring:
    _store: Store
    _roots: Roots

    async def create(self, org_id: str, owner_id: str) -> bytes:
        """The owner's key, made on the first call. It has a transaction of its own."""
        while True:
            org = await self.org_key(org_id)
            org_key = await asyncio.to_thread(self._roots.unwrap, org)
            async with self._store.change(lock=org_lock(org_id)) as change:
                if (await change.get_one(OrgKeyRow, org_id)).version != org.version:
                    continue
                row = await change.get(DataKeyRow, (org_id, owner_id))
                if row is None:
                    wrapped = wrap_data_key(org_key, new_key(), org_id, owner_id)
                    row = DataKeyRow(org_id=org_id, owner_id=owner_id, wrapped=wrapped, created_at=now())
                    change.add(row)
            if row.wrapped is None:
                raise Unavailable(f"{owner_id} is being deleted. Retry when that is complete.", retry_after=1)
            return unwrap_data_key(org_key, row.wrapped, org_id, owner_id)

    async def open(self, org_id: str, owner_id: str) -> bytes:
        # One query, so that a rotation cannot come between reading the two.
        query = (
            select(DataKeyRow.wrapped, OrgKeyRow)
            .join(OrgKeyRow, OrgKeyRow.org_id == DataKeyRow.org_id)
            .where(DataKeyRow.org_id == org_id, DataKeyRow.owner_id == owner_id)
        )
        async with self._store.read() as session:
            found = (await session.execute(query)).first()
        if found is None or found[0] is None:
            raise NotFound(f"The key of {owner_id} has been destroyed, or never was.", code="key_not_found")
        org_key = await asyncio.to_thread(self._roots.unwrap, found[1])
        return unwrap_data_key(org_key, found[0], org_id, owner_id)

    async def org_key(self, org_id: str) -> OrgKeyRow:
        """The org's wrapped key, made when it is first needed."""
        while True:
            async with self._store.read() as session:
                if row := await session.get(OrgKeyRow, org_id):
                    return row
            row = OrgKeyRow(org_id=org_id, version=1, customer_managed=False, created_at=now())
            await asyncio.to_thread(self.wrap_org_key, row, new_key())
            async with self._store.change(lock=org_lock(org_id)) as change:
                if await self.root_is_current(change, row) and not await change.get(OrgKeyRow, org_id):
                    change.add(row)

    def wrap_org_key(self, row: OrgKeyRow, key: bytes) -> None:
        """Put a key in the row, under the customer's key that the row names or else the platform's root."""
        root = self._roots.kms(row.root_key_id) if row.customer_managed else self._roots.platform()
        row.root_kind, row.root_key_id = root.kind, root.key_id
        row.wrapped = root.wrap(key, row.org_id)

    async def root_is_current(self, change: Change, row: OrgKeyRow) -> bool:
        """Check that no rotation has replaced the row's root, and hold off any until the commit."""
        await change.lock(ROOT_LOCK)
        return row.root_kind != self._roots.file.kind or row.root_key_id == self._roots.file.key_id

    async def destroy(self, change: Change, org_id: str, owner_id: str) -> bool:
        """Destroy a key in the caller's transaction, and say whether there was one."""
        await change.lock(org_lock(org_id))
        row = await change.get(DataKeyRow, (org_id, owner_id))
        if row is None:
            change.add(DataKeyRow(org_id=org_id, owner_id=owner_id, created_at=now()))
            return False
        existed, row.wrapped = row.wrapped is not None, None
        return existed

    async def forget(self, change: Change, org_id: str, owner_ids: list[str]) -> None:
        """Allow new keys for these owners, as nothing that their destroyed ones sealed is left."""
        for owner_id in owner_ids:
            row = await change.get(DataKeyRow, (org_id, owner_id))
            if row and row.wrapped is None:
                await change.delete(row)

    async def destroy_org(self, change: Change, org_id: str) -> bool:
        """Destroy an org's key and all its data keys for good, and say whether it had one."""
        await change.lock(org_lock(org_id))
        await change.execute(delete(DataKeyRow).where(DataKeyRow.org_id == org_id))
        row = await change.get(OrgKeyRow, org_id) or OrgKeyRow(
            org_id=org_id, version=0, root_kind="", root_key_id="", customer_managed=False, created_at=now()
        )
        existed, row.wrapped = row.wrapped is not None, None
        row.version += 1
        change.add(row)
        return existed

    async def count(self, org_id: str, owner_id: str | None = None) -> int:
        """How many wrapped data keys the database has for an org, or for one owner."""
        query = select(func.count(DataKeyRow.wrapped)).where(DataKeyRow.org_id == org_id)
        if owner_id is not None:
            query = query.where(DataKeyRow.owner_id == owner_id)
        async with self._store.read() as session:
            return await session.scalar(query) or 0

    async def scrub(self) -> None:
        """SQLite's write-ahead log keeps old versions of rows, wrapped keys included, until it is emptied."""
        if not self._store.shared:
            async with self._store.change() as change:
                connection = await change.connection()
                busy = (await connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")).scalar()
            if busy:
                raise Unavailable("Another program is reading the gateway's database, and keeps its log.")

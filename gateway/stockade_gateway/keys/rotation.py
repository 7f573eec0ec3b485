"""Rotation by re-wrapping: no object is read or written, and no data key changes."""

import asyncio
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import select

from stockade_gateway.gateway import Gateway
from stockade_gateway.http.bodies import Body
from stockade_gateway.identity.principal import Principal
from stockade_gateway.keys.keyring import ROOT_LOCK, Keyring, org_lock, unwrap_data_key, wrap_data_key
from stockade_gateway.keys.roots import Roots
from stockade_gateway.keys.tables import DataKeyRow, OrgKeyRow
from stockade_gateway.tables import now
from stockade_services.keys import new_key

CIPHER: Literal["AES-256-GCM"] = "AES-256-GCM"
_PLATFORM = ""
_KMS_KEY = r"^(arn:aws[a-z-]*:kms:[a-z][a-z0-9-]{1,30}[0-9]:[0-9]{12}:)?[A-Za-z0-9][A-Za-z0-9/_-]{0,255}$"


class KmsKey(Body):
    kms_key_id: str = Field(pattern=_KMS_KEY, description="The ARN, id or alias of a symmetric KMS key.")


class Encryption(BaseModel):
    cipher: Literal["AES-256-GCM"] = CIPHER
    root_kind: str = Field(description="`file` or `kms`.")
    root_key_id: str
    customer_managed: bool
    org_key_version: int
    org_key_created_at: datetime
    data_keys: int


class RootRotation(BaseModel):
    root_kind: str
    root_key_id: str
    org_keys_rewrapped: int


class Rotation:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._keyring = gateway.use(Keyring)
        self._roots = gateway.use(Roots)

    async def describe(self, org_id: str) -> Encryption:
        row = await self._keyring.org_key(org_id)
        return Encryption(
            root_kind=row.root_kind,
            root_key_id=row.root_key_id,
            customer_managed=row.customer_managed,
            org_key_version=row.version,
            org_key_created_at=row.created_at,
            data_keys=await self._keyring.count(org_id),
        )

    async def rotate_org_key(self, admin: Principal) -> Encryption:
        return await self._rotate(admin, "org_key.rotated", None)

    async def change_root(self, admin: Principal, key: KmsKey | None) -> Encryption:
        """This replaces the org's key too, so that the old root opens nothing that is sealed later."""
        return await self._rotate(admin, "org_key.changed", key.kms_key_id if key else _PLATFORM)

    async def _rotate(self, admin: Principal, event: str, new_root: str | None) -> Encryption:
        while not await self._replace_org_key(admin.org_id, new_root):
            pass
        state = await self.describe(admin.org_id)
        await self._gateway.post(
            admin,
            event,
            resource=("org", admin.org_id),
            details=state.model_dump(mode="json", exclude={"root_key_id"})
            | {
                "root_id": state.root_key_id,
                "root_kind": "customer-kms" if state.customer_managed else state.root_kind,
            },
        )
        await self._keyring.scrub()
        return state

    async def rotate_root(self, operator: Principal) -> RootRotation:
        """Re-wrap every org's key under a new key in the root file, or under the KMS key now configured.

        If it is cut short, all keys still open and running it again finishes the work.
        """
        root = await asyncio.to_thread(self._roots.platform)
        if root is self._roots.file:
            async with self._gateway.write(lock=ROOT_LOCK):
                await asyncio.to_thread(self._roots.file.rotate)
        live = OrgKeyRow.wrapped.is_not(None)
        async with self._gateway.read() as session:
            org_ids = list(
                await session.scalars(select(OrgKeyRow.org_id).where(live, ~OrgKeyRow.customer_managed))
            )
        for org_id in org_ids:
            while not await self._rewrap_org_key(org_id):
                pass
        if root is self._roots.file:
            async with self._gateway.write(lock=ROOT_LOCK) as session:
                in_use = set(await session.scalars(select(OrgKeyRow.root_key_id).where(live).distinct()))
                await asyncio.to_thread(self._roots.file.retire, in_use)
        result = RootRotation(root_kind=root.kind, root_key_id=root.key_id, org_keys_rewrapped=len(org_ids))
        await self._gateway.post(
            operator, "root_key.rotated", resource=("root_key", root.key_id), details=result.model_dump()
        )
        await self._keyring.scrub()
        return result

    async def _replace_org_key(self, org_id: str, new_root: str | None) -> bool:
        """False if the keys changed meanwhile. The root, which may be slow, is asked before the write."""
        row = await self._keyring.org_key(org_id)
        old, new, version = await asyncio.to_thread(self._roots.unwrap, row), new_key(), row.version
        if new_root is not None:
            row.customer_managed, row.root_key_id = new_root != _PLATFORM, new_root
        row.version, row.created_at = version + 1, now()
        await asyncio.to_thread(self._keyring.wrap_org_key, row, new)
        # A KMS key that allows Encrypt and not Decrypt would lock the org out of all that it has.
        await asyncio.to_thread(self._roots.unwrap, row)
        async with self._gateway.write(lock=org_lock(org_id)) as session:
            stored = await session.get_one(OrgKeyRow, org_id)
            if stored.version != version or not await self._keyring.root_is_current(session, row):
                return False
            for key in await session.scalars(select(DataKeyRow).where(DataKeyRow.org_id == org_id)):
                if key.wrapped is not None:
                    plain = unwrap_data_key(old, key.wrapped, org_id, key.owner_id)
                    key.wrapped = wrap_data_key(new, plain, org_id, key.owner_id)
            await session.merge(row)
        return True

    async def _rewrap_org_key(self, org_id: str) -> bool:
        row = await self._keyring.org_key(org_id)
        if row.wrapped is None or row.customer_managed:
            return True
        key = await asyncio.to_thread(self._roots.unwrap, row)
        await asyncio.to_thread(self._keyring.wrap_org_key, row, key)
        await asyncio.to_thread(self._roots.unwrap, row)
        async with self._gateway.write(lock=org_lock(org_id)) as session:
            stored = await session.get_one(OrgKeyRow, org_id)
            if stored.version != row.version or not await self._keyring.root_is_current(session, row):
                return False
            await session.merge(row)
        return True

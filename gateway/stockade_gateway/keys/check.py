"""Whether the keys in a copy of the database open."""

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.keys.keyring import unwrap_data_key
from stockade_gateway.keys.tables import DataKeyRow, OrgKeyRow
from stockade_services.keys import FileRootKey


async def open_all(session: AsyncSession, root: FileRootKey) -> dict[str, int]:
    """Keys under a KMS are only counted."""
    opened, in_kms = 0, 0
    for org in (await session.scalars(select(OrgKeyRow))).all():
        if org.wrapped and org.root_kind != root.kind:
            in_kms += 1
        elif org.wrapped:
            org_key = root.unwrap(org.wrapped, org.org_id)
            keys = select(DataKeyRow.owner_id, DataKeyRow.wrapped).filter_by(org_id=org.org_id)
            for owner_id, wrapped in await session.execute(keys):
                opened += bool(wrapped and unwrap_data_key(org_key, wrapped, org.org_id, owner_id))
    return {"data_keys_opened": opened, "org_keys_in_kms": in_kms}

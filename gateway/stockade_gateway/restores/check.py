"""Whether a restored copy of the gateway's database could be served from."""

from pathlib import Path

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway import features
from stockade_gateway.identity.tables import OrgRow
from stockade_gateway.keys.keyring import unwrap_data_key
from stockade_gateway.keys.tables import DataKeyRow, OrgKeyRow
from stockade_services import database
from stockade_services.errors import Corrupt
from stockade_services.keys import FileRootKey


async def check(url: str, root_file: Path) -> dict[str, int]:
    """Migrate the copy and open every key that the root file wraps. Keys under a KMS are only counted."""
    root, opened, in_kms = FileRootKey(root_file), 0, 0
    async with database.open_engine(url) as engine:
        await database.migrate(engine, "gateway", features.migration_directories())
        async with AsyncSession(engine) as session:
            orgs = await session.scalar(select(func.count()).select_from(OrgRow))
            if not orgs:
                raise Corrupt("The gateway's database has no org.")
            for org in (await session.scalars(select(OrgKeyRow))).all():
                if org.wrapped and org.root_kind != root.kind:
                    in_kms += 1
                elif org.wrapped:
                    org_key = root.unwrap(org.wrapped, org.org_id)
                    keys = select(DataKeyRow.owner_id, DataKeyRow.wrapped).filter_by(org_id=org.org_id)
                    for owner_id, wrapped in await session.execute(keys):
                        opened += bool(wrapped and unwrap_data_key(org_key, wrapped, org.org_id, owner_id))
    return {"orgs": orgs, "data_keys_opened": opened, "org_keys_in_kms": in_kms}

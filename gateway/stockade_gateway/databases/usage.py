"""What databases count towards their org's limits, beside their machines and volumes."""

from sqlalchemy import func, select

from stockade_gateway.databases.tables import ArchivedRow, DatabaseRow
from stockade_gateway.identity.usage import ORG_ID, Meter, Resource

METER: Meter = {
    # Its volume is made a little later.
    Resource.DISK: [
        select(func.sum(DatabaseRow.storage_mb)).where(
            DatabaseRow.org_id == ORG_ID, DatabaseRow.volume_id.is_(None)
        )
    ],
    Resource.STORED: [
        select(func.sum(ArchivedRow.stored_bytes))
        .join_from(ArchivedRow, DatabaseRow, ArchivedRow.database_id == DatabaseRow.id)
        .where(DatabaseRow.org_id == ORG_ID)
    ],
}

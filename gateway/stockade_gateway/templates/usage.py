"""What templates count towards their org's limits."""

from sqlalchemy import func, select

from stockade_gateway.identity.usage import ORG_ID, Meter, Resource
from stockade_gateway.templates.tables import CachedStepRow, GenerationRow

METER: Meter = {
    Resource.STORED: [
        select(func.sum(GenerationRow.stored_bytes)).where(
            GenerationRow.org_id == ORG_ID, GenerationRow.removed_at.is_(None)
        ),
        select(func.sum(CachedStepRow.stored_bytes)).where(CachedStepRow.org_id == ORG_ID),
    ]
}

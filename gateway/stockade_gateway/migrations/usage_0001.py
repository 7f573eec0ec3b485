"""Orgs get limits on vCPUs, memory, disk and stored bytes.

Each gets the default or, if that is more, twice what it holds: all that sleeps can wake, and be redeployed.
"""

import sqlalchemy as sa
from alembic import op

revision = "usage_0001"
down_revision = None
depends_on = ("core_0004", "volumes_0003", "databases_0002", "templates_0003")

_ALIVE = "FROM sandboxes WHERE status NOT IN ('deleted', 'failed')"
_BYTES = (
    "size_bytes FROM snapshots WHERE status = 'ready'",
    "stored_bytes FROM volumes",
    "stored_bytes FROM generations WHERE removed_at IS NULL",
    "stored_bytes FROM database_archive JOIN databases ON databases.id = database_id",
)
_LIMITS = {  # The default, how many of what is summed make one unit, and what is summed.
    "max_vcpus": (256, 1, [f"cpu {_ALIVE}"]),
    "max_memory_mb": (128 << 10, 1, [f"memory_mb {_ALIVE}"]),
    "max_disk_mb": (1 << 20, 1, [f"disk_mb {_ALIVE}", "size_mb FROM volumes"]),
    "max_stored_mb": (256 << 10, 1 << 20, _BYTES),
}


def upgrade() -> None:
    for name, (default, unit, sources) in _LIMITS.items():
        op.add_column("orgs", sa.Column(name, sa.BigInteger, nullable=False, server_default=str(default)))
        held = " UNION ALL ".join(f"SELECT org_id, {source}" for source in sources)
        query = f"WITH held (org_id, amount) AS ({held}) SELECT org_id, sum(amount) FROM held GROUP BY org_id"
        orgs = sa.table("orgs", sa.column("id"), sa.column(name, sa.BigInteger))
        for org_id, amount in op.get_bind().execute(sa.text(query)).all():
            limit = max(default, 2 * int(amount) // unit)
            op.execute(orgs.update().where(orgs.c.id == org_id).values({name: limit}))

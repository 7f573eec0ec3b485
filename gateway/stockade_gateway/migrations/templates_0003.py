"""Generations and cached steps note their size. A step that was cached before counts as nothing."""

import json
from contextlib import suppress

import sqlalchemy as sa
from alembic import op

revision = "templates_0003"
down_revision = "templates_0002"


def upgrade() -> None:
    for table in ("generations", "template_cached_steps"):
        op.add_column(table, sa.Column("stored_bytes", sa.BigInteger, nullable=False, server_default="0"))
    note = sa.text("UPDATE generations SET stored_bytes = :size WHERE id = :id").bindparams(
        sa.bindparam("size", type_=sa.BigInteger)
    )
    for row in op.get_bind().execute(sa.text("SELECT id, manifest FROM generations")).all():
        with suppress(ValueError):  # A damaged manifest must not stop the upgrade.
            op.execute(note.bindparams(id=row.id, size=json.loads(bytes(row.manifest))["rootfs"]["size"]))

"""Generations have tags and a largest size. Each earlier one is what its template's bare name can mean."""

import sqlalchemy as sa
from alembic import op

revision = "templates_0004"
down_revision = "templates_0003"


def upgrade() -> None:
    op.add_column("generations", sa.Column("tags", sa.JSON, nullable=False, server_default='["default"]'))
    op.add_column(
        "generations", sa.Column("was_default", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.add_column("generations", sa.Column("max_cpu", sa.Integer))
    op.add_column("generations", sa.Column("max_memory_mb", sa.Integer))
    op.add_column("template_builds", sa.Column("offer", sa.JSON, nullable=False, server_default="{}"))

"""A deploy notes whose grants its machines use."""

import sqlalchemy as sa
from alembic import op

revision = "apps_0003"
down_revision = "apps_0002"


def upgrade() -> None:
    op.add_column("app_deploys", sa.Column("grantee", sa.String))

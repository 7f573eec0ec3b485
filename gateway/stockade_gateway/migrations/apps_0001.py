"""Apps, variables, deploys and deploy logs."""

import sqlalchemy as sa
from alembic import op

revision = "apps_0001"
down_revision = None
branch_labels = ("apps",)
depends_on = "core_0001"


def upgrade() -> None:
    text, moment = sa.String(), sa.DateTime(timezone=True)
    op.create_table(
        "apps",
        sa.Column("id", text, primary_key=True),
        sa.Column("org_id", text, sa.ForeignKey("orgs.id"), nullable=False),
        sa.Column("name", text, nullable=False),
        sa.Column("public", sa.Boolean(), nullable=False),
        sa.Column("config", sa.JSON(), nullable=False),
        sa.Column("created_at", moment, nullable=False),
        sa.Column("deleted_by", sa.JSON()),
        sa.UniqueConstraint("org_id", "name", name="uq_apps_name"),
    )
    op.create_table(
        "app_variables",
        sa.Column("app_id", text, sa.ForeignKey("apps.id"), primary_key=True),
        sa.Column("key", text, primary_key=True),
        sa.Column("scope", text, nullable=False),
        sa.Column("value", text),
        sa.Column("secret_id", text),
        sa.Column("sealed", sa.LargeBinary()),
    )
    op.create_table(
        "app_deploys",
        sa.Column("id", text, primary_key=True),
        sa.Column("app_id", text, sa.ForeignKey("apps.id"), nullable=False, index=True),
        sa.Column("status", text, nullable=False, index=True),
        sa.Column("config", sa.JSON(), nullable=False),
        *(sa.Column(name, text) for name in ("git_ref", "git_commit", "rollback_to", "framework")),
        *(sa.Column(name, text) for name in ("start_command", "snapshot_id", "sandbox_id", "error")),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("created_at", moment, nullable=False),
        *(sa.Column(name, moment) for name in ("held_until", "live_at", "ended_at")),
    )
    op.create_table(
        "app_deploy_logs",
        sa.Column("deploy_id", text, sa.ForeignKey("app_deploys.id"), primary_key=True),
        sa.Column("number", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("line", text, nullable=False),
    )

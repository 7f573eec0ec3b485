"""A key names the operator who stands behind it."""

from collections import Counter

import sqlalchemy as sa
from alembic import op

revision = "identity_0001"
down_revision = None
branch_labels = ("identity",)
depends_on = "core_0001"


def upgrade() -> None:
    op.add_column("api_keys", sa.Column("backer_id", sa.String))
    run = op.get_bind().execute
    operators = {f"operator:{row.name}": row.id for row in run(sa.text("SELECT id, name FROM operators"))}
    keys = run(sa.text("SELECT * FROM api_keys WHERE operator_id IS NULL ORDER BY created_at, id")).all()
    # A row has only its maker's name, so a chain is followed where that names one key. It is not followed
    # from an org's first key: making another with that was how a tenant got a key of its own.
    names = Counter((key.org_id, key.name) for key in keys)
    makers: dict[tuple[str, str], str] = {}
    for key in keys:
        if backer := operators.get(key.created_by) or makers.get((key.org_id, key.created_by)):
            mark = sa.text("UPDATE api_keys SET backer_id = :backer WHERE id = :id")
            run(mark, {"backer": backer, "id": key.id})
            if key.name != "first" and names[key.org_id, key.name] == 1:
                makers[key.org_id, f"api_key:{key.name}"] = backer

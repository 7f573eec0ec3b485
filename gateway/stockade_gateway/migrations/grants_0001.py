"""Grants. Each key that could use its org's secrets, databases and apps is granted each of them."""

import hashlib
from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from alembic import op

from stockade_gateway.core.tables import now
from stockade_gateway.migrations import record
from stockade_protos.common.v1.common_pb2 import Tenant
from stockade_services.database import UtcDateTime
from stockade_services.events import new_event, system_caller

revision = "grants_0001"
down_revision = None
branch_labels = ("grants",)
depends_on = ("core_0005", "secrets_0001", "databases_0002", "apps_0002")


def upgrade() -> None:
    grants = op.create_table(
        "access_grants",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("org_id", sa.String, sa.ForeignKey("orgs.id"), nullable=False),
        sa.Column("resource", sa.String, nullable=False),
        sa.Column("grantee", sa.String, nullable=False),
        sa.Column("grantee_name", sa.String, nullable=False),
        sa.Column("created_at", UtcDateTime, nullable=False),
    )
    op.create_index("ix_access_grants_resource", "access_grants", ["org_id", "resource", "grantee"])
    _grant_to_keys(grants)
    _mark_machines()


def _rows(query: str, **types: Any) -> list[Any]:
    return list(op.get_bind().execute(sa.text(query).columns(**types)))


def _grant_to_keys(grants: sa.Table) -> None:
    resources = defaultdict[str, list[str]](list)
    for org_id, resource in _rows(
        "SELECT org_id, 'secret:' || name FROM secrets UNION SELECT org_id, 'app:' || id FROM apps "
        "UNION SELECT org_id, 'database:' || id FROM databases WHERE NOT is_restore_test"
    ):
        resources[org_id].append(resource)
    keys = _rows(
        "SELECT k.id, k.name, k.org_id, o.slug, k.scopes, k.expires_at FROM api_keys k "
        "JOIN orgs o ON o.id = k.org_id "
        "WHERE k.operator_id IS NULL AND k.revoked_at IS NULL AND o.terminated_at IS NULL",
        scopes=sa.JSON,
        expires_at=UtcDateTime,
    )
    rows, events = [], []
    for key in keys:
        if "sandboxes" not in key.scopes or (key.expires_at and key.expires_at <= now()):
            continue
        caller = system_caller("gateway", Tenant(org_id=key.org_id, org_slug=key.slug))
        for resource in resources[key.org_id]:
            facts = {"resource": resource, "grantee": f"key:{key.id}", "grantee_name": key.name}
            digest = hashlib.sha256(f"{key.org_id} {resource} key:{key.id}".encode()).hexdigest()
            about = ("grant", f"grant_{digest[:24]}")
            rows.append({"id": about[1], "org_id": key.org_id, "created_at": now(), **facts})
            events.append(
                new_event(
                    "grant.added", caller, action="grant.add", resource=about, reason="upgrade", details=facts
                )
            )
    op.bulk_insert(grants, rows)
    record(events)


def _mark_machines() -> None:
    """Those of databases and apps, those that reach a database, and all copies of these."""
    apps = dict(_rows("SELECT id, app_id FROM app_deploys"))
    reached = defaultdict[str, list[str]](list)
    for sandbox_id, database_id in _rows("SELECT grantee_id, database_id FROM database_grants"):
        reached[sandbox_id].append(f"database:{database_id}")
    sources = dict(_rows("SELECT id, sandbox_id FROM snapshots"))
    marks: dict[str, dict[str, Any]] = {}
    for row in _rows(
        "SELECT id, purpose, labels, parent_id, from_snapshot FROM sandboxes ORDER BY created_at",
        labels=sa.JSON,
    ):
        mark = dict(marks.get(row.parent_id or sources.get(row.from_snapshot, ""), {}))
        # Anyone can put a label on a sandbox or a fork, but only the gateway chooses a purpose.
        if row.parent_id is None and row.purpose == "database" and "database_id" in row.labels:
            mark["part_of"] = f"database:{row.labels['database_id']}"
        elif row.parent_id is None and row.purpose != "sandbox" and row.labels.get("deploy_id") in apps:
            mark["part_of"] = f"app:{apps[row.labels['deploy_id']]}"
        if holds := {*mark.get("holds", ()), *reached.get(row.id, ())}:
            mark["holds"] = sorted(holds)
        if mark:
            marks[row.id] = mark
    for name, owner in (("sandboxes", "id"), ("snapshots", "sandbox_id")):
        table = sa.table(name, *map(sa.column, {"id", owner}), sa.column("settings", sa.JSON))
        for sandbox_id, mark in marks.items():
            marked = sa.select(table.c.id, table.c.settings).where(table.c[owner] == sandbox_id)
            for row_id, settings in op.get_bind().execute(marked).all():
                op.get_bind().execute(
                    table.update().where(table.c.id == row_id).values(settings=settings | mark)
                )

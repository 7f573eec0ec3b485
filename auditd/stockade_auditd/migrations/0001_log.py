"""The logs, their keys, holds, archive and webhooks, and the triggers that keep them append-only."""

import sqlalchemy as sa
from alembic import op

revision = "audit_0001"
down_revision = None

_KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_HELD = """EXISTS (SELECT 1 FROM audit_holds AS hold WHERE hold.log = OLD.log
    AND hold.resource_id IN ('', OLD.resource_id, OLD.related_id))"""
_NOW_MS = {
    "sqlite": "(julianday('now') - 2440587.5) * 86400000",
    "postgresql": "extract(epoch FROM clock_timestamp()) * 1000",
}


def upgrade() -> None:
    _create_log_tables()
    _create_side_tables()
    for table in ("audit_headers", "audit_nodes"):
        _refuse(table, "UPDATE")
        _refuse(table, "DELETE")
    _refuse("audit_bodies", "UPDATE")
    now_ms = _NOW_MS[op.get_bind().dialect.name]
    _refuse("audit_bodies", "DELETE", f"OLD.expires_ms IS NULL OR OLD.expires_ms > {now_ms} OR {_HELD}")
    _refuse("audit_logs", "UPDATE", "NEW.size <= OLD.size OR NEW.log <> OLD.log")
    _refuse("audit_logs", "DELETE")
    if op.get_bind().dialect.name == "postgresql":
        for table in ("audit_logs", "audit_headers", "audit_bodies", "audit_nodes"):
            _refuse(table, "TRUNCATE")


def _refuse(table: str, verb: str, when: str = "TRUE") -> None:
    name = f"{table}_refuse_{verb.lower()}"
    message = f"the audit log is append-only: this {verb} on {table} is refused"
    if op.get_bind().dialect.name == "sqlite":
        op.execute(
            f"CREATE TRIGGER {name} BEFORE {verb} ON {table} WHEN {when} "
            f"BEGIN SELECT RAISE(ABORT, '{message}'); END"
        )
        return
    op.execute(
        f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
        f"IF {when} THEN RAISE EXCEPTION '{message}'; END IF; "
        f"RETURN {'OLD' if verb == 'DELETE' else 'NEW'}; END $$"
    )
    each = "STATEMENT" if verb == "TRUNCATE" else "ROW"
    op.execute(f"CREATE TRIGGER {name} BEFORE {verb} ON {table} FOR EACH {each} EXECUTE FUNCTION {name}()")


def _create_log_tables() -> None:
    op.create_table(
        "audit_logs",
        sa.Column("log", _KEY, primary_key=True),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("frontier", sa.LargeBinary, nullable=False),
        sa.Column("own_sequence", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "audit_headers",
        sa.Column("log", _KEY, primary_key=True),
        sa.Column("idx", sa.BigInteger, primary_key=True),
        sa.Column("event_id", _KEY, nullable=False),
        sa.Column("header", sa.Text, nullable=False),
    )
    op.create_index("audit_headers_by_event_id", "audit_headers", ["event_id", "log"], unique=True)
    op.create_table(
        "audit_bodies",
        sa.Column("log", _KEY, primary_key=True),
        sa.Column("idx", sa.BigInteger, primary_key=True),
        sa.Column("event", _KEY, nullable=False),
        sa.Column("retention_class", sa.Text, nullable=False),
        sa.Column("resource_id", _KEY, nullable=False),
        sa.Column("related_id", _KEY),
        sa.Column("request_id", _KEY),
        sa.Column("actor_id", sa.Text, nullable=False),
        sa.Column("occurred_ms", sa.BigInteger, nullable=False),
        sa.Column("expires_ms", sa.BigInteger),
        sa.Column("salt", sa.LargeBinary, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_index("audit_bodies_by_event", "audit_bodies", ["log", "event", "idx"])
    op.create_index("audit_bodies_by_resource", "audit_bodies", ["resource_id", "log", "idx"])
    op.create_index("audit_bodies_by_time", "audit_bodies", ["log", "occurred_ms", "idx"])
    op.create_index("audit_bodies_by_expiry", "audit_bodies", ["log", "expires_ms"])
    for name in ("related", "request"):
        present = sa.text(f"{name}_id IS NOT NULL")
        op.create_index(
            f"audit_bodies_by_{name}",
            "audit_bodies",
            [f"{name}_id", "log", "idx"],
            sqlite_where=present,
            postgresql_where=present,
        )
    op.create_table(
        "audit_nodes",
        sa.Column("log", _KEY, primary_key=True),
        sa.Column("node", sa.BigInteger, primary_key=True),
        sa.Column("hash", sa.LargeBinary, nullable=False),
    )


def _create_side_tables() -> None:
    op.create_table(
        "audit_holds",
        sa.Column("log", _KEY, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("resource_id", _KEY, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("placed_by", sa.Text, nullable=False),
        sa.Column("placed_ms", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "audit_signing_keys",
        sa.Column("generation", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("public", sa.Text, nullable=False),
        sa.Column("sealed_private", sa.LargeBinary),
        sa.Column("rotation", sa.Text),
    )
    op.create_table(
        "audit_archived",
        sa.Column("log", _KEY, primary_key=True),
        sa.Column("checkpoint", sa.Text, nullable=False),
        sa.Column("segments_end", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "audit_segments",
        sa.Column("log", _KEY, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("retention_class", sa.Text, primary_key=True),
        sa.Column("stop", sa.BigInteger, nullable=False),
        sa.Column("expires_ms", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "audit_webhooks",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("log", _KEY, nullable=False),
        sa.Column("destination", sa.Text, nullable=False),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
        sa.Column("events", sa.Text, nullable=False),
        sa.Column("ocsf", sa.Boolean, nullable=False),
        sa.Column("created_ms", sa.BigInteger, nullable=False),
        sa.Column("next_idx", sa.BigInteger, nullable=False),
        sa.Column("due_ms", sa.BigInteger, nullable=False),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("last_error", sa.Text, nullable=False),
    )

"""What the first release left unfinished becomes jobs, and the access that it gave becomes grants."""

import json
from datetime import UTC, datetime

import sqlalchemy as sa

from stockade_gateway.apps.jobs import DeleteApp, jobs_of
from stockade_gateway.databases.catalog import SuperviseDatabase
from stockade_gateway.grants.rows import grant_id
from stockade_gateway.migrations import migrate
from stockade_gateway.volumes.attachments import SettleAttachment
from stockade_gateway.volumes.states import StoreVolume
from stockade_protos.audit.v1.ingest_pb2 import SequencedEvent
from stockade_services import database

ASKER = {"org_id": "org", "actor_id": "key"}
ROWS = [
    ("orgs", {"id": "org"}),
    ("volumes", {"id": "vol"}),
    ("volume_attachments", {"volume_id": "vol", "sandbox_id": "leaving", "state": "detaching"}),
    ("volume_attachments", {"volume_id": "vol", "sandbox_id": "staying", "state": "attached"}),
    ("apps", {"id": "kept", "name": "kept"}),
    ("apps", {"id": "doomed", "name": "doomed", "deleted_by": ASKER}),
    ("app_deploys", {"app_id": "doomed", "status": "live"}),
    ("databases", {"id": "running", "phase": "running"}),
    ("databases", {"id": "gone", "phase": "deleted"}),
]


def _insert(connection, rows=ROWS):
    for name, values in rows:
        table = sa.Table(name, sa.MetaData(), autoload_with=connection)
        blank = {str: "org", int: 0, bool: False, datetime: datetime.now(UTC)}
        required = {c.name: blank.get(c.type.python_type, {}) for c in table.columns if not c.nullable}
        connection.execute(table.insert().values(required | values))


async def test_unfinished_work_is_queued(database_url):
    async with database.open_engine(database_url) as engine:
        for released in ("volumes_0002", "apps_0001", "databases_0001"):
            await migrate(engine, released)
        async with engine.begin() as connection:
            await connection.run_sync(_insert)
        await migrate(engine)
        async with engine.connect() as connection:
            jobs, databases, deploys = [
                [tuple(row) for row in await connection.execute(sa.text(f"SELECT {what}"))]
                for what in ("kind, arguments FROM jobs", "id FROM databases", "status FROM app_deploys")
            ]
    wanted = (
        SettleAttachment(volume_id="vol", sandbox_id="leaving"),
        StoreVolume(volume_id="vol"),
        *jobs_of("kept"),
        DeleteApp(app_id="doomed", asked_by=json.dumps(ASKER)),
        SuperviseDatabase(database_id="running"),
    )
    assert sorted(jobs) == sorted((job.kind, job.model_dump_json()) for job in wanted)
    assert (databases, deploys) == ([("running",)], [("failed",)])


async def test_keys_keep_their_access_as_grants_and_machines_are_marked_with_what_they_hold(database_url):
    def key(name, scopes=("sandboxes",), **more):
        return "api_keys", {"id": name, "digest": name, "org_id": "org", "scopes": list(scopes), **more}

    def sandbox(name, day, purpose="sandbox", **more):
        made = {"created_at": datetime(2026, 1, day, tzinfo=UTC), "settings": {"kept": 1}}
        return "sandboxes", {"id": name, "purpose": purpose, **made, **more}

    past = datetime(2026, 1, 1, tzinfo=UTC)
    rows = [
        ("orgs", {"id": "org"}),
        ("orgs", {"id": "other", "slug": "other"}),
        key("ci"),
        key("auditor", ["audit"]),
        key("revoked", revoked_at=past),
        key("expired", expires_at=past),
        key("stranger", org_id="other"),
        ("secrets", {"name": "token", "sealed": b"x"}),
        ("apps", {"id": "shop"}),
        ("app_deploys", {"id": "deploy", "app_id": "shop"}),
        ("databases", {"id": "db", "phase": "running"}),
        ("databases", {"id": "test", "phase": "running", "is_restore_test": True}),
        ("database_grants", {"database_id": "db", "grantee_id": "client"}),
        sandbox("server", 1, "database", labels={"database_id": "db"}),
        sandbox("builder", 1, "build", labels={"deploy_id": "deploy"}),
        sandbox("client", 1),
        sandbox("labelled", 1, labels={"database_id": "db", "deploy_id": "deploy"}),
        ("snapshots", {"id": "build", "sandbox_id": "builder"}),
        sandbox("restored", 2, from_snapshot="build"),
        sandbox("fork", 2, parent_id="client"),
    ]
    async with database.open_engine(database_url) as engine:
        for released in ("secrets_0001", "apps_0001", "databases_0001"):
            await migrate(engine, released)
        async with engine.begin() as connection:
            await connection.run_sync(_insert, rows)
        await migrate(engine)
        async with engine.connect() as connection:
            grants = (
                await connection.execute(sa.text("SELECT id, resource, grantee FROM access_grants"))
            ).all()
            both = "SELECT id, settings FROM sandboxes UNION ALL SELECT id, settings FROM snapshots"
            marks = dict((await connection.execute(sa.text(both).columns(settings=sa.JSON))).all())
            entries = await connection.scalars(sa.text("SELECT entry FROM pending_events"))
            recorded = [SequencedEvent.FromString(entry).event.resource.id for entry in entries]
    resources = ("app:shop", "database:db", "secret:token")
    assert sorted(grants) == sorted((grant_id("org", one, "key:ci"), one, "key:ci") for one in resources)
    assert sorted(recorded) == sorted(grant.id for grant in grants)
    assert marks == {
        "server": {"kept": 1, "part_of": "database:db"},
        "builder": {"kept": 1, "part_of": "app:shop"},
        "build": {"part_of": "app:shop"},
        "restored": {"kept": 1, "part_of": "app:shop"},
        "client": {"kept": 1, "holds": ["database:db"]},
        "fork": {"kept": 1, "holds": ["database:db"]},
        "labelled": {"kept": 1},
    }

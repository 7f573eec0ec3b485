"""The work that the first release left unfinished on volumes, apps and databases becomes jobs."""

import json
from datetime import UTC, datetime

import sqlalchemy as sa

from stockade_gateway.apps.jobs import DeleteApp, jobs_of
from stockade_gateway.databases.catalog import SuperviseDatabase
from stockade_gateway.migrations import migrate
from stockade_gateway.volumes.attachments import SettleAttachment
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


def _insert(connection):
    for name, values in ROWS:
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
        *jobs_of("kept"),
        DeleteApp(app_id="doomed", asked_by=json.dumps(ASKER)),
        SuperviseDatabase(database_id="running"),
    )
    assert sorted(jobs) == sorted((job.kind, job.model_dump_json()) for job in wanted)
    assert (databases, deploys) == ([("running",)], [("failed",)])

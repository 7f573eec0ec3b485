"""Work that the first release left unfinished in the registry and in egress becomes jobs."""

from sqlalchemy import MetaData, Table, text
from sqlalchemy.sql import sqltypes

from stockade_gateway.core.tables import now
from stockade_gateway.egress.delivery import DeliverOrgEgress
from stockade_gateway.migrations import migrate
from stockade_gateway.templates.jobs import RollOut, RunBuild
from stockade_services import database

FILLERS = {sqltypes.String: "", sqltypes.LargeBinary: b"", sqltypes.DateTime: now(), sqltypes.JSON: {}}


def add(connection, name, /, **values):
    table = Table(name, MetaData(), autoload_with=connection)
    required = {
        column.name: next((value for kind, value in FILLERS.items() if isinstance(column.type, kind)), 0)
        for column in table.columns
        if not column.nullable
    }
    connection.execute(table.insert().values(required | values))


def old_rows(connection):
    for org, settled in (("behind", 1), ("current", 2)):
        add(connection, "orgs", id=org, slug=org, name=org)
        add(connection, "egress_settings", org_id=org, revision=2, settled_revision=settled)
    for status in ("running", "done"):
        add(connection, "template_builds", id=status, status=status)
    add(connection, "generations", id="waiting", state="approved")
    add(connection, "generations", id="serving", state="approved", serving_since=now())


async def test_unfinished_builds_rollouts_and_deliveries_are_queued(tmp_path):
    async with database.open_engine(f"sqlite+aiosqlite:///{tmp_path}/gateway.db") as engine:
        for revision in ("templates_0001", "egress_0001"):
            await migrate(engine, revision)
        async with engine.begin() as connection:
            await connection.run_sync(old_rows)
        await migrate(engine)
        async with engine.connect() as connection:
            jobs = set(map(tuple, await connection.execute(text("SELECT kind, arguments FROM jobs"))))
            hosts = set(await connection.scalars(text("SELECT hosts FROM generations")))
    wanted = (RunBuild(build_id="running"), RollOut(generation="waiting"), DeliverOrgEgress(org_id="behind"))
    assert jobs == {(job.kind, job.model_dump_json()) for job in wanted}
    assert hosts == {None}

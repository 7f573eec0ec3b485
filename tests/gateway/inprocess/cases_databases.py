"""Managed databases."""

from tests.gateway.inprocess.cases import case
from tests.gateway.inprocess.hosting import new_database
from tests.gateway.inprocess.rig import ok

ONE = "/v1/databases/{database_id}"
GRANTS = "SELECT grantee_id FROM database_grants WHERE org_id = :org"


def column(name):
    return f"SELECT {name} FROM databases WHERE org_id = :org AND NOT is_restore_test"


async def only_database(rig, org):
    """Those of earlier cases are left without their jobs, which would keep the rig busy."""
    await rig.sql("DELETE FROM jobs WHERE kind = 'supervise_database'")
    return await new_database(rig, org)


@case("POST /v1/databases", "database.created", column("id"))
async def create_database(rig, org):
    ok(await rig.operator.patch(f"/v1/orgs/{org.id}", json={"allow_persistent": True}))
    return lambda: org.post("/v1/databases")


@case(f"PATCH {ONE}", "database.changed", column("always_on"))
async def change_database(rig, org):
    path = await only_database(rig, org)
    return lambda: org.patch(path, json={"always_on": True})


@case(f"DELETE {ONE}", "database.deleted", column("id"))
async def delete_database(rig, org):
    path = await only_database(rig, org)
    return lambda: org.delete(path)


def action(name, event, probe, **options):
    @case(f"POST {ONE}/{name}", event, probe)
    async def act(rig, org):
        path = await only_database(rig, org)
        return lambda: org.post(f"{path}/{name}", **options)


action("wake", "database.wake_requested", column("last_used_at"))
action("reset-credentials", "database.credentials_reset", column("password_reset_at"))
action("clone", "database.created", column("count(*)"))
action("restore-test", "database.restore_test_started", column("restore_test_due_at"))
action(
    "failover",
    "database.failover_requested",
    column("phase = 'failing_over' OR restore_from IS NOT NULL"),
    params={"wait": False},
)


@case(f"POST {ONE}/grants", "database.granted", GRANTS)
async def grant(rig, org):
    path, sandbox_id = await only_database(rig, org), await org.sandbox()
    return lambda: org.post(f"{path}/grants", json={"sandbox_id": sandbox_id})


@case(f"DELETE {ONE}/grants/{{grantee_id}}", "database.grant_revoked", GRANTS)
async def revoke(rig, org):
    path, sandbox_id = await only_database(rig, org), await org.sandbox()
    ok(await org.post(f"{path}/grants", json={"sandbox_id": sandbox_id}))
    return lambda: org.delete(f"{path}/grants/{sandbox_id}")

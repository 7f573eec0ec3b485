"""Events leave the database whole and in order, whatever befalls auditd or the gateway."""

import asyncio
import tempfile
from pathlib import Path

from stockade_gateway.core.peers import Peers
from stockade_gateway.wiring.daemon import opened
from stockade_services.errors import TimedOut
from stockade_services.home import Home
from tests.gateway.inprocess.rig import ok, running_rig, until


async def new_key(org, name="ci"):
    return ok(await org.post("/v1/keys", json={"name": name}))


async def test_changes_go_on_while_auditd_is_down_and_arrive_in_order_after_a_restart(rig, org):
    rig.auditd.down = True
    keys = [await new_key(org, str(number)) for number in range(5)]
    ok(await org.delete(f"/v1/keys/{keys[0]['id']}"))
    await rig.stop()
    rig.auditd.down = False
    await rig.start()
    assert [one["details"]["name"] for one in await rig.events("key.created", org)] == ["first", *"01234"]
    assert len(await rig.events("key.revoked", org)) == 1
    assert not list(rig.home.state("gateway").glob("outbox*"))


async def test_a_gateway_relays_what_another_left_in_the_database(postgres_url):
    async with running_rig(database_url=postgres_url) as gone:
        org = await gone.new_org()
        await gone.gateway.relay.flush()
        gone.auditd.down = True
        key = await new_key(org)
        await gone.stop()
        gone.auditd.down = False
        with tempfile.TemporaryDirectory() as empty:  # As when a pod is replaced.
            settings = gone.settings.model_copy(update={"home": Home(Path(empty))})
            async with opened(settings, Peers(settings, gone.connect)):
                await until(lambda: key["id"] in [one["resource"]["id"] for one in gone.auditd.log])


async def test_an_event_that_is_taken_out_of_the_database_leaves_a_gap(rig, org):
    rig.auditd.down = True
    await new_key(org)
    await rig.sql("DELETE FROM pending_events")
    await new_key(org)
    rig.auditd.down = False
    await rig.gateway.relay.flush()
    assert "the log lacks event" in rig.auditd.faults_in_numbering()[0]
    rig.auditd.faults_in_numbering = list


async def test_changes_made_at_once_are_numbered_without_a_gap_or_a_repeat(database_url):
    async with running_rig(database_url=database_url if "postgres" in database_url else None) as rig:
        orgs = [await rig.new_org() for _ in range(3)]
        await asyncio.gather(*(new_key(org) for org in orgs * 15))
        assert [len(await rig.events("key.created", org)) for org in orgs] == [16] * 3
        assert rig.auditd.faults_in_numbering() == []


async def test_breaking_glass_waits_for_auditd_and_its_failure_is_recorded(rig, org):
    path, body = f"/v1/orgs/{org.id}/break-glass", {"reason": "an outage"}
    key = rig.caller(ok(await rig.operator.post(path, json=body))["api_key"])
    rig.auditd.down = True
    for refused in (await rig.operator.post(path, json=body), await key.get("/v1/sandboxes")):
        assert (refused.status_code, refused.json()["code"]) == (503, "audit_unavailable")
    rig.auditd.down = False

    async def outcomes(name, log):
        return [(one["outcome"]["status"], one["outcome"]["reason"]) for one in await rig.events(name, log)]

    failed = ("failed", "audit_unavailable")
    assert await outcomes("break_glass.opened", org) == [("completed", ""), failed]
    assert await outcomes("break_glass.opened", "") == [("completed", ""), failed]
    assert await outcomes("break_glass.used", org) == [failed]
    assert len(ok(await org.get("/v1/keys"))) == 2


async def test_a_key_is_not_shown_when_auditd_fails_just_after_it_was_made(rig, org):
    append = rig.auditd.Append

    def lose_the_answer(request, context):
        append(request, context)
        if request.events:
            raise TimedOut("auditd did not answer.")
        return append(request, context)

    rig.auditd.Append = lose_the_answer
    assert (
        await rig.operator.post(f"/v1/orgs/{org.id}/break-glass", json={"reason": "x"})
    ).status_code == 503
    rig.auditd.Append = append
    opened = await rig.events("break_glass.opened", org)
    assert [one["outcome"]["status"] for one in opened] == ["completed", "failed"]


async def test_removing_an_operator_records_the_end_of_each_key_in_its_own_log(rig, org):
    leaver = rig.caller(ok(await rig.operator.post("/v1/operators", json={"name": "leaver"}))["api_key"])
    key = ok(await leaver.post(f"/v1/orgs/{org.id}/break-glass", json={"reason": "an outage"}))
    ok(await rig.operator.delete("/v1/operators/leaver"))
    (theirs,), (own,) = await rig.events("key.revoked", org), await rig.events("key.revoked", "")
    assert (theirs["resource"]["id"], theirs["outcome"]["reason"]) == (key["id"], "operator_removed")
    assert own["details"] == {"name": "leaver"}

"""Kills every changing request before and after each of its commits, and finds the change with its event."""

import importlib
import itertools
from pathlib import Path

import pytest
import pytest_asyncio
from fastapi.routing import iter_route_contexts

from stockade_gateway.identity.api_keys import ApiKeys
from stockade_gateway.identity.events import KeyRevoked
from stockade_gateway.wiring.faces import app_of
from tests.gateway.inprocess.cases import CASES, EXEMPT
from tests.gateway.inprocess.faults import killed_at
from tests.gateway.inprocess.rig import ok, running_rig
from tests.gateway.inprocess.services import Hostd
from tests.harness.postgres import new_database

MODULES = [
    importlib.import_module(f"{__package__}.{path.stem}")
    for path in sorted(Path(__file__).parent.glob("cases_*.py"))
]
# A file of cases may name a `HOST`: a subclass of `Hostd` with the guest's methods that they need.
HOST = type("Host", (*{module.HOST: 0 for module in MODULES if hasattr(module, "HOST")}, Hostd), {})
SETTINGS = {name: value for module in MODULES for name, value in getattr(module, "SETTINGS", {}).items()}

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=["sqlite", "postgresql"])
async def rig(request, kms):
    settings = {**SETTINGS, "keys": {"kms": kms.access}}
    if request.param == "postgresql":
        settings |= {"database_url": new_database(request.getfixturevalue("postgres_server")), "fleet": True}
    async with running_rig(HOST, hosts=2, **settings) as made:
        # The second host is for cases that drain one, so it is given to an org that runs nothing.
        ok(await made.operator.patch("/v1/hosts/host-002", json={"dedicated_org": (await made.new_org()).id}))
        yield made


async def _stop_upkeep(rig, org):
    """Each run has an org of its own, whose apps and databases would otherwise slow all later runs."""
    await rig.sql("DELETE FROM jobs WHERE org_id = :org AND kind LIKE 'supervise%'", org=org.id)
    await rig.sql("DELETE FROM database_grants WHERE org_id = :org", org=org.id)


async def _outcomes(rig, case):
    """`(where it was killed, changed, recorded)`, until a run has no commit left to be killed at."""
    for commit, after in ((n, after) for n in itertools.count(1) for after in (False, True)):
        org = await rig.new_org()
        call = await case.prepare(rig, org)

        async def state(org=org):
            events = [one for log in (org, "") for one in await rig.events(case.event, log)]
            done = [one for one in events if one["outcome"]["status"] in ("started", "completed")]
            return await rig.sql(case.probe, org=org.id), len(done)

        before = await state()
        with killed_at(rig.store.engine, commit, after=after) as kill:
            response = await call()
        if case.by_host:
            await rig.reconcile()
        now = await state()
        where = f"{'after' if after else 'before'} commit {commit}" if kill.happened else "nowhere"
        undone = await rig.events(case.undone_by, org)
        await _stop_upkeep(rig, org)
        yield where, now[0] != before[0], now[1] > before[1] + len(undone)
        if not kill.happened:
            assert response.status_code < 400, response.text
            assert rig.last_route == case.route
            return


@pytest.mark.parametrize("name", CASES)
async def test_a_change_and_its_event_are_found_together_or_not_at_all(rig, name):
    if CASES[name].fleet and not rig.store.shared:
        call = await CASES["POST /v1/hosts add_host host.added"].prepare(rig, await rig.new_org())
        assert (await call()).json()["code"] == "not_a_fleet"
        return
    outcomes = [outcome async for outcome in _outcomes(rig, CASES[name])]
    assert [(where, changed, recorded) for where, changed, recorded in outcomes if changed != recorded] == []
    assert outcomes[-1] == ("nowhere", True, True)
    assert len(outcomes) > 1, "it committed nothing, so nothing was tested"


async def test_every_route_that_can_change_something_has_a_case(rig):
    routes = {
        f"{method} {route.path}"
        for route in iter_route_contexts(app_of(rig.gateway).routes)
        for method in route.methods or ()
        if method not in ("GET", "HEAD", "OPTIONS")
    }
    covered = {case.route for case in CASES.values()}
    assert sorted(routes - covered - EXEMPT.keys()) == [], "give each a case, or say why it is exempt"
    assert sorted((covered | EXEMPT.keys()) - routes) == []


async def test_the_test_fails_when_an_event_is_committed_after_its_change(rig, monkeypatch):
    async def revoke(self, principal, key_id):
        await rig.sql("UPDATE api_keys SET revoked_at = created_at WHERE id = :id", id=key_id)
        await rig.store.record(principal, KeyRevoked(key_id, name="ci"))

    monkeypatch.setattr(ApiKeys, "revoke", revoke)
    case = CASES["DELETE /v1/keys/{key} revoke_key key.revoked"]
    assert ("after commit 1", True, False) in [outcome async for outcome in _outcomes(rig, case)]

"""What a provider's word gives, and what ends with it."""

from datetime import timedelta
from urllib.parse import urljoin, urlsplit

import pytest
import pytest_asyncio
from hypothesis import given
from hypothesis import strategies as st

from stockade_evidence.controls.control import Context
from stockade_evidence.controls.history import History
from stockade_evidence.controls.leavers import Leavers
from stockade_evidence.controls.record import Record, Window
from stockade_evidence.controls.second_factor import SecondFactor
from stockade_evidence.controls.thresholds import Thresholds
from stockade_gateway.console.destinations import destination
from stockade_gateway.core.tables import now
from stockade_gateway.identity import authentication
from stockade_gateway.sign_in import vouching
from stockade_gateway.sign_in.policy import NewProvider
from stockade_gateway.sign_in.vouching import CheckPerson
from stockade_services.errors import Unavailable
from tests.gateway.inprocess.rig import ok, running_rig
from tests.gateway.inprocess.test_grants import Host
from tests.harness.markers import files_holding
from tests.sign_in.stand_in import ISSUER, PROVIDER, RULE, VERIFIER, StandIn, exchange

OPERATORS = {"issuer": ISSUER, "client_id": "stockade", "client_secret": "theirs", "groups": ["admins"]}
shared = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def rig():
    async with running_rig(Host, sign_in={"operators": OPERATORS}) as made:
        yield made


@pytest_asyncio.fixture(loop_scope="module")
async def idp(rig):
    return await StandIn(rig, await rig.new_org(claimed=True)).set_up()


async def state(caller):
    reply = await caller.get("/v1/me")
    return "works" if reply.is_success else reply.json()["code"]


async def made_by(rig, caller, *scopes):
    return rig.caller(ok(await caller.post("/v1/keys", json={"name": "k", "scopes": scopes}))["api_key"])


async def check(idp, name):
    query = "SELECT id FROM people WHERE subject = :name AND org_id = :org"
    ((person_id,),) = await idp.rig.sql(query, name=name, org=idp.org.id if idp.org else "")
    return await idp.rig.gateway.vouching.check(CheckPerson(person_id=person_id))


@shared
async def test_every_key_that_a_person_made_names_them_and_ends_with_them(rig, idp):
    ada, lin = await idp.sign_in("ada"), await idp.sign_in("lin")
    child = await made_by(rig, ada, "admin")
    grandchild = await made_by(rig, child, "sandboxes")
    await ada.sandbox()
    await grandchild.sandbox()
    actors = [event["actor"] for event in await rig.events("sandbox.created", idp.org)]
    assert [(actor["person"], actor["authentication"]) for actor in actors] == [
        ("ada@corp.test", "oidc+second_factor"),
        ("ada@corp.test", "api_key"),
    ]
    stranger = await rig.new_org()
    assert (await stranger.delete(f"/v1/people/{actors[0]['person_id']}")).status_code == 404
    assert ok(await stranger.get("/v1/people")) == []
    ok(await lin.delete("/v1/people/ada@corp.test"))
    callers = (ada, child, grandchild, lin, idp.org)
    assert [await state(one) for one in callers] == ["session_ended", *["key_revoked"] * 2, *["works"] * 2]
    assert "You were removed" in (await idp.visit("ada")).text
    ok(await lin.post("/v1/people/ada@corp.test/readmit"))
    assert [await state(await idp.sign_in("ada")), await state(child)] == ["works", "key_revoked"]


@shared
@pytest.mark.parametrize("groups", [None, ["alumni"]])
async def test_keys_stop_when_the_provider_drops_their_owner_and_end_after_90_days(
    rig, idp, groups, monkeypatch
):
    ada = await idp.sign_in("ada")
    key = await made_by(rig, ada, "sandboxes")

    async def drop():
        idp.accounts = {"ada": groups} if groups else {}
        return await check(idp, "ada")

    assert await drop() > 89 * 86_400
    assert [await state(ada), await state(key)] == ["session_ended", "owner_suspended"]
    await idp.sign_in("ada")
    assert [await state(ada), await state(key)] == ["session_ended", "works"]
    monkeypatch.setattr(vouching, "REMOVED_AFTER", timedelta(0))
    assert await drop() is None
    assert await state(key) == "key_revoked"


@shared
async def test_someone_who_loses_a_group_loses_what_it_gave(rig, idp):
    ada = await idp.sign_in("ada")
    keys = [await made_by(rig, ada, scope) for scope in ("admin", "sandboxes")]
    idp.accounts["ada"] = ["engineers"]
    await check(idp, "ada")
    assert [await state(one) for one in (ada, *keys)] == ["session_ended", "owner_suspended", "works"]


@shared
async def test_access_runs_out_while_the_provider_is_silent(rig, idp, monkeypatch):
    ada = await idp.sign_in("ada")
    key = await made_by(rig, ada, "sandboxes")
    idp.down = True
    with pytest.raises(Unavailable):
        await check(idp, "ada")
    for minutes, expected in {
        14: ["works", "works"],
        16: ["session_ended", "works"],
        24 * 60 + 1: ["session_ended", "owner_suspended"],
    }.items():
        monkeypatch.setattr(authentication, "now", lambda ahead=timedelta(minutes=minutes): now() + ahead)
        assert [await state(ada), await state(key)] == expected


@shared
async def test_a_session_that_cannot_be_checked_lasts_an_hour(idp, monkeypatch):
    idp.refreshes = False
    ada = await idp.sign_in("ada")
    for minutes, expected in ((59, "works"), (61, "session_ended")):
        monkeypatch.setattr(authentication, "now", lambda ahead=timedelta(minutes=minutes): now() + ahead)
        assert await state(ada) == expected


@shared
async def test_demanding_a_second_factor_ends_sessions_and_is_not_undone_by_omission(idp):
    ada = await idp.sign_in("ada", amr=["pwd"])
    await idp.set_up(second_factor=True)
    assert await state(ada) == "session_ended"
    await idp.set_up(acr_values=["gold"])
    assert "second factor" in (await idp.visit("ada", amr=["pwd"], acr="silver")).text
    assert await state(await idp.sign_in("ada", amr=["pwd"], acr="gold")) == "works"


@pytest.mark.parametrize(
    ("amr", "counts"),
    [("mfa", True), ("pwd otp", True), ("hwk pin", True), ("otp", False), ("pwd pin", False), ("", False)],
)
def test_a_second_factor_is_of_a_second_kind(amr, counts):
    assert NewProvider(**PROVIDER).had_second_factor(amr.split(), None) is counts


@shared
async def test_an_operator_who_is_removed_takes_their_keys_and_cannot_come_back(rig):
    idp, org = StandIn(rig), await rig.new_org()
    assert "in no group" in (await idp.visit("eve", ["engineers"])).text
    grace = await idp.sign_in("grace")
    assert (await grace.get("/v1/sandboxes")).status_code == 403
    glass = rig.caller(
        ok(await grace.post(f"/v1/orgs/{org.id}/break-glass", json={"reason": "r"}))["api_key"]
    )
    first = rig.caller(ok(await grace.post("/v1/orgs", json={"name": "new"}))["api_key"])
    claimed = rig.caller(ok(await first.post("/v1/keys/claim"))["api_key"])
    named = rig.caller(ok(await grace.post("/v1/operators", json={"name": "spare"}))["api_key"])
    ok(await rig.operator.delete("/v1/operators/grace@corp.test"))
    states = [await state(one) for one in (grace, glass, claimed, named)]
    assert states == ["session_ended", "key_revoked", "works", "works"]
    assert "You were removed" in (await idp.visit("grace")).text
    ok(await rig.operator.post("/v1/people/grace@corp.test/readmit"))
    assert ok(await (await idp.sign_in("grace")).get("/v1/me"))["name"].startswith("grace@corp.test+")


@shared
async def test_an_operators_key_cannot_choose_who_signs_in_to_an_org(rig):
    org = await rig.new_org()
    for path, body in (("/v1/identity-provider", PROVIDER), ("/v1/workloads/ci", RULE)):
        assert (await org.put(path, json=body)).json()["code"] == "unclaimed_key"


@shared
async def test_a_name_is_not_an_identity_and_stays_text(idp):
    await idp.sign_in("ada")
    await idp.sign_in("eve", ["engineers"], email="ada@corp.test")
    assert (await idp.org.delete("/v1/people/ada@corp.test")).json()["code"] == "ambiguous_name"
    unverified = await idp.sign_in("mal", email="boss@corp.test", email_verified=False)
    assert ok(await unverified.get("/v1/me"))["person"] == "mal"
    assert "&lt;b&gt;" in (await idp.visit("x", [], email="<b>")).text


@shared
async def test_an_answer_counts_only_in_the_browser_and_for_the_provider_that_began_it(rig, idp):
    other, browser = await StandIn(rig, await rig.new_org(claimed=True)).set_up(), rig.caller("none")
    begun = await browser.post("/console/sign-in/provider", data={"org": idp.org.slug})
    state_sent = begun.headers["refresh"].partition("state=")[2].partition("&")[0]
    cookie = {"Cookie": begun.headers["set-cookie"].partition(";")[0]}
    for org, headers in ((idp.org, {}), (other.org, cookie)):
        path = f"/console/sign-in/orgs/{org.slug}?code=ada&state={state_sent}"
        assert "another browser" in (await rig.caller("none").get(path, headers=headers)).text
    foreign = {"Sec-Fetch-Site": "cross-site"}
    assert (await browser.post("/console/sign-in/provider", data={}, headers=foreign)).status_code == 403


@shared
async def test_a_terminals_code_works_once_and_only_for_that_terminal(rig, idp):
    code = await idp.code("ada")
    replies = [
        await rig.caller("none").post("/v1/sessions/terminal", json={"code": code, "verifier": verifier})
        for verifier in ("w" * 43, VERIFIER, VERIFIER)
    ]
    assert [reply.status_code for reply in replies] == [401, 201, 401]


@shared
async def test_the_client_secret_is_sealed_and_goes_to_no_other_client(rig, idp):
    secret = PROVIDER["client_secret"]
    assert secret not in (await idp.org.get("/v1/identity-provider")).text
    assert secret not in str(await rig.events("identity_provider.saved"))
    assert files_holding(secret.encode(), rig.home.path) == []
    moved = PROVIDER | {"client_id": "other", "client_secret": None}
    assert "Give the client_secret" in (await idp.org.put("/v1/identity-provider", json=moved)).text
    assert ok(await idp.org.get("/v1/identity-provider"))["client_id"] == "stockade"


@shared
async def test_a_grant_to_a_person_or_a_workload_holds_for_each_of_its_sessions(rig, idp):
    async def may_use(caller):
        reply = await caller.post("/v1/sandboxes", json={"egress": {"secrets": ["token"]}})
        assert reply.is_success or reply.json()["code"] == "not_granted", reply.text
        return reply.is_success

    ok(await (await idp.sign_in("ada")).put("/v1/secrets/token", json={"host": "api.test", "value": "v"}))
    rule = ok(await idp.org.put("/v1/workloads/ci", json=RULE))["id"]

    async def new_sessions():
        job = rig.caller(ok(await exchange(rig, rule))["api_key"])
        return [await may_use(one) for one in (await idp.sign_in("ada"), await idp.sign_in("lin"), job)]

    assert await new_sessions() == [True, False, False]
    for grantee in ("person:lin@corp.test", "workload:ci"):
        ok(await idp.org.post("/v1/grants", json={"resource": "secret:token", "grantee": grantee}))
    assert await new_sessions() == [True, True, True]


@shared
async def test_the_controls_read_what_the_gateway_records(rig, idp):
    async def verdicts(*, without=""):
        await rig.gateway.relay.flush()
        ours = (one for one in rig.auditd.log if one["tenant"]["org_id"] == idp.org.id)
        records, history = [Record.of(one) for one in ours if one["event"] != without], History()
        for record in records:
            history.add(record)
        context = Context(Window(now() - timedelta(hours=1), now()), history, Thresholds(), now())
        controls = SecondFactor(context), Leavers(context)
        for control in controls:
            for record in records:
                control.see(record)
            control.finish()
        return [control.result(missing=0)["result"] for control in controls]

    await made_by(rig, await idp.sign_in("ada"), "sandboxes")
    ok(await idp.org.delete("/v1/people/ada@corp.test"))
    assert await verdicts() == ["pass", "pass"]
    await idp.sign_in("lin", amr=["pwd"])
    assert await verdicts(without="key.revoked") == ["fail", "fail"]


async def test_a_restore_loosens_nothing():
    async with running_rig() as rig:
        idp, rotated = [await StandIn(rig, await rig.new_org(claimed=True)).set_up() for _ in range(2)]
        org, sessions = idp.org, [await idp.sign_in(name) for name in ("stays", "removed", "dropped")]
        keys = [await made_by(rig, session, "sandboxes") for session in sessions]
        narrowed, deleted = [ok(await org.put(f"/v1/workloads/{name}", json=RULE))["id"] for name in "ab"]
        job = rig.caller(ok(await exchange(rig, deleted))["api_key"])
        backup = rig.backup()
        lost_key = ok(await (await idp.sign_in("brief")).post("/v1/keys", json={"name": "k"}))["id"]
        for name in ("removed", "brief"):
            ok(await org.delete(f"/v1/people/{name}@corp.test"))
        del idp.accounts["dropped"]
        await check(idp, "dropped")
        idp.accounts["dropped"] = ["admins"]
        late_key = ok(await sessions[0].post("/v1/keys", json={"name": "late"}))["id"]
        await idp.set_up(second_factor=True, client_secret=None)
        await rotated.set_up(client_secret="a-new-one")
        ok(await org.put("/v1/workloads/a", json=RULE | {"claims": {"repository": "acme/other"}}))
        ok(await org.delete("/v1/workloads/b"))

        lost = await rig.restore(backup)
        assert [await state(one) for one in sessions] == ["session_ended"] * 3
        assert [await state(one) for one in (*keys[1:], job)] == [
            "key_revoked",
            "owner_suspended",
            "key_revoked",
        ]
        assert [(await exchange(rig, rule)).status_code for rule in (narrowed, deleted)] == [401, 401]
        for key_id in (lost_key, late_key):
            assert len(await rig.events("key.revoked", resource=key_id)) == 1
        assert any(f"client secret of {rotated.org.slug}" in sentence for sentence in lost)
        assert "lost its client secret" in (await rotated.visit("ada")).text
        idp.attach()
        await rig.gateway.issuers.of(org.id, ISSUER).published(max_age=0)
        await check(idp, "stays")
        assert await state(keys[0]) == "works"
        for name in ("removed", "brief"):
            assert "You were removed" in (await idp.visit(name)).text
        assert "second factor" in (await idp.visit("stays", amr=["pwd"])).text


@given(st.lists(st.sampled_from(["/console", "/", "\\", "..", "%2e", "@", "a", "?", "#", "\n", "\t", ":"])))
def test_a_destination_never_leaves_the_console(parts):
    reached = urlsplit(urljoin("https://gateway.test/console/sign-in", destination("".join(parts))))
    assert reached.netloc == "gateway.test" and f"{reached.path}/".startswith("/console/")
    assert not {"\\", "%"} & set(reached.path)

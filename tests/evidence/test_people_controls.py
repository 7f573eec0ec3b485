"""The second factor, leavers, and people in the access review."""

import pytest

from stockade_evidence.controls.second_factor import BY_KEY_ALONE, SECOND_FACTOR
from stockade_evidence.controls.standing import Standing
from stockade_evidence.entry import PLATFORM_LOG, format_time
from tests.auditd.logbook import ORG, event
from tests.evidence.breaks import add, alter, both, drop, move, put
from tests.evidence.story import DAY, NOON, assessment, at, on_sandbox, results


def made(name, resource, seconds, /, *, org=ORG, by=None, **details):
    one = event(name, resource, org=org, kind=name.partition(".")[0], at=at(seconds), details=details)
    return acting(one, *by) if by else one


def acting(one, kind, who, person="", method=""):
    actor = one.actor
    actor.type, actor.id, actor.person_id, actor.person, actor.authentication = (
        kind,
        who,
        person,
        person[4:],
        method,
    )
    return one


ADA = ("api_key", "ses_1", "usr_ada", SECOND_FACTOR)
GRACE = ("operator", "op_grace", "usr_grace", SECOND_FACTOR)
BEFORE = -2 * DAY.total_seconds()


def leaving_day():
    facts = {"name": "ada", "issuer": "https://id.test", "scopes": ["admin"], "second_factor": True}
    owned = {"scopes": ["sandboxes"], "person_id": "usr_ada"}
    return {
        "provider": made("identity_provider.saved", "idp_1", BEFORE),
        "operators' provider": made("identity_provider.saved", "idp_2", BEFORE, org=""),
        "org": made("org.created", ORG, BEFORE, org=""),
        "signed in": made("person.signed_in", "usr_ada", 0, by=("person", "usr_ada", *ADA[2:]), **facts),
        "session": made("key.created", "ses_1", 0, expires_at=at(4 * 3600).isoformat(), **owned),
        "console": made("console.signed_in", "ses_1", 1, by=ADA),
        "key": made("key.created", "key_1", 2, by=ADA, name="cron", **owned),
        "use": acting(on_sandbox("sandbox.created", 3), "api_key", "key_1", "usr_ada", "api_key"),
        "suspended": made("person.suspended", "usr_ada", 100),
        "session ended": made("key.revoked", "ses_1", 100),
        "removed": made("person.removed", "usr_ada", 1000),
        "key ended": made("key.revoked", "key_1", 1000),
        "act": made("host.added", "host2", 5, org="", by=GRACE),
        "backed": made("key.created", "key_2", 6, by=GRACE, operator_id="op_grace"),
        "operator removed": made("operator.removed", "op_grace", 500, org=""),
        "backed ended": made("key.revoked", "key_2", 500),
    }


BY_KEY = both(put("console", "actor.authentication", ""), put("console", "actor.id", "key_9"))
BREAKS = {
    "a password alone": ("second-factor", "usr_ada", put("signed in", "actor.authentication", "oidc")),
    "a key in the console": ("second-factor", "key_9", BY_KEY),
    "the provider deleted first": (
        "second-factor",
        "key_9",
        both(BY_KEY, add(made("identity_provider.deleted", "idp_1", 0.5))),
    ),
    "the provider's record expired": ("second-factor", "key_9", both(BY_KEY, drop("provider"))),
    "an operator's key": ("second-factor", "op_grace", put("act", "actor.authentication", "")),
    "a key that outlives its owner": ("leavers", "key_1", drop("key ended")),
    "a key revoked an hour late": ("leavers", "key_1", move("key ended", at(4600))),
    "a key left from an earlier period": (
        "leavers",
        "key_1",
        both(drop("key ended"), move("key", at(BEFORE)), move("removed", at(BEFORE + 9))),
    ),
    "a session that outlives a suspension": ("leavers", "ses_1", move("session ended", at(1000))),
    "a suspended key that is used": ("leavers", "usr_ada", move("use", at(200))),
    "a key that outlives its operator": ("leavers", "key_2", drop("backed ended")),
    "break-glass that outlives its operator": (
        "leavers",
        "key_3",
        add(made("break_glass.opened", "key_3", 7, by=GRACE, expires_at=at(3600).isoformat())),
    ),
}
LAWFUL = {
    "nothing amiss": both(),
    "a request in flight": move("use", at(130)),
    "a key that had expired": both(drop("key ended"), alter("key", expires_at=at(900).isoformat())),
    "a return": both(
        move("use", at(300)),
        add(
            made(
                "person.signed_in",
                "usr_ada",
                200,
                by=ADA,
                name="ada",
                issuer="i",
                scopes=[],
                second_factor=True,
            )
        ),
    ),
    "a pipeline's operator key": add(made("change.gated", "c0ffee", 9, org="", by=("operator", "op_ci"))),
}


async def judged(logbook, edit, log=PLATFORM_LOG):
    edit(day := leaving_day())
    await logbook.live(*day.values())
    found = await results(logbook, log=log)
    return {name: found[name] for name in ("second-factor", "leavers")}


@pytest.mark.parametrize("case", BREAKS)
async def test_each_break_fails_its_control_alone_and_names_the_culprit(logbook, case):
    control, culprit, edit = BREAKS[case]
    found = await judged(logbook, edit)
    assert [name for name in found if found[name]["result"] == "fail"] == [control]
    assert {exception["culprit"] for exception in found[control]["exceptions"]} == {culprit}


@pytest.mark.parametrize("case", LAWFUL)
async def test_what_is_allowed_passes(logbook, case):
    assert {control["result"] for control in (await judged(logbook, LAWFUL[case])).values()} == {"pass"}


async def test_keys_alone_are_never_a_pass(logbook):
    await logbook.live(made("key.created", "key_9", 0), made("console.signed_in", "key_9", 1))
    found = await results(logbook)
    assert [
        (found[name]["result"], found[name]["reported_apart"]) for name in ("second-factor", "leavers")
    ] == [
        ("no data", {BY_KEY_ALONE: 1}),
        ("no data", {"keys that no person owns": 1}),
    ]


async def test_the_access_review_lists_people_and_workloads_and_not_their_sessions(logbook):
    day = leaving_day()
    alter("signed in", second_factor=False)(day)
    rule = made("workload.saved", "wl_1", 1, by=ADA, name="ci", rule={"scopes": ["audit"]})
    job = [made("key.created", "ses_2", 8, workload_id="wl_1"), made("workload_token.exchanged", "wl_1", 8)]
    await logbook.live(*day.values(), rule, *job)

    async def review(until):
        return {row["id"]: row for row in (await assessment(logbook, end=at(until)))["access_review"]}

    early, late = await review(50), await review(200)
    assert early.keys() == {"usr_ada", "key_1", "key_2", "wl_1"}
    assert early["usr_ada"]["notes"] == ["last signed in without a second factor"]
    assert (early["key_1"]["owner"], early["key_1"]["notes"]) == ("ada", [])
    assert (early["wl_1"]["scopes"], early["wl_1"]["last_used_at"]) == (["audit"], format_time(at(8)))
    assert (
        late["usr_ada"]["status"] == "suspended"
        and "its owner is suspended or removed" in late["key_1"]["notes"]
    )
    assert late["wl_1"]["notes"] == ["its maker's access has ended"]


def test_a_session_stands_for_a_day_and_a_key_for_good():
    standing = Standing()

    def log(index, name, resource, when):
        header = {"sequence": index, "producer": "p", "recorded_at": format_time(when)}
        body = {"event": name, "event_id": "e", "occurred_at": format_time(when), "details": {}}
        body |= {"tenant": {"org_slug": "a"}, "outcome": {"status": "completed", "reason": ""}}
        standing.add(index, header, body | {"resource": {"id": resource, "type": "api_key"}})

    log(0, "key.created", "key_1", NOON)
    log(1, "key.created", "ses_1", NOON)
    log(2, "key.revoked", "ses_1", NOON + DAY / 2)
    assert standing.indexes() == {0, 1, 2}
    log(3, "key.revoked", "ses_1", NOON + 2 * DAY)
    assert standing.indexes() == {0}

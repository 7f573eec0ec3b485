"""The controls over backups and changes, which judge the platform and not an execution."""

import pytest

from tests.evidence.story import DAY, END, NOON, START, change, open_install, platform, results

OLD, MIDDLE, NEW = ("a" * 40, "b" * 40, "c" * 40)
MAIN = "acme/stockade/branches/main"


def gated(commit, base, when):
    details = {"base": base, "passed": True, "classification": "routine", "emergencies": [], "tickets": {}}
    return platform("change.gated", commit, when, **details)


def started(resource, commit, when):
    return platform(
        "service.started", resource, when, service="hostd", version="1", commit=commit, modified=False
    )


def well_run():
    protection = {"required_checks": ["gate"], "approving_reviews": 1, "code_owner_reviews": True}
    return {
        "first": started("hostd@a", OLD, NOON - 10 * DAY),
        "upgrade": started("hostd@b", NEW, NOON),
        "old": gated(OLD, "0" * 40, NOON - 10 * DAY),
        "middle": gated(MIDDLE, OLD, NOON - 5 * DAY),
        "new": gated(NEW, MIDDLE, NOON - 4 * DAY),
        "branch": platform(
            "branch_protection.recorded", MAIN, binds_admins=True, force_pushes=False, **protection
        ),
        "earlier test": platform("backup.tested", "bak1", NOON - 5 * DAY),
        "test": platform("backup.tested", "bak2", NOON),
    }


def alter(name, **details):
    return lambda events: change(events[name], **details)


def drop(*names):
    return lambda events: [events.pop(name) for name in names]


def fail_the_test(events):
    events["failed"] = platform("backup.tested", "bak3", NOON)
    events["failed"].outcome.status = "failed"


def both_tests_of(taken):
    return lambda events: [
        change(events[name], taken_at=taken.isoformat()) for name in ("test", "earlier test")
    ]


BREAKS = {
    "one old backup, tested again": ("restore-test", "backups", both_tests_of(NOON - 30 * DAY)),
    "a failed gate, recorded again as passed": (
        "change-management",
        "hostd@b",
        lambda events: [
            change(events["new"], passed=False),
            events.update(again=gated(NEW, MIDDLE, NOON + DAY)),
        ],
    ),
    "an emergency recorded again to restart its days": (
        "change-management",
        MIDDLE,
        lambda events: [
            events.update(again=gated(MIDDLE, OLD, NOON + DAY)),
            *(change(events[name], emergencies=["sha256:1"]) for name in ("middle", "again")),
        ],
    ),
    "a test that failed": ("restore-test", "bak3", fail_the_test),
    "a test that came late": ("restore-test", "backups", drop("earlier test")),
    "no test ever": ("restore-test", "backups", drop("earlier test", "test")),
    "no commit": ("change-management", "hostd@b", alter("upgrade", commit=None)),
    "uncommitted changes, from before the window": (
        "change-management",
        "hostd@a",
        alter("first", modified=True),
    ),
    "no gate result": ("change-management", "hostd@b", drop("new")),
    "a failed gate": ("change-management", "hostd@b", alter("new", passed=False)),
    "a failed gate on the way": ("change-management", "hostd@b", alter("middle", passed=False)),
    "a hole in the results": ("change-management", "hostd@b", drop("middle")),
    "a commit compared with itself": ("change-management", "hostd@b", alter("new", base=NEW)),
    "an emergency without its ticket": (
        "change-management",
        MIDDLE,
        alter("middle", emergencies=["sha256:1"]),
    ),
    "protection of another repository": (
        "change-management",
        "the deployed branch",
        alter("upgrade", repository="forge.test/acme/other", branch="main"),
    ),
    "protection of another branch": (
        "change-management",
        "the deployed branch",
        alter("upgrade", repository="forge.test/acme/stockade", branch="release"),
    ),
    "no protection": ("change-management", "the deployed branch", drop("branch")),
    "a gate that is optional": ("change-management", MAIN, alter("branch", required_checks=["tests"])),
    "no review": ("change-management", MAIN, alter("branch", approving_reviews=0)),
    "administrators exempt": ("change-management", MAIN, alter("branch", binds_admins=False)),
    "force pushes": ("change-management", MAIN, alter("branch", force_pushes=True)),
}


async def judged(home, events, start=START, end=END):
    async with open_install(home) as logbook:
        await logbook.live(*events.values())
        found = await results(logbook, start, end)
    return {name: found[name] for name in ("restore-test", "change-management")}


@pytest.mark.parametrize("case", BREAKS)
async def test_each_break_fails_its_control_and_names_the_culprit(tmp_path, case):
    control, culprit, edit = BREAKS[case]
    edit(events := well_run())
    found = await judged(tmp_path, events)
    assert [name for name in found if found[name]["result"] != "pass"] == [control]
    assert {exception["culprit"] for exception in found[control]["exceptions"]} == {culprit}


async def test_a_ticket_in_time_and_a_rollback_pass_and_each_version_is_mapped(tmp_path):
    events = well_run() | {"rollback": started("hostd@b", MIDDLE, NOON + DAY)}
    change(events["middle"], emergencies=["sha256:1"], classification="significant")
    change(events["rollback"], repository="forge.test/acme/stockade", branch="main")
    change(events["new"], tickets={"sha256:1": "INC-7"})
    found = await judged(tmp_path, events)
    assert {control["result"] for control in found.values()} == {"pass"}
    assert f"starts of hostd 1 at {MIDDLE[:12]} (significant)" in found["change-management"]["reported_apart"]


async def test_a_window_before_the_install_is_no_data(tmp_path):
    found = await judged(tmp_path, well_run(), NOON - 40 * DAY, NOON - 20 * DAY)
    assert {control["result"] for control in found.values()} == {"no data"}

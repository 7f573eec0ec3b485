"""Each check of the soak passes a sound history, and fails one that is broken in its way."""

import pytest

from tests.auditd.logbook import event as stored_event
from tests.auditd.logbook import open_logbook, read_lines, write_lines
from tests.chaos import checks
from tests.chaos.history import History, Span

LATE = 2 * checks.LATE_SECONDS


def event(name, resource, reason="", **details):
    return {"event": name, "resource": {"id": resource}, "outcome": {"reason": reason}, "details": details}


def sound():
    """`moved` woke on another host, `late` overran with an alert, and no caller heard of `unanswered`."""
    ends = {"moved": "client_kill", "late": "ttl_expired", "unanswered": "create_failed"}
    return History(
        spans={
            "moved": [Span("host-1", 0, 4), Span("host-2", 5, 9)],
            "late": [Span("host-1", 0, 10 + LATE)],
            "unanswered": [Span("host-2", 0, 1)],
        },
        deadlines={"moved": 10, "late": 10},
        flushed={"moved": ["one", "two"]},
        read_back={"moved": ["one", "two"]},
        snapshots={"snap": "mark"},
        restored={"snap": "mark"},
        events=[
            event("alert.raised", "late", "ttl_overrun"),
            event("alert.raised", "host-1", "host_silent"),
            *(event("sandbox.created", name, ttl_seconds=10) for name in ends),
            *(event("sandbox.destroyed", name, reason) for name, reason in ends.items()),
        ],
    )


def _drop(name, resource):
    return lambda history: history.events.remove(*history.by_resource(name)[resource])


def _add(*events):
    return lambda history: history.events.extend(events)


def _end_as(resource, reason):
    return lambda history: history.by_resource("sandbox.destroyed")[resource][0]["outcome"].update(
        reason=reason
    )


def _end_in_a_reboot(resource, host, reason="crashed"):
    def change(history):
        history.reboots.append(Span(host, 0, 1000))
        _end_as(resource, reason)(history)

    return change


def _see(name, *span):
    return lambda history: history.spans.setdefault(name, []).append(Span(*span))


BREAKAGES = {
    "ghost has 0 created and 0 destroyed": _see("ghost", "host-1", 0, 1),
    "moved has 0 created and 1 destroyed": _drop("sandbox.created", "moved"),
    "moved has 1 created and 0 destroyed": _drop("sandbox.destroyed", "moved"),
    "moved has 2 created and 1 destroyed": _add(event("sandbox.created", "moved", ttl_seconds=10)),
    "moved has 1 created and 2 destroyed": _add(event("sandbox.destroyed", "moved", "client_kill")),
    "unseen has 1 created and 0 destroyed": _add(event("sandbox.created", "unseen", ttl_seconds=10)),
    "moved was acknowledged, and no process": lambda history: history.spans.pop("moved"),
    "moved ran on host-2 and host-1 at once": _see("moved", "host-1", 8, 10),
    "moved ended as crashed": _end_as("moved", "crashed"),
    "late ended as crashed": _end_in_a_reboot("late", "another host"),
    "moved ended as host_shutdown": _end_in_a_reboot("moved", "host-2", "host_shutdown"),
    "moved lost 1 of its flushed writes": lambda history: history.read_back["moved"].pop(),
    "moved lost 2 of its flushed writes": lambda history: history.read_back.clear(),
    "moved ended as create_failed": _end_as("moved", "create_failed"),
    "snap held 'mark', and restoring it gave None": lambda history: history.restored.clear(),
    "snap held 'mark', and restoring it gave 'other'": lambda history: history.restored.update(snap="other"),
    "late outlived its deadline": _drop("alert.raised", "late"),
    "moved outlived its deadline": _see("moved", "host-1", 10, 10 + LATE),
    "unanswered outlived its deadline": _see("unanswered", "host-2", 2, 10 + LATE),
    "moved raised the alert stale_row": _add(event("alert.raised", "moved", "stale_row")),
    "an internal error": lambda history: history.surprises.append("an internal error"),
}


def test_a_sound_history_passes():
    assert checks.breaches(sound()) == []


@pytest.mark.parametrize("expected", BREAKAGES)
def test_a_broken_history_fails(expected):
    history = sound()
    BREAKAGES[expected](history)
    (breach,) = checks.breaches(history)
    assert breach.startswith(expected)


async def test_a_log_fails_if_it_was_altered_or_does_not_extend_an_earlier_checkpoint(tmp_path):
    async def exported(book, name, events):
        await book.add(*(stored_event() for _ in range(events)))
        export = await book.export(tmp_path / name)
        return export, (export / "checkpoint").read_text()

    async with open_logbook(tmp_path / "other home") as other, open_logbook(tmp_path / "home") as book:
        _, of_another_history = await exported(other, "other", 2)
        early, first = await exported(book, "early", 2)
        late, second = await exported(book, "late", 3)
        trust, stranger = await book.trust(), await other.trust()

    events, breaches = checks.read_verified(late, trust, [first, second])
    assert (len(events), breaches) == (5, [])
    for export, kept in ((early, second), (late, of_another_history)):
        (breach,) = checks.read_verified(export, trust, [kept])[1]
        assert "no longer extends" in breach
    assert "is failed" in checks.read_verified(late, stranger, [])[1][0]
    lines = read_lines(late)
    lines[3]["actor"]["subject"] = "someone else"
    write_lines(late, lines)
    assert "is failed" in checks.read_verified(late, trust, [])[1][0]

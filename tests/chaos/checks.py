"""What must hold of a history. Each check yields a sentence for each breach."""

from itertools import combinations

from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.export import verify_export
from stockade_evidence.merkle import Frontier
from tests.harness.programs import PATIENCE

LATE_SECONDS = 5 * PATIENCE
"""How long after its deadline a machine may still be on its way out."""
_SIGHTING_SECONDS = 0.5
"""A cgroup can be seen, or a sighting dated, this long after its last process was killed."""
_ASKED_FOR = {"client_kill", "ttl_expired", "create_failed"}
_BY_A_REBOOT = {"crashed", "host_shutdown"}
_EXCUSED_ALERTS = {"host_silent", "ttl_overrun"}


def each_machine_is_recorded_once(history):
    created, destroyed = history.by_resource("sandbox.created"), history.by_resource("sandbox.destroyed")
    for name in sorted({*history.spans, *history.deadlines, *created, *destroyed}):
        counts = len(created[name]), len(destroyed[name])
        if counts != (1, 1):
            yield f"{name} has {counts[0]} created and {counts[1]} destroyed events"


def each_acknowledged_machine_was_seen(history):
    """Without this, a witness that saw nothing would pass."""
    for name in sorted(history.deadlines.keys() - history.spans.keys()):
        yield f"{name} was acknowledged, and no process of it was seen"


def no_machine_ran_twice_at_once(history):
    for name, spans in history.spans.items():
        for one, other in combinations(spans, 2):
            if one.first < other.last and other.first < one.last:
                yield f"{name} ran on {one.host} and {other.host} at once"


def no_fault_ended_a_machine(history):
    for name, events in history.by_resource("sandbox.destroyed").items():
        for reason in (event["outcome"]["reason"] for event in events):
            if reason in _BY_A_REBOOT and name not in history.flushed and _met_a_reboot(history, name):
                continue
            if reason not in _ASKED_FOR or (reason == "create_failed" and name in history.deadlines):
                yield f"{name} ended as {reason}"


def _met_a_reboot(history, name):
    return any(
        span.host == reboot.host
        and reboot.first - LATE_SECONDS <= span.last <= reboot.last + _SIGHTING_SECONDS
        for span in history.spans.get(name, [])[-1:]
        for reboot in history.reboots
    )


def each_flushed_write_is_kept(history):
    for name, lines in history.flushed.items():
        if lost := set(lines) - set(history.read_back.get(name, ())):
            yield f"{name} lost {len(lost)} of its flushed writes"


def each_snapshot_restores(history):
    for name, mark in history.snapshots.items():
        if (found := history.restored.get(name)) != mark:
            yield f"{name} held {mark!r}, and restoring it gave {found!r}"


def overruns(history):
    """The seconds by which machines outlived their deadlines. Only one whose caller got no answer has
    its TTL taken from the log."""
    late, created = {}, history.by_resource("sandbox.created")
    for name, spans in history.spans.items():
        logged = [spans[0].first + event["details"]["ttl_seconds"] for event in created[name]]
        deadline = history.deadlines.get(name, min(logged, default=None))
        if deadline is not None and (seconds := spans[-1].last - deadline) > LATE_SECONDS:
            late[name] = seconds
    return late


def each_overrun_is_reported(history):
    alerts = history.by_resource("alert.raised")
    for name, seconds in overruns(history).items():
        if not any(alert["outcome"]["reason"] == "ttl_overrun" for alert in alerts[name]):
            yield f"{name} outlived its deadline by {seconds:.1f} s, and no alert says so"


def nothing_else_was_alarming(history):
    for name, alerts in history.by_resource("alert.raised").items():
        for reason in sorted({alert["outcome"]["reason"] for alert in alerts} - _EXCUSED_ALERTS):
            yield f"{name} raised the alert {reason}"


def no_caller_was_surprised(history):
    yield from history.surprises


CHECKS = (
    each_machine_is_recorded_once,
    each_acknowledged_machine_was_seen,
    no_machine_ran_twice_at_once,
    no_fault_ended_a_machine,
    each_flushed_write_is_kept,
    each_snapshot_restores,
    each_overrun_is_reported,
    nothing_else_was_alarming,
    no_caller_was_surprised,
)


def breaches(history):
    return [breach for check in CHECKS for breach in check(history)]


def read_verified(export, trust, checkpoints):
    """`(events, breaches)` of an exported log, which must extend each of the earlier `checkpoints`."""
    events, tree, earlier = [], Frontier(), [Checkpoint.of(note) for note in checkpoints]
    roots = dict.fromkeys((one.size for one in earlier), None) | {0: tree.root()}

    def visit(entry):
        events.append(entry.event)
        tree.append(entry.leaf)
        if tree.size in roots:
            roots[tree.size] = tree.root()

    report = verify_export(export, trust, visit=visit)
    found = [
        f"{report.origin} no longer extends its first {one.size} entries"
        for one in earlier
        if roots[one.size] != one.root
    ]
    if report.verdict != "verified":
        found.append(f"{report.origin} is {report.verdict}: {'; '.join(map(str, report.faults))}")
    return events, found

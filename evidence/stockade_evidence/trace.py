"""The story of one execution, and the check that its events are in a signed log."""

from collections.abc import Sequence

from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.entry import Entry, Json
from stockade_evidence.errors import VerificationError
from stockade_evidence.keys import KeyChain, Trust
from stockade_evidence.merkle import verify_inclusion
from stockade_evidence.note import from_base64
from stockade_evidence.report import Report

FORMAT = "stockade-trace/2"
FIRST_FORMAT = "stockade-trace/1"
"""Its summary has no `egress_policies`."""
CREATED = "sandbox.created"
DESTROYED = "sandbox.destroyed"
SNAPSHOT_CREATED = "snapshot.created"
DELETION_COMPLETED = "deletion.completed"
POLICY_EVENTS = ("sandbox.woken", "sandbox.egress_assigned", "sandbox.egress_changed")


def sandbox_of(event: Json) -> str | None:
    """The sandbox that an event is about, or that its resource derives from."""
    resource = event.get("resource", {})
    named = (
        resource.get("id")
        if resource.get("type") == "sandbox"
        else event.get("details", {}).get("sandbox_id")
    )
    return named if isinstance(named, str) and named else None


def summarise(sandbox_id: str | None, entries: Sequence[Json]) -> Json | None:
    """What the events say of the sandbox. What they do not say is None, never guessed."""
    if sandbox_id is None:
        return None
    events = [entry for entry in entries if "event" in entry]
    first = {(event["event"], event["resource"]["id"]): event for event in reversed(events)}
    own = [event for event in events if event["resource"]["id"] == sandbox_id]
    created = first.get((CREATED, sandbox_id), {})
    ended = first.get((DESTROYED, sandbox_id))
    deletion = first.get((DELETION_COMPLETED, sandbox_id))
    return {
        "sandbox_id": sandbox_id,
        "tenant": created.get("tenant"),
        "actor": created.get("actor"),
        "request_id": created.get("resource", {}).get("request_id"),
        "created_at": created.get("occurred_at"),
        "image": created.get("image"),
        "isolation": created.get("isolation"),
        "egress_policies": _egress_policies(own),
        "hosts": list(dict.fromkeys(event["host"] for event in own if "host" in event)),
        "ancestors": _ancestors(sandbox_id, first),
        "ended": ended
        and {
            "at": ended["occurred_at"],
            "reason": ended["outcome"]["reason"],
            "actor": ended["actor"],
            "lifetime_ms": ended.get("lifetime_ms"),
            "data_disposition": ended.get("data_disposition"),
        },
        "deletion": deletion and {"at": deletion["occurred_at"], "receipt": deletion["details"]},
    }


def _egress_policies(own: Sequence[Json]) -> list[Json]:
    """Every policy that the sandbox ran under, in order, with its entries where its own events give them."""
    policies: list[Json] = []
    for event in own:
        if event["event"] not in (CREATED, *POLICY_EVENTS):
            continue
        label = event["details"].get("egress_policy") or event.get("isolation", {}).get("egress_policy")
        allow = event["details"].get("allow")
        last = policies[-1] if policies else {}
        if policies and last["policy"] == label and (allow is None or last["allow"] in (None, allow)):
            last["allow"] = last["allow"] if allow is None else allow
        else:
            policies.append({"policy": label, "since": event["occurred_at"], "allow": allow})
    return policies


def _ancestors(sandbox_id: str, first: dict[tuple[str, str], Json]) -> list[Json]:
    """Nearest first: each sandbox whose memory this one descends from, and the snapshot that carried it."""
    ancestors: list[Json] = []
    seen = {sandbox_id}
    while created := first.get((CREATED, sandbox_id)):
        snapshot_id = created["details"].get("from_snapshot") or None
        source = first.get((SNAPSHOT_CREATED, str(snapshot_id)), {}).get("details", {})
        parent = created["details"].get("parent_id") or source.get("sandbox_id")
        if parent or snapshot_id:
            ancestors.append({"sandbox_id": parent, "snapshot_id": snapshot_id})
        if not isinstance(parent, str) or parent in seen:
            break
        seen.add(sandbox_id := parent)
    return ancestors


def verify_trace(document: Json, trust: Trust) -> Report:
    """Proves that each event is in the log and that the summary follows from them.

    Only a whole export can show that no event was left out.
    """
    report = Report("trace")
    try:
        if document.get("format") not in (FORMAT, FIRST_FORMAT):
            raise VerificationError(f"it is not a {FORMAT} document")
        chain = KeyChain.from_json(document)
        checkpoint, report.authenticated = trust.check_checkpoint(document["checkpoint"], chain)
        report.origin = checkpoint.origin
        events, summary = document["events"], document["summary"]
        report.facts["entries"] = len(events)
        if not events:
            raise VerificationError("it holds no event")
        for line in events:
            _prove(line, document["proofs"], checkpoint, report)
        if len({line["log"]["index"] for line in events}) != len(events):
            report.fail("altered", "an event is listed twice")
        expected = None if report.faults else summarise(summary and summary["sandbox_id"], events)
        if expected and document["format"] == FIRST_FORMAT:
            del expected["egress_policies"]
        if not report.faults and summary != expected:
            report.fail("altered", "the summary does not follow from the events")
    except VerificationError as error:
        report.fail("trace", f"the trace is not accepted: {error}")
    except (KeyError, TypeError, AttributeError, ValueError):
        report.fail("trace", "the trace is not accepted: it is malformed")
    return report


def _prove(line: Json, proofs: Json, checkpoint: Checkpoint, report: Report) -> None:
    try:
        entry = Entry.check(line)
        proof = [from_base64(digest, "a proof's hash") for digest in proofs[str(entry.index)]]
        verify_inclusion(entry.leaf, entry.index, checkpoint.size, proof, checkpoint.root)
    except VerificationError as error:
        report.fail("altered", str(error), event_id=str(line.get("event_id", ""))[:64] or None)

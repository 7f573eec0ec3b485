"""Holds an export or a pack to a policy, by the cosignatures that come with it."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from stockade_evidence import excerpt
from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.controls.record import moment
from stockade_evidence.entry import Entry, Json, parse_object
from stockade_evidence.errors import VerificationError
from stockade_evidence.export import CHECKPOINT_FILE, CLOCK_SKEW, COSIGNATURES_FILE, verify_export
from stockade_evidence.keys import Trust
from stockade_evidence.merkle import verify_consistency
from stockade_evidence.note import from_base64, to_base64
from stockade_evidence.recompute import ASSESSMENT
from stockade_evidence.report import Report
from stockade_evidence.textfiles import open_text, read_text
from stockade_evidence.witnessing.dating import Dating, Roots, Sighting
from stockade_evidence.witnessing.policy import NONE, Policy
from stockade_evidence.witnessing.protocol import MAX_BODY_BYTES

FACT = "witnessed"


@dataclass(frozen=True)
class Cosigned:
    """A line of the file. In a pack, the proof leads to the pack's checkpoint. An export needs none."""

    note: str
    proof: Sequence[bytes] = ()

    def line(self) -> bytes:
        proof = {"proof": list(map(to_base64, self.proof))} if self.proof else {}
        return json.dumps({"checkpoint": self.note, **proof}).encode() + b"\n"


def read_cosigned(directory: Path) -> Iterator[Cosigned]:
    if not (directory / COSIGNATURES_FILE).exists():
        return
    with open_text(directory / COSIGNATURES_FILE) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_BODY_BYTES), ""), 1):
            if line.isspace():
                continue
            try:
                given = parse_object(line)
                Checkpoint.of(given["checkpoint"])
                proof = [from_base64(digest, "a proof's hash") for digest in given.get("proof", ())]
            except (VerificationError, KeyError, TypeError, AttributeError):
                raise VerificationError(
                    f"line {number} of {COSIGNATURES_FILE} is not a cosigned checkpoint"
                ) from None
            yield Cosigned(given["checkpoint"], proof)


def _vouched(
    policy: Policy, given: Iterable[Cosigned], origin: str
) -> tuple[dict[Checkpoint, Cosigned], dict[str, list[Sighting]]]:
    """Only what the policy's witnesses cosigned counts, for the log or against it."""
    checkpoints, sightings = {}, defaultdict(list)
    for cosigned in given:
        checkpoint = Checkpoint.of(cosigned.note)
        for name, key in policy.witnesses.items() if checkpoint.origin == origin else ():
            if (at := key.cosigned_at(cosigned.note)) and checkpoint.size:
                checkpoints[checkpoint] = cosigned
                sightings[name].append(Sighting(checkpoint.size, at))
    return checkpoints, sightings


def _conflict(checkpoint: Checkpoint, report: Report) -> None:
    message = f"a witness cosigned {checkpoint.size} entries of {checkpoint.origin} that are not these"
    report.fail("rewritten", f"history was rewritten: {message}")


def _unwitnessed(policy: Policy, facts: Json, what: str, report: Report) -> None:
    if policy.quorum != NONE:
        found = ", ".join(facts["witnesses"]) or "none"
        report.fail("unwitnessed", f"too few of the policy's witnesses vouch for {what} (found: {found})")


def verify_witnessed_export(
    directory: Path, trust: Trust, policy: Policy, since: str | None = None
) -> Report:
    """Cosignatures on `since` count too."""
    try:
        origin = Checkpoint.of(read_text(directory / CHECKPOINT_FILE)).origin
        given = [*read_cosigned(directory), *([Cosigned(since)] if since else [])]
        checkpoints, sightings = _vouched(policy, given, origin)
    except VerificationError as error:
        report = verify_export(directory, trust, since=since)
        report.fail("cosignature", str(error))
        return report
    roots, dating = Roots(checkpoints), Dating(policy, sightings)

    def visit(entry: Entry) -> None:
        roots.see(entry)
        dating.see(entry.index, entry.header["recorded_at"])

    report = verify_export(directory, trust, since=since, visit=visit)
    if report.faults:
        return report
    for checkpoint in [*roots.conflicting, *roots.beyond()]:
        _conflict(checkpoint, report)
    if not dating.entries:
        _unwitnessed(policy, dating.facts(), "it", report)
    if not report.faults:
        report.facts[FACT] = {origin: dating.facts()}
    return report


def check_pack(directory: Path, policy: Policy, report: Report) -> None:
    """For a pack that has verified. Its own log needs a quorum, and the others are reported."""
    if not report.facts["recomputed"]:
        _unwitnessed(policy, {"witnesses": ()}, "a pack that holds no records", report)
        return
    try:
        _date_pack(directory, policy, report)
    except VerificationError as error:
        report.fail("cosignature", str(error))


def _date_pack(directory: Path, policy: Policy, report: Report) -> None:
    period_end = datetime.fromisoformat(parse_object((directory / ASSESSMENT).read_text("utf-8"))["to"])
    records, given = excerpt.Excerpt(directory / excerpt.FILE), list(read_cosigned(directory))
    datings: dict[str, Dating] = {}
    last_shown: dict[str, str] = {}
    for section, item in records.check():
        origin = section.checkpoint.origin
        if origin not in datings:
            datings[origin] = _dating(policy, given, section.checkpoint, report)
        dating = datings[origin]
        if item.index in section.span:
            dating.see(item.index, item.header["recorded_at"])
        if item.index <= dating.entries < section.checkpoint.size:
            last_shown[origin] = item.header["recorded_at"]
    for origin, recorded_at in last_shown.items():
        # The first entry that is not fixed may be left out, and is no older than the last before it.
        datings[origin].no_later_than(datetime.fromisoformat(recorded_at))
    facts: Json = {}
    for section in records.sections.values():
        origin = section.checkpoint.origin
        of_log = facts[origin] = datings.get(origin, Dating(policy, {})).facts()
        if origin == report.origin and of_log["fixed_entries"] <= section.span.start:
            _unwitnessed(policy, of_log, "this period", report)
        until = moment(of_log["fixed_until"])
        all_stored = of_log["fixed_entries"] >= section.span.stop
        of_log["whole_period"] = bool(until and until >= period_end - CLOCK_SKEW * all_stored)
    if not report.faults:
        report.facts[FACT] = facts


def _dating(policy: Policy, given: list[Cosigned], head: Checkpoint, report: Report) -> Dating:
    checkpoints, sightings = _vouched(policy, given, head.origin)
    for checkpoint, cosigned in checkpoints.items():
        try:
            verify_consistency(checkpoint.size, head.size, cosigned.proof, checkpoint.root, head.root)
        except VerificationError:
            _conflict(checkpoint, report)
    return Dating(policy, sightings)

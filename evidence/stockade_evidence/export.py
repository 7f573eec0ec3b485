"""Checks an exported log in one pass, in flat memory."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.entry import LOSS_EVENT, MAX_LINE_BYTES, OWN_PRODUCER, Entry, format_time, parse_object
from stockade_evidence.erasures import Erasures
from stockade_evidence.errors import VerificationError
from stockade_evidence.keys import KeyChain, Trust
from stockade_evidence.merkle import Frontier
from stockade_evidence.report import Fault, Report
from stockade_evidence.sequences import Sequences
from stockade_evidence.textfiles import open_text, read_text

EVENTS_FILE = "events.jsonl"
CHECKPOINT_FILE = "checkpoint"
COSIGNATURES_FILE = "cosignatures.jsonl"
CLOCK_SKEW = timedelta(minutes=5)

_EVENT_ID = re.compile(r'"event_id":\s*"([\w-]{1,64})"', re.ASCII)


class _Broken(Exception):
    """The lines are not the signed log, so nothing that they say is worth judging further."""

    def __init__(self, code: str, message: str, line: int | None = None, event_id: str | None = None) -> None:
        self.fault = Fault(code, message, line, event_id)


def verify_export(
    directory: Path, trust: Trust, *, since: str | None = None, visit: Callable[[Entry], None] | None = None
) -> Report:
    """`since` is a signed checkpoint, kept from earlier, that the log must extend.

    `visit` sees each entry as it is read. What it learns counts only if the report has no fault.
    """
    report = Report("export")
    try:
        note = read_text(directory / CHECKPOINT_FILE)
        checkpoint, report.authenticated = trust.check_checkpoint(note, KeyChain.read(directory))
    except VerificationError as error:
        report.fail("checkpoint", f"the checkpoint is not accepted: {error}")
        return report
    report.origin = checkpoint.origin
    report.facts["entries"] = checkpoint.size
    try:
        earlier = _earlier(since, checkpoint) if since else None
        with closing(Erasures(format_time(datetime.now(UTC) + CLOCK_SKEW))) as erasures:
            _judge(_entries(directory / EVENTS_FILE, checkpoint, earlier), erasures, report, visit)
        if earlier:
            report.facts["extends"] = earlier.size
    except _Broken as broken:
        report.faults = [broken.fault]
    except VerificationError as error:
        report.faults = [Fault("unreadable", str(error))]
    return report


def _earlier(note: str, checkpoint: Checkpoint) -> Checkpoint:
    """Its signature is not needed: the reader kept it, and it can only make the check stricter."""
    earlier = Checkpoint.of(note)
    if earlier.origin != checkpoint.origin:
        raise _Broken("other_log", f"the earlier checkpoint is of {earlier.origin}, not {checkpoint.origin}")
    if earlier.size > checkpoint.size:
        raise _Broken(
            "rewritten", f"the log once had {earlier.size} entries, and here it has {checkpoint.size}"
        )
    return earlier


def _judge(
    entries: Iterator[Entry], erasures: Erasures, report: Report, visit: Callable[[Entry], None] | None
) -> None:
    """What a genuine log can still show to be wrong."""
    sequences = Sequences()
    for entry in entries:
        producer, sequence, event_id = (entry.header[name] for name in ("producer", "sequence", "event_id"))
        if not sequences.add(producer, sequence, entry.index, event_id):
            message = f"the producer {producer} had already used the number {sequence}"
            report.fail("sequence_repeated", message, line=entry.index + 1, event_id=event_id)
        erasures.add(entry)
        if producer == OWN_PRODUCER and entry.event and entry.event.get("event") == LOSS_EVENT:
            report.facts.setdefault("losses_recorded_by", []).append(event_id)
        if visit:
            visit(entry)
    for gap in sequences.gaps():
        report.fail(
            "sequence_gap", f"there is a gap before it: {gap}", line=gap.index + 1, event_id=gap.event_id
        )
    report.faults = sorted([*report.faults, *erasures.faults()], key=lambda fault: fault.line or 0)
    report.facts |= {"erased": erasures.count, "producers": len(sequences)}


def _entries(path: Path, checkpoint: Checkpoint, earlier: Checkpoint | None) -> Iterator[Entry]:
    """The entries, for as long as they can be the checkpoint's. It raises at the end if they were not."""
    tree = Frontier()
    earlier_root = tree.root()
    last_id = None
    for number, line in _lines(path):
        try:
            entry = Entry.check(parse_object(line))
        except VerificationError as error:
            named = _EVENT_ID.search(line)
            raise _Broken("altered", str(error), number, named[1] if named else None) from None
        last_id = entry.header["event_id"]
        if entry.index != tree.size:
            message = (
                f"entry {entry.index} stands where entry {tree.size} belongs: one was dropped, added or moved"
            )
            raise _Broken("out_of_place", message, number, last_id)
        if tree.size == checkpoint.size:
            raise _Broken(
                "unsigned", f"the checkpoint covers only {checkpoint.size} entries", number, last_id
            )
        tree.append(entry.leaf)
        if earlier and tree.size == earlier.size:
            earlier_root = tree.root()
        yield entry
    if tree.size < checkpoint.size:
        message = f"the export is cut short: it ends after {tree.size} of {checkpoint.size} entries"
        raise _Broken("truncated", message + (f", at event {last_id}" if last_id else ""), tree.size + 1)
    if tree.root() != checkpoint.root:
        raise _Broken("wrong_root", "the entries agree among themselves, but are not those that were signed")
    if earlier and earlier_root != earlier.root:
        raise _Broken(
            "rewritten", f"history was rewritten: the first {earlier.size} entries are not as they were"
        )


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), ""), 1):
            if len(line) > MAX_LINE_BYTES:
                raise _Broken("altered", f"it is longer than {MAX_LINE_BYTES} bytes, as no entry is", number)
            if not line.isspace():
                yield number, line

"""Reads the archive's checkpoints back: every version, since a lock does not stop one from being hidden."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from stockade_auditd.archive.layout import Layout
from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.entry import Entry, Json
from stockade_evidence.errors import VerificationError
from stockade_evidence.export import CHECKPOINT_FILE, CLOCK_SKEW, verify_export
from stockade_evidence.keys import Trust
from stockade_evidence.report import Report
from stockade_evidence.textfiles import read_text
from stockade_evidence.witnessing.checking import FACT
from stockade_evidence.witnessing.dating import Dating, Roots, Sighting
from stockade_evidence.witnessing.policy import Policy
from stockade_services.objects import ObjectStore
from stockade_services.objects.store import StoredVersion

READERS = 8
_MAX_NOTE_BYTES = 64 << 10
_STORE = "the locked archive"


@dataclass(frozen=True)
class Archived:
    version: StoredVersion
    note: str
    checkpoint: Checkpoint | None
    """None if the object is not the checkpoint that its name says."""
    locked: bool


def read(store: ObjectStore, versions: Iterable[StoredVersion]) -> list[Archived]:
    def one(version: StoredVersion) -> Archived:
        data, locked_until = store.get_version(version, _MAX_NOTE_BYTES)
        note, named = data.decode(errors="replace"), Layout.origin_of(version.key)
        try:
            found = Checkpoint.of(note)
        except VerificationError:
            found = None
        fits = found and (found.origin, found.size) == (named, Layout.number(version.key))
        locked = bool(locked_until and locked_until > datetime.now(UTC))
        return Archived(version, note, found if fits else None, locked)

    with ThreadPoolExecutor(READERS) as pool:
        return list(pool.map(one, versions))


def counts(found: list[Archived]) -> Json:
    return {
        "checkpoints": len(found),
        "locked": sum(each.locked for each in found),
        "hidden": sum(not each.version.current for each in found),
    }


def verify_against_archive(export: Path, trust: Trust, store: ObjectStore) -> Report:
    """An export must extend every archived checkpoint of its time. The store dates the locked ones."""
    try:
        head = Checkpoint.of(read_text(export / CHECKPOINT_FILE))
    except VerificationError:
        return verify_export(export, trust)
    found = read(store, store.versions(Layout.checkpoints(head.origin)))
    readable = [(each, each.checkpoint) for each in found if each.checkpoint]
    within = [(each, checkpoint) for each, checkpoint in readable if checkpoint.size <= head.size]
    sightings = [
        Sighting(checkpoint.size, each.version.stored_at) for each, checkpoint in within if each.locked
    ]
    roots, dating = Roots(c for _, c in within), Dating(Policy(quorum=_STORE), {_STORE: sightings})
    last_recorded = datetime.fromtimestamp(0, UTC)

    def visit(entry: Entry) -> None:
        nonlocal last_recorded
        roots.see(entry)
        dating.see(entry.index, entry.header["recorded_at"])
        last_recorded = datetime.fromisoformat(entry.header["recorded_at"])

    report = verify_export(export, trust, visit=visit)
    if report.faults:
        return report
    taken = last_recorded - CLOCK_SKEW
    longer = [c for each, c in readable if c.size > head.size and each.version.stored_at < taken]
    for checkpoint in [*roots.conflicting, *longer]:
        report.fail(
            "rewritten", f"the archive has a checkpoint of {checkpoint.size} entries that are not these"
        )
    for each in found:
        if not each.checkpoint:
            report.fail("archive_damaged", f"{each.version.key} is not the checkpoint that its name says")
    if not within:
        report.fail("archive_missing", f"{store.location} has no checkpoint of this export's entries")
    report.facts |= counts(found) | {"later_than_the_export": len(readable) - len(within) - len(longer)}
    if sightings and not report.faults:
        report.facts[FACT] = {head.origin: dating.facts()}
    return report

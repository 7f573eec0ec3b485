"""An evidence pack's manifest, and the check that a directory is exactly the pack that was signed."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from stockade_evidence.entry import parse_object
from stockade_evidence.errors import VerificationError
from stockade_evidence.keys import KeyChain, Trust
from stockade_evidence.note import MAX_NOTE_CHARACTERS, Note
from stockade_evidence.report import Report
from stockade_evidence.trace import verify_trace

MANIFEST = "MANIFEST"
TRACES = "traces"
FILE_NAME = re.compile(r"(?:traces/)?\w[\w.-]{0,99}", re.ASCII)
_TITLE = "stockade evidence pack 1"


def manifest_text(origin: str, files: Mapping[str, bytes]) -> str:
    """The lines after the second are as `sha256sum --check` reads them."""
    lines = (f"{hashlib.sha256(content).hexdigest()}  {name}" for name, content in sorted(files.items()))
    return "\n".join([_TITLE, origin, *lines, ""])


def is_pack(directory: Path) -> bool:
    return any((directory / name).exists() for name in (MANIFEST, "assessment.json", "index.html"))


def verify_pack(directory: Path, trust: Trust) -> Report:
    """Shows that the files are the signed ones and the sample is in the log, not that a control passed."""
    report = Report("pack")
    try:
        listed = _read_manifest(directory, trust, report)
    except (VerificationError, OSError, ValueError) as error:
        report.fail("manifest", f"the manifest is not accepted: {error}")
        return report
    found = {
        path.relative_to(directory).as_posix(): path
        for folder, folders, names in os.walk(directory)
        for path in (Path(folder, name) for name in names + folders)
        if path.is_symlink() or not path.is_dir()
    }
    for name in sorted(found.keys() - listed.keys() - {MANIFEST}):
        report.fail("added", f"{name} is not part of the pack")
    for name, digest in listed.items():
        if name not in found:
            report.fail("missing", f"{name} is missing")
        elif _digest(found[name]) != digest:
            report.fail("altered", f"{name} was changed")
    if not report.faults:
        _check_contents(directory, sorted(listed), trust, report)
    return report


def _digest(path: Path) -> str | None:
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_manifest(directory: Path, trust: Trust, report: Report) -> dict[str, str]:
    with (directory / MANIFEST).open("rb") as file:
        text = file.read(MAX_NOTE_CHARACTERS + 1).decode()
    chain, note = KeyChain.read(directory), Note.parse(text)
    report.authenticated = trust.check(text, chain)
    # A note's reader ignores signatures that it does not know, which would let those lines be edited.
    signers = note.verify(chain.keys)
    if len(note.signatures) != len(set(signers)) or set(signers) != set(chain.keys):
        raise VerificationError("its signatures are not those of the pack's keys")
    title, report.origin, *lines = note.text.splitlines()
    if title != _TITLE:
        raise VerificationError(f"it is not a {_TITLE!r}, which this verifier reads")
    if any(report.origin.rpartition("/")[0] != key.name for key in signers):
        raise VerificationError(f"its keys cannot sign for the log {report.origin}")
    return {name: digest for digest, _, name in (line.partition("  ") for line in lines)}


def _check_contents(directory: Path, names: list[str], trust: Trust, report: Report) -> None:
    traces = [name for name in names if name.startswith(f"{TRACES}/")]
    try:
        for name in traces:
            for fault in verify_trace(parse_object((directory / name).read_text()), trust).faults:
                report.fail(fault.code, f"{name}: {fault.message}", event_id=fault.event_id)
        results = [
            control["result"]
            for control in parse_object((directory / "assessment.json").read_text())["controls"]
        ]
    except (VerificationError, OSError, KeyError, TypeError, ValueError) as error:
        report.fail("unreadable", f"the pack is malformed: {error}")
        return
    report.facts |= {"files": len(names), "traces": len(traces), "controls_failing": results.count("fail")}

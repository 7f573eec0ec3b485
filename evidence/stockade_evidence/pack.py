"""An evidence pack's manifest, and the check that a pack is what was signed and what its records give."""

import hashlib
import itertools
import os
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from stockade_evidence import excerpt
from stockade_evidence.entry import parse_object
from stockade_evidence.errors import VerificationError
from stockade_evidence.keys import KeyChain, Trust
from stockade_evidence.note import MAX_NOTE_CHARACTERS, Note
from stockade_evidence.recompute import ASSESSMENT, PAGE, TRACES, recompute
from stockade_evidence.report import Report
from stockade_evidence.trace import verify_trace
from stockade_evidence.witnessing.checking import check_pack
from stockade_evidence.witnessing.policy import Policy

MANIFEST = "MANIFEST"
MAX_BYTES = 16 << 30
FILE_NAME = re.compile(r"(?:traces/)?\w[\w.-]{0,99}", re.ASCII)
_TITLE = "stockade evidence pack 2"
_FIRST_TITLE = "stockade evidence pack 1"
"""Such a pack holds no records to recompute it from."""
_SINCE_THE_FIRST = {
    *(excerpt.FILE, "oscal-component-definition.json", "oscal-poam.json", "poam.xlsx", "ssp.html"),
    *("rules", "poam", "system", "access_review", "coverage"),
}
"""Files, and fields of the assessment or of a control, that no pack of the first format had."""


def manifest_text(origin: str, files: Mapping[str, Path]) -> str:
    """The lines after the second are as `sha256sum --check` reads them."""
    return "\n".join([_TITLE, origin, *(f"{_digest(files[name])}  {name}" for name in sorted(files)), ""])


def is_pack(path: Path) -> bool:
    if path.is_dir():
        return any((path / name).exists() for name in (MANIFEST, ASSESSMENT, PAGE))
    return path.suffix.lower() == ".zip" or zipfile.is_zipfile(path)


def unpack(archive: Path | IO[bytes], directory: Path) -> None:
    """A pack that was unpacked and zipped again has a folder around it, and perhaps macOS's own beside it."""
    try:
        with zipfile.ZipFile(archive) as opened:
            members = [m for m in opened.infolist() if not (m.is_dir() or m.filename.startswith("__MACOSX/"))]
            around = next((m.filename for m in members if m.filename.endswith(f"/{MANIFEST}")), "")
            for member in members:
                member.filename = member.filename.removeprefix(around.removesuffix(MANIFEST))
            names = [member.filename for member in members]
            if sum(member.file_size for member in members) > MAX_BYTES:
                raise VerificationError(f"it unpacks to more than {MAX_BYTES >> 30} GiB")
            if odd := [name for name in names if not FILE_NAME.fullmatch(name)]:
                raise VerificationError(f"it holds {odd[0]!r}, which no pack does")
            if len(set(names)) != len(names):
                raise VerificationError("it holds a file twice")
            opened.extractall(directory, members)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotImplementedError) as error:
        raise VerificationError(f"it is damaged: {error}") from None


def verify_pack(
    path: Path, trust: Trust, exports: Sequence[Path] = (), policy: Policy | None = None
) -> Report:
    """`path` is a directory or a zip. With exports of its logs, it also shows that nothing was left out."""
    if path.is_dir():
        return _verify_directory(path, trust, exports, policy)
    with TemporaryDirectory() as directory:
        try:
            unpack(path, Path(directory))
        except (VerificationError, OSError) as error:
            report = Report("pack")
            report.fail("unreadable", f"{path} is not a pack: {error}")
            return report
        return _verify_directory(Path(directory), trust, exports, policy)


def _verify_directory(
    directory: Path, trust: Trust, exports: Sequence[Path], policy: Policy | None
) -> Report:
    report = Report("pack")
    try:
        title, listed = _read_manifest(directory, trust, report)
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
        _check_contents(directory, title, sorted(listed), trust, exports, report)
    if policy and not report.faults:
        check_pack(directory, policy, report)
    return report


def _digest(path: Path) -> str | None:
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_manifest(directory: Path, trust: Trust, report: Report) -> tuple[str, dict[str, str]]:
    with (directory / MANIFEST).open("rb") as file:
        text = file.read(MAX_NOTE_CHARACTERS + 1).decode()
    chain, note = KeyChain.read(directory), Note.parse(text)
    report.authenticated = trust.check(text, chain)
    # A note's reader ignores signatures that it does not know, which would let those lines be edited.
    signers = note.verify(chain.keys)
    if len(note.signatures) != len(set(signers)) or set(signers) != set(chain.keys):
        raise VerificationError("its signatures are not those of the pack's keys")
    title, report.origin, *lines = note.text.splitlines()
    if title not in (_TITLE, _FIRST_TITLE):
        raise VerificationError(f"it is not a {_TITLE!r}, which this verifier reads")
    if any(report.origin.rpartition("/")[0] != key.name for key in signers):
        raise VerificationError(f"its keys cannot sign for the log {report.origin}")
    return title, {name: digest for digest, _, name in (line.partition("  ") for line in lines)}


def _check_contents(
    directory: Path, title: str, names: list[str], trust: Trust, exports: Sequence[Path], report: Report
) -> None:
    traces = [name for name in names if name.startswith(f"{TRACES}/")]
    try:
        for name in traces:
            for fault in verify_trace(parse_object((directory / name).read_text()), trust).faults:
                report.fail(fault.code, f"{name}: {fault.message}", event_id=fault.event_id)
        claimed = parse_object((directory / ASSESSMENT).read_text())
        failing = [control["result"] for control in claimed["controls"]].count("fail")
        report.facts |= {"files": len(names), "traces": len(traces), "controls_failing": failing}
        report.facts["recomputed"] = []
        if title == _TITLE:
            recompute(directory, names, trust, exports, report)
        elif not _SINCE_THE_FIRST.isdisjoint(itertools.chain(names, claimed, *claimed["controls"])):
            report.fail("manifest", "it was made to be recomputed, and its manifest says that it was not")
        elif exports:
            report.fail("export", "it holds no records, so it cannot be held to an export")
    except VerificationError as error:
        report.fail("records", f"the pack cannot be recomputed: {error}")
    except (OSError, LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        report.fail("unreadable", f"the pack is malformed: {error!r}")

"""Asks osv-scanner which advisories match some packages."""

import asyncio
import json
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from stockade_gateway.templates.programs import run_program
from stockade_gateway.templates.settings import Settings, Severity
from stockade_guest.images.packages import Inventory, Package

_TIMEOUT = 1800
_MODIFIED = re.compile(rb'"modified"\s*:\s*"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)')
_PASSED_ON = ("PATH", "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR")
_SCORES: tuple[tuple[float, Severity], ...] = ((9, "critical"), (7, "high"), (4, "medium"), (0, "low"))
_WORDS: dict[str, Severity] = {
    "critical": "critical",
    "high": "high",
    "medium": "medium",
    "moderate": "medium",
    "low": "low",
    "negligible": "low",
    "unimportant": "low",
}


class NotScanned(Exception):
    """Says why nothing is known about some packages."""


class Subject(NamedTuple):
    """A package as advisories name it."""

    ecosystem: str
    name: str
    version: str


@dataclass(frozen=True)
class Match:
    subject: Subject
    advisory: str
    aliases: tuple[str, ...]
    summary: str
    severity: Severity
    fixed_version: str | None


def subject_of(inventory: Inventory, package: Package) -> Subject | None:
    """Advisories name the source package and the release. Asked about anything else, a scan finds nothing."""
    release = inventory.os_version.split(".")
    ecosystem = {"pypi": "PyPI", "npm": "npm"}.get(package.kind)
    if (package.kind, inventory.os) == ("deb", "debian") and release[0].isdecimal():
        ecosystem = f"Debian:{release[0]}"
    elif (package.kind, inventory.os) == ("deb", "ubuntu") and len(release) == 2 and release[0].isdecimal():
        is_lts = release[1] == "04" and int(release[0]) % 2 == 0
        ecosystem = f"Ubuntu:{inventory.os_version}" + (":LTS" if is_lts else "")
    elif (package.kind, inventory.os) == ("apk", "alpine") and len(release) >= 2:
        ecosystem = f"Alpine:v{release[0]}.{release[1]}"
    return Subject(ecosystem, package.source, package.source_version) if ecosystem else None


class Scanner:
    def __init__(self, settings: Settings, default_database: Path) -> None:
        self._settings = settings
        self._database = settings.scan_database or default_database

    def database_arrived_at(self) -> datetime | None:
        """When a file of it was last put in place, even by a copy that keeps its date."""
        times = [archive.stat().st_ctime for archive in self._database.glob("*/*/all.zip")]
        return datetime.fromtimestamp(max(times), UTC) if times else None

    def database_date(self, family: str) -> datetime | None:
        """When its newest advisory last changed. A file's own date says only when it was copied."""
        with suppress(OSError, ValueError, zipfile.BadZipFile, zlib.error):
            paths = self._database.glob(f"*/{family}/all.zip")
            return min(_dated(path, path.stat().st_ctime_ns) for path in paths)
        return None

    async def scan(self, family: str, subjects: Collection[Subject]) -> list[Match]:
        """`family` is the subjects' ecosystem without its release, such as "Debian"."""
        beside_python = f"{os.environ.get('PATH', '')}:{Path(sys.executable).parent}"
        program = shutil.which(self._settings.scanner, path=beside_python)
        if program is None:
            raise NotScanned(f"The scanner {self._settings.scanner} is not installed.")
        if not (self._settings.scan_online or await asyncio.to_thread(self._has_database, family)):
            raise NotScanned(f"There is no advisory database for {family}.")
        environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        environment["OSV_SCANNER_LOCAL_DB_CACHE_DIRECTORY"] = str(self._database)
        # Online, too, the whole database is downloaded, so that no tenant's package list leaves the install.
        mode = ["--offline"]
        if self._settings.scan_online:
            mode = ["--offline-vulnerabilities", "--download-offline-databases", "--no-resolve"]
        with tempfile.TemporaryDirectory() as directory:
            listing = Path(directory, "packages.json")
            packages = [{"package": subject._asdict()} for subject in subjects]
            listing.write_text(json.dumps({"results": [{"packages": packages}]}))
            command = [program, "scan", "source", *mode, "--all-packages", "--all-vulns", "--format=json"]
            try:
                async with asyncio.timeout(_TIMEOUT):
                    done = await run_program([*command, f"--lockfile=osv-scanner:{listing}"], environment)
            except (TimeoutError, OSError) as error:
                raise NotScanned(f"The scanner did not finish ({type(error).__name__}).") from None
        # It passes over a damaged advisory with only a warning, which would hide a finding.
        if done.status not in (0, 1) or b"is not a valid JSON file" in done.errors:
            raise NotScanned(f"The scanner failed on the {family} database, with status {done.status}.")
        return await asyncio.to_thread(_read_report, done.output, subjects)

    def _has_database(self, family: str) -> bool:
        for path in self._database.glob(f"*/{family}/all.zip"):
            try:
                with zipfile.ZipFile(path) as archive:
                    return any(name.endswith(".json") for name in archive.namelist())
            except (OSError, zipfile.BadZipFile):
                return False
        return False


@lru_cache(maxsize=32)
def _dated(path: Path, _changed: int) -> datetime:
    with zipfile.ZipFile(path) as archive:
        found = (_MODIFIED.search(archive.read(member)) for member in archive.infolist())
        newest = datetime.fromisoformat(max(match[1] for match in found if match).decode())
    return min(newest.replace(tzinfo=UTC), datetime.fromtimestamp(path.stat().st_mtime, UTC))


def _read_report(output: bytes, subjects: Collection[Subject]) -> list[Match]:
    try:
        reported = {
            Subject(*(entry["package"][field] for field in Subject._fields)): entry
            for result in json.loads(output)["results"]
            for entry in result["packages"]
        }
        # A subject that is missing from the report was not looked at, which is not the same as clean.
        return [
            _match(subject, group, reported[subject]["vulnerabilities"])
            for subject in subjects
            for group in reported[subject].get("groups", ())
        ]
    except (ValueError, LookupError, TypeError):
        raise NotScanned("The scanner's report is incomplete, or in an unknown format.") from None


def _match(subject: Subject, group: dict[str, Any], vulnerabilities: list[dict[str, Any]]) -> Match:
    records = [record for record in vulnerabilities if record["id"] in group["ids"]]
    affected = [
        entry
        for record in records
        for entry in record.get("affected", ())
        if entry["package"]["name"].lower() == subject.name.lower()
        and entry["package"]["ecosystem"] == subject.ecosystem
    ]
    events = [event for entry in affected for span in entry.get("ranges", ()) for event in span["events"]]
    words = [record.get("database_specific", {}).get("severity") for record in records]
    words += [entry.get("ecosystem_specific", {}).get("urgency") for entry in affected]
    aliases = {*group["ids"], *(group.get("aliases") or ())}
    aliases.update(name for record in records for name in record.get("upstream", ()))
    return Match(
        subject=subject,
        advisory=min(group["ids"]),
        aliases=tuple(sorted(aliases)),
        summary=(records[0].get("summary") or records[0].get("details", ""))[:300].replace("\0", ""),
        severity=_severity(group.get("max_severity", ""), words),
        fixed_version=next((event["fixed"] for event in reversed(events) if "fixed" in event), None),
    )


def _severity(score: str, words: list[str | None]) -> Severity:
    if score:
        return next(severity for floor, severity in _SCORES if float(score) >= floor)
    return next((_WORDS[word.lower()] for word in words if word and word.lower() in _WORDS), "unknown")

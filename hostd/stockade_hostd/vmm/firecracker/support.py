"""Which Firecracker releases may run: those in the table, and newer ones that an operator has qualified."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, ValidationError


class Series(NamedTuple):
    first_patch: int
    support_ends: date
    """The last day on which Firecracker's release policy promises patches."""


SERIES = {
    (1, 15): Series(1, date(2026, 9, 9)),
    (1, 16): Series(2, date(2026, 12, 3)),
    (1, 17): Series(0, date(2027, 3, 10)),
}
"""A series that leaves this table is no longer used for old snapshots either."""
KNOWN_BAD = {
    "1.16.0": "it can lose vsock after a restore, and new vsock connections hang after a pause and resume",
    "1.16.1": "new vsock connections hang after a pause and resume, which cuts the guest's agent off",
}
ACCEPTED = ", ".join(f"{major}.{minor}.{each.first_patch}" for (major, minor), each in SERIES.items())


class Qualification(BaseModel):
    """The result of the self-test on one pair of programs."""

    format: Literal[1] = 1
    version: str
    result: Literal["passed", "failed", "running"]
    """`running` lets the test's own hostd use the pair. It is written only beside a temporary copy."""
    at: datetime
    support_ends: date
    error: str = ""
    selftest: dict[str, object] | None = None


def objection(version: str) -> str | None:
    """Why that version is refused, whatever an operator finds."""
    if (numbers := _numbers(version)) is None:
        return "it is not a release"
    if version in KNOWN_BAD:
        return KNOWN_BAD[version]
    if numbers[:2] < max(SERIES) and listed_end(version) is None:
        return "it is too old"
    return None


def listed_end(version: str) -> date | None:
    """None if the table does not have it."""
    numbers = _numbers(version)
    series = SERIES.get(numbers[:2]) if numbers else None
    return series.support_ends if numbers and series and numbers[2] >= series.first_patch else None


def record_path(directory: Path, programs: Iterable[Path]) -> Path:
    """Named for the programs' bytes, so that another build of the same version has no record."""
    digests = b"".join(hashlib.sha256(program.read_bytes()).digest() for program in programs)
    return directory / "qualified" / f"{hashlib.sha256(digests).hexdigest()}.json"


def qualification(directory: Path, programs: Iterable[Path]) -> Qualification | None:
    with suppress(OSError, ValidationError):
        return Qualification.model_validate_json(record_path(directory, programs).read_bytes())
    return None


def _numbers(version: str) -> tuple[int, int, int] | None:
    found = re.fullmatch(r"(\d+)\.(\d+)\.(\d+)", version)
    return (int(found[1]), int(found[2]), int(found[3])) if found else None

"""Finds `firecracker` and `jailer`, and accepts them only at a version that is known to work."""

import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stockade_services.errors import NotSupported

VERSION = "1.15.1"
"""The release that set-up installs."""

KNOWN_GOOD: tuple[str, ...] = (VERSION,)
"""The releases that are safe to run. One that leaves this list is no longer used for old snapshots either."""
STATE_FORMATS = {"1.15.1": (9, 0)}
"""What `firecracker --snapshot-version` says, for each release that has ever been accepted."""
EARLIER = "earlier"
"""Beside the installed pair: a directory for each release that it replaced."""
DEFAULT_DIRECTORY = Path("/usr/local/lib/stockade/firecracker")
PROGRAMS = ("firecracker", "jailer")

_INSTALL = "Run `stockade firecracker install`."


@dataclass(frozen=True)
class Release:
    firecracker: Path
    jailer: Path
    version: str


def objection(version: str) -> str | None:
    """Why that version is refused, or None if it is accepted."""
    if version in KNOWN_GOOD:
        return None
    numbers = re.fullmatch(r"(\d+)\.(\d+)\.(\d+)", version)
    if numbers is None:
        return "it is not a release"
    parsed = tuple(map(int, numbers.groups()))
    if parsed == (1, 16, 0):
        return "it can lose vsock after a restore, and new vsock connections hang after a pause and resume"
    if parsed == (1, 16, 1):
        return "new vsock connections hang after a pause and resume, which cuts the guest's agent off"
    return "it has not passed Stockade's conformance suite"


def find(directory: Path | None = None) -> Release:
    """The pair in `directory`; with none given, the installed pair, or else the pair on PATH."""
    if directory is None and (DEFAULT_DIRECTORY / "firecracker").exists():
        directory = DEFAULT_DIRECTORY
    firecracker, jailer = (_locate(name, directory) for name in PROGRAMS)
    version, jailer_version = _version(firecracker), _version(jailer)
    if reason := objection(version):
        raise NotSupported(
            f"Firecracker {version} at {firecracker} is refused: {reason}. "
            f"Stockade accepts {', '.join(KNOWN_GOOD)}. {_INSTALL}"
        )
    if jailer_version != version:
        raise NotSupported(f"{jailer} is version {jailer_version}, but Firecracker is {version}. {_INSTALL}")
    return Release(firecracker, jailer, version)


def earlier(current: Release) -> list[Release]:
    """The replaced releases that are still accepted."""
    found = []
    for directory in sorted((current.firecracker.parent / EARLIER).glob("*")):
        with suppress(NotSupported):
            found.append(find(directory))
    return found


def _locate(name: str, directory: Path | None) -> Path:
    if directory is None:
        found = shutil.which(name)
        if found is None:
            raise NotSupported(f"{name} is neither in {DEFAULT_DIRECTORY} nor on PATH. {_INSTALL}")
        return Path(found).resolve()
    # The second form is how the official archive names them.
    for candidate in (directory / name, *sorted(directory.glob(f"{name}-v*-x86_64"))):
        if candidate.is_file():
            return candidate.resolve()
    raise NotSupported(f"There is no {name} in {directory}. {_INSTALL}")


def _version(program: Path) -> str:
    try:
        shown = subprocess.run([program, "--version"], capture_output=True, timeout=60, check=False).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NotSupported(f"{program} does not run ({error}). {_INSTALL}") from None
    found = re.match(rb"(?:Firecracker|Jailer) v([\w.+-]{1,64})\s", shown)
    if found is None:
        raise NotSupported(f"{program} does not report a Firecracker version. {_INSTALL}")
    return found[1].decode()

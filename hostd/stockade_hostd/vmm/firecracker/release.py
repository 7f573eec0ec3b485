"""Finds `firecracker` and `jailer`, and accepts them only at a version that `support` allows."""

import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from stockade_hostd.vmm.firecracker import support
from stockade_services.errors import NotSupported

VERSION = "1.17.0"
"""The release that set-up installs."""

STATE_FORMATS = {"1.15.1": (9, 0)}
"""What `firecracker --snapshot-version` says. Any other release restores only its own snapshots."""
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
    support_ends: date

    @property
    def waits_for_vsock_reset(self) -> bool:
        """From 1.16, a restored guest is offered no connection until it has cut those that it had."""
        return not self.version.startswith("1.15.")

    def located(self) -> "Release":
        """Where these programs are now, since an install may have replaced them under a running hostd."""
        kept = self.firecracker.parent / EARLIER / self.version
        if not (kept / self.firecracker.name).exists():
            return self
        return replace(self, firecracker=kept / self.firecracker.name, jailer=kept / self.jailer.name)


def find(directory: Path | None = None, *, qualified_in: Path | None = None) -> Release:
    """The pair in `directory`; with none given, the installed pair, or else the pair on PATH.

    `qualified_in` is the directory that has the records of qualifications, if not that one.
    """
    firecracker, jailer, version = identify(directory)
    if ends := support.listed_end(version):
        return Release(firecracker, jailer, version, ends)
    record = support.qualification(qualified_in or directory or DEFAULT_DIRECTORY, (firecracker, jailer))
    if record is None or record.result == "failed":
        raise NotSupported(
            f"Firecracker {version} at {firecracker} is newer than any that Stockade lists, "
            "and has not passed a qualification. Run `stockade firecracker qualify`."
        )
    return Release(firecracker, jailer, version, record.support_ends)


def identify(directory: Path | None) -> tuple[Path, Path, str]:
    """The two programs and their version, unless nothing could make that acceptable."""
    if directory is None and (DEFAULT_DIRECTORY / "firecracker").exists():
        directory = DEFAULT_DIRECTORY
    firecracker, jailer = (locate(name, directory) for name in PROGRAMS)
    version, jailer_version = _version(firecracker), _version(jailer)
    if reason := support.objection(version):
        raise NotSupported(
            f"Firecracker {version} at {firecracker} is refused: {reason}. "
            f"Stockade accepts {support.ACCEPTED} and their later patches. {_INSTALL}"
        )
    if jailer_version != version:
        raise NotSupported(f"{jailer} is version {jailer_version}, but Firecracker is {version}. {_INSTALL}")
    return firecracker, jailer, version


def earlier(current: Release) -> list[Release]:
    """The replaced releases that are still accepted."""
    found, installed = [], current.firecracker.parent
    for directory in sorted((installed / EARLIER).glob("*")):
        with suppress(NotSupported):
            found.append(find(directory, qualified_in=installed))
    return found


def locate(name: str, directory: Path | None) -> Path:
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

"""Installs the official Firecracker release, downloaded or from a local copy."""

import hashlib
import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime
from pathlib import Path
from typing import IO

import httpx

from stockade_deploy.errors import DeployError
from stockade_hostd.settings import HostdSettings
from stockade_hostd.vmm import kvm
from stockade_hostd.vmm.firecracker import release, support
from stockade_hostd.vmm.firecracker.release import PROGRAMS, VERSION, Release
from stockade_services.errors import NotSupported
from stockade_services.home import Home

_NAME = f"v{VERSION}-x86_64"
OFFICIAL_URL = (
    f"https://github.com/firecracker-microvm/firecracker/releases/download/v{VERSION}/firecracker-{_NAME}.tgz"
)
OFFICIAL_SHA256 = {
    "1.15.1": "d4a32ab2322d887ca1bc4a4e7afa9cc35393e6362dfc2b3becb389d362e4275a",
    "1.17.0": "06094a1108ae9e82aa4c23a775aa92758f53f1175d422270d9d6162cb9ade558",
}
LIMIT_BYTES = 256 << 20
_TIMEOUT = httpx.Timeout(60, connect=10)
_AS_STORED = {"Accept-Encoding": "identity"}

Progress = Callable[[str], None]


def install(source: str, directory: Path, progress: Progress, sha256: str | None = None) -> Release:
    """`source` is the release archive's URL or path, or a directory that holds the two programs.

    An archive must have an official checksum, unless another is given. A failure changes nothing.
    """
    with staged(source, directory, progress, sha256) as new:
        _keep_replaced(directory, release.find(new, qualified_in=directory).version)
        for program in PROGRAMS:
            (new / program).replace(directory / program)
    return release.find(directory)


@contextmanager
def staged(source: str, directory: Path, progress: Progress, sha256: str | None) -> Iterator[Path]:
    """A temporary directory in `directory`, with the two programs."""
    directory.mkdir(parents=True, exist_ok=True, mode=0o755)
    with tempfile.TemporaryDirectory(prefix=".new-", dir=directory.resolve()) as name:
        staged = Path(name)
        if Path(source).is_dir():
            if sha256:
                raise DeployError(
                    f"{source} is a directory, and a checksum can only be checked on an archive."
                )
            for program in PROGRAMS:
                shutil.copyfile(release.locate(program, Path(source)), staged / program)
        else:
            with tempfile.TemporaryFile(dir=staged) as archive:
                _fetch(source, archive, progress)
                _verify(source, archive, sha256)
                _unpack(source, archive, staged)
        for program in PROGRAMS:
            (staged / program).chmod(0o755)
            with (staged / program).open("rb") as file:
                os.fsync(file.fileno())
        yield staged


def install_if_useful(
    source: str, directory: Path, progress: Progress, sha256: str | None = None
) -> Release | None:
    """For set-up, which goes on with what it has where Firecracker cannot run or cannot be had."""
    if reason := kvm.objection():
        progress(f"Firecracker is not installed, because {reason}. Guests will run on emulated QEMU.")
        return None
    present = None
    with suppress(NotSupported):
        present = release.find(None if directory == release.DEFAULT_DIRECTORY else directory)
    if present and not _is_outdated(present, directory):
        return present
    try:
        return install(source, directory, progress, sha256)
    except (DeployError, NotSupported, OSError) as error:
        if present:
            progress(f"Firecracker {present.version} is past its support, and was not replaced. {error}")
        else:
            progress(f"Firecracker is not installed, so guests will run on QEMU. {error}")
        return present


def _is_outdated(present: Release, directory: Path) -> bool:
    """Only what Stockade installed is replaced, and only by a release that is supported for longer."""
    ends = min(datetime.now(UTC).date(), support.listed_end(VERSION) or date.min)
    return present.firecracker.parent == directory.resolve() and present.support_ends < ends


def install_on_first_use(home: Home, progress: Progress) -> None:
    """Before a home's first start only: a later change of driver would cost its snapshots their memory."""
    if (home.path / "hostd").exists() or kvm.objection():
        return
    settings = HostdSettings.load(home)
    if settings.driver in ("auto", "firecracker") and settings.firecracker_dir is None:
        source = os.environ.get("STOCKADE_FIRECRACKER_SOURCE") or OFFICIAL_URL
        install_if_useful(source, release.DEFAULT_DIRECTORY, progress)


def _keep_replaced(directory: Path, new_version: str) -> None:
    """Snapshots may need the release that is being replaced. One that is no longer accepted is not kept."""
    with suppress(NotSupported):
        if (old := release.find(directory)).version != new_version:
            kept = directory / release.EARLIER / old.version
            kept.mkdir(parents=True, exist_ok=True, mode=0o755)
            for program in reversed(PROGRAMS):  # A running hostd turns to these once `firecracker` is there.
                shutil.copy(getattr(old, program), kept / ".partial")
                (kept / ".partial").replace(kept / program)


def _fetch(source: str, archive: IO[bytes], progress: Progress) -> None:
    def keep(chunk: bytes) -> None:
        archive.write(chunk)
        if archive.tell() > LIMIT_BYTES:
            raise DeployError(
                f"{source} is over {LIMIT_BYTES >> 20} MiB, so it is not a Firecracker release."
            )

    if not source.startswith(("https://", "http://")):
        if not Path(source).is_file():
            raise DeployError(f"{source} is not a file, a directory or an HTTP URL.")
        with open(source, "rb") as file:
            while chunk := file.read(1 << 20):
                keep(chunk)
        return
    progress("Downloading Firecracker")
    try:
        with httpx.stream(
            "GET", source, follow_redirects=True, timeout=_TIMEOUT, headers=_AS_STORED
        ) as reply:
            if not reply.is_success:
                raise httpx.HTTPError(f"the server answered {reply.status_code}")
            # Raw, because some mirrors label a .tgz as gzip-encoded, and the checksum is of the .tgz.
            for chunk in reply.iter_raw():
                keep(chunk)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise DeployError(
            f"Cannot download {source}: {str(error) or type(error).__name__}. "
            "Fetch it elsewhere, then run: stockade firecracker install --from FILE"
        ) from None


def _verify(source: str, archive: IO[bytes], sha256: str | None) -> None:
    archive.seek(0)
    digest = hashlib.sha256()
    while chunk := archive.read(1 << 20):
        digest.update(chunk)
    found, expected = digest.hexdigest(), (sha256 or OFFICIAL_SHA256[VERSION]).strip().lower()
    # An operator may name an older official archive, but the default download cannot become one.
    is_older = not sha256 and source != OFFICIAL_URL and found in OFFICIAL_SHA256.values()
    if found != expected and not is_older:
        raise DeployError(f"{source} has the SHA-256 {found}, not {expected}. Nothing was installed.")


def _unpack(source: str, archive: IO[bytes], directory: Path) -> None:
    """Takes two members by name, so that no path in the archive decides where anything is written."""
    archive.seek(0)
    try:
        with tarfile.open(fileobj=archive) as members:
            for program in PROGRAMS:
                name = rf"release-(v[\d.]+-x86_64)/{program}-\1"
                member = next((each for each in members if re.fullmatch(name, each.name)), None)
                if member is None:
                    raise tarfile.TarError(f"it has no {program}")
                content = members.extractfile(member) if member.isfile() else None
                if content is None or member.size > LIMIT_BYTES:
                    raise tarfile.TarError(f"{member.name} is not a program")
                (directory / program).write_bytes(content.read())
    except (tarfile.TarError, EOFError) as error:
        raise DeployError(f"{source} is not the archive of Firecracker for x86-64: {error}") from None

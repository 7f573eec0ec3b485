"""Makes Debian trees with mmdebstrap, whatever system the host runs."""

import os
import platform
import re
import subprocess
import tempfile
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from stockade_guest.images.programs import SYSTEM_PATH, ImageBuildError, Progress, find
from stockade_guest.images.squashfs import packing

SUITE, RELEASE = "bookworm", "12"
NEWER_SUITE = "trixie"
LISTING = "packages"
WHEELS = "/tmp/wheels"
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_MIRRORS = re.compile(r"([\w+]+://\S+)(?:\s+([\w+]+://\S+))?")
_SUITE_NAME = re.compile(rf"(?<=\s){SUITE}\b")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")
_LEFT_OUT = (
    "path-exclude=/usr/share/man/*",
    "path-include=/usr/share/man/man[1-9]",
    "path-exclude=/usr/share/info/*",
    "path-exclude=/usr/share/locale/*",
    "path-exclude=/usr/share/doc/*",
    "path-include=/usr/share/doc/*/copyright",
)
_SHOWN = ("I: ", "Fetched ")


def extract(
    packages: Sequence[str], directory: Path, progress: Progress, listing: Path = Path(os.devnull)
) -> None:
    """Unpack packages and what they need, running none of their scripts. `listing` gets their records."""
    each = 'for deb in "$1"/var/cache/apt/archives/*.deb; do dpkg-deb --field "$deb"; echo; done'
    options = ["--variant=extract", f"--include={','.join(packages)}"]
    options.append(f'--extract-hook={each} >"$STOCKADE_LISTING"')
    _mmdebstrap(options, SUITE, str(directory), progress, variables={"STOCKADE_LISTING": str(listing)})


def install(
    packages: Sequence[str],
    setup: str,
    rootfs: Path,
    progress: Progress,
    *,
    suite: str = SUITE,
    sources: str = "",
    wheels: Path | None = None,
    keep_packages_in: Path | None = None,
) -> None:
    """Install a system, run the shell script `setup` inside it, and pack it as `rootfs`.

    The script finds the directory `wheels` at WHEELS.
    """
    options = ["--variant=apt", f"--include={','.join(packages)}"]
    options += [f"--dpkgopt={rule}" for rule in _LEFT_OUT]
    variables = {"STOCKADE_SETUP": setup}
    if keep_packages_in:
        keep_packages_in.mkdir()
        variables["STOCKADE_PACKAGES"] = str(keep_packages_in)
        options += [
            "--skip=essential/unlink",
            '--customize-hook=cp "$1"/var/cache/apt/archives/*.deb "$STOCKADE_PACKAGES"',
        ]
    if wheels:
        variables["STOCKADE_WHEELS"] = str(wheels)
        options.append(f'--customize-hook=cp -r "$STOCKADE_WHEELS" "$1"{WHEELS}')
    options.append('--customize-hook=chroot "$1" /bin/sh -ec "$STOCKADE_SETUP"')
    with packing(rootfs) as archive:
        _mmdebstrap([*options, "--format=tar"], suite, "-", progress, sources, variables, archive.fileno())


def _source_arguments(sources: str, suite: str, scratch: Path) -> list[str]:
    """Given a mirror, mmdebstrap would take the release alone, without its updates and security fixes."""
    if not (mirrors := _MIRRORS.fullmatch(sources.strip())):
        if suite != SUITE and os.path.isfile(sources):
            copy = scratch / Path(sources).name
            copy.write_text(_SUITE_NAME.sub(suite, Path(sources).read_text()))
            return [str(copy)]
        return [_SUITE_NAME.sub(suite, sources)] if sources else []
    main = mirrors[1].rstrip("/")
    security = mirrors[2] or main + ("-security" if urlsplit(main).path else "/debian-security")
    return [main, f"deb {main} {suite}-updates main", f"deb {security} {suite}-security main"]


def _mmdebstrap(
    options: list[str],
    suite: str,
    target: str,
    progress: Progress,
    sources: str = "",
    variables: dict[str, str] | None = None,
    output: int = subprocess.DEVNULL,
) -> None:
    if platform.machine() != "x86_64":
        raise ImageBuildError(f"Guests are built for x86_64, and this machine is {platform.machine()}.")
    sources = sources or os.environ.get("STOCKADE_DEBIAN_SOURCES", "")
    is_debians = not sources or _MIRRORS.fullmatch(sources.strip())
    # Another system's apt lacks Debian's keys, and mmdebstrap finds them only with gpg and its own mirrors.
    keys = [f"--keyring={_KEYRING}"] if _KEYRING.exists() and is_debians else []
    command = [find("mmdebstrap"), "--verbose", *keys, *options, suite, target]
    environment = {name: os.environ[name] for name in _PROXY_VARIABLES if name in os.environ}
    environment |= {"PATH": SYSTEM_PATH, "LC_ALL": "C.UTF-8", "TMPDIR": tempfile.gettempdir()}
    last: deque[str] = deque(maxlen=15)
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(
            [*command, *_source_arguments(sources, suite, Path(scratch))],
            env=environment | (variables or {}),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            umask=0o022,
        ) as process,
    ):
        assert process.stderr
        try:
            for line in process.stderr:
                last.append(line.rstrip())
                if line.startswith(_SHOWN):
                    progress(line.removeprefix("I: ").rstrip()[:120])
        except BaseException:
            process.terminate()
            raise
    if process.returncode:
        raise ImageBuildError(
            "mmdebstrap failed. It needs root and a Debian mirror; STOCKADE_DEBIAN_SOURCES names a mirror "
            "(then the security archive's URL, if that is not MIRROR-security) or a sources file. It said:\n"
            + "\n".join(last)
        )

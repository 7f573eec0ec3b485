"""Runs the system programs that images are made with."""

import os
import shutil
import subprocess
from collections.abc import Callable

Progress = Callable[[str], None]

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_DEBIAN_PACKAGE = {
    "mke2fs": "e2fsprogs",
    "tar2sqfs": "squashfs-tools-ng",
    "sqfs2tar": "squashfs-tools-ng",
}


class ImageBuildError(Exception):
    """An image or a boot artifact could not be made."""


def silent(line: str) -> None:
    """The progress callback of a caller that shows none."""


def find(program: str) -> str:
    path = shutil.which(program, path=f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}")
    if path is None:
        package = _DEBIAN_PACKAGE.get(program, program)
        raise ImageBuildError(f"{program} is needed to build images. Run: apt-get install {package}")
    return path


def run(program: str, *arguments: str | os.PathLike[str], stdin: bytes = b"") -> bytes:
    done = subprocess.run([find(program), *arguments], input=stdin, capture_output=True, check=False)
    if done.returncode:
        said = (done.stderr or done.stdout).decode(errors="replace").strip()[-2000:]
        raise ImageBuildError(f"{program} exited with status {done.returncode}: {said}")
    return done.stdout

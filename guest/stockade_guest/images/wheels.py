"""Fetches an image's Python packages with the host's pip, so that the host's own index settings apply."""

import sys
from collections.abc import Sequence
from pathlib import Path

from stockade_guest.images.programs import ImageBuildError, Progress, run

_PYTHON = "3.13"
_PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_27_x86_64", "manylinux2014_x86_64")


def read_pins(name: str) -> tuple[str, ...]:
    lines = Path(__file__).with_name(name).read_text().splitlines()
    return tuple(line for line in lines if line and not line.startswith("#"))


def download(pins: Sequence[str], directory: Path, progress: Progress) -> None:
    """Wheels only, so that no package's code runs on the host."""
    progress(f"Fetching {len(pins)} Python packages")
    target = [f"--python-version={_PYTHON}", *(f"--platform={platform}" for platform in _PLATFORMS)]
    options = ["--quiet", "--no-input", "--no-deps", "--only-binary=:all:", f"--dest={directory}"]
    try:
        run(sys.executable, "-m", "pip", "download", *options, *target, *pins)
    except ImageBuildError as error:
        raise ImageBuildError(
            f"The image's Python packages could not be fetched. PIP_INDEX_URL names a mirror. {error}"
        ) from error

"""Leaving room on the host's disk."""

import shutil
from pathlib import Path

from stockade_services.errors import DiskFull


def require_room(directory: Path, needed: int) -> None:
    if needed and shutil.disk_usage(directory).free < needed:
        raise DiskFull(f"The disk that holds {directory} is full. Free space and retry.")

"""The small files through which local commands find the gateway."""

import json
import os
from pathlib import Path


def write_home_file(path: Path, mode: int = 0o600, **fields: str | int) -> None:
    partial = path.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w") as file:
        json.dump({"version": 1, **fields}, file, indent=2)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)

"""Where the install on this machine keeps its state."""

import os
from pathlib import Path

DEFAULT_HOME = Path("/var/lib/stockade")


def home_path(given: str | os.PathLike[str] | None = None) -> Path:
    """The home that is given, else `STOCKADE_HOME`, else the default."""
    return Path(given or os.environ.get("STOCKADE_HOME") or DEFAULT_HOME).expanduser().resolve()

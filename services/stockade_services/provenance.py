"""Which commit the running code came from, so that a change with no commit shows up in the log."""

import json
import os
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

_CHECKOUT = Path(__file__).resolve().parents[2]


@cache
def provenance() -> dict[str, object]:
    """`commit` is None if nothing says. `modified` is None unless the code runs from a checkout."""
    if (_CHECKOUT / ".git").exists() and (_CHECKOUT / "services/stockade_services").is_dir():
        with suppress(OSError, subprocess.SubprocessError):
            return _of_checkout()
    return {"commit": _of_install() or os.environ.get("STOCKADE_COMMIT") or None, "modified": None}


def _of_checkout() -> dict[str, object]:
    status = subprocess.run(
        [
            "git",
            "--no-optional-locks",
            "-C",
            _CHECKOUT,
            "status",
            "--porcelain=v2",
            "--branch",
            "--no-ahead-behind",
        ],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
        timeout=10,
    )
    lines = status.stdout.decode(errors="replace").splitlines()
    commit = next((line.split()[-1] for line in lines if line.startswith("# branch.oid ")), None)
    return {"commit": commit, "modified": any(not line.startswith("#") for line in lines)}


def _of_install() -> str | None:
    """pip notes the commit when it installs from a git URL."""
    with suppress(PackageNotFoundError, ValueError, KeyError):
        return str(
            json.loads(distribution("stockade").read_text("direct_url.json") or "")["vcs_info"]["commit_id"]
        )
    return None

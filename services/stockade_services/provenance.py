"""Which commit the running code came from, so that a change with no commit shows up in the log."""

import json
import os
import re
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

_CHECKOUT = Path(__file__).resolve().parents[2]
_REPOSITORY = re.compile(
    r"(?:[\w+]+://)?(?:[^/]*@)?(?P<host>\w[\w.-]*)(?::\d+(?=/))?[:/](?P<path>[\w.-]+/[\w./-]+?)(?:\.git)?/?"
)


@cache
def provenance() -> dict[str, object]:
    """`commit` and `repository` are None if nothing says. `modified` is None outside a checkout."""
    found, url = _found(), os.environ.get("STOCKADE_REPOSITORY")
    return found | {
        "repository": repository_of(url or str(found.get("repository") or "")),
        "branch": os.environ.get("STOCKADE_BRANCH") or found.get("branch") or "main",
    }


def repository_of(url: str) -> str | None:
    """`host/owner/name` from a git URL or remote, with no credentials. A path on a disk names none."""
    found = _REPOSITORY.fullmatch(url.strip().lower())
    return found and f"{found['host']}/{found['path']}"


def _found() -> dict[str, object]:
    if (_CHECKOUT / ".git").exists() and (_CHECKOUT / "services/stockade_services").is_dir():
        with suppress(OSError, subprocess.SubprocessError):
            return _of_checkout()
    commit, url = _of_install()
    return {
        "commit": commit or os.environ.get("STOCKADE_COMMIT") or None,
        "modified": None,
        "repository": url,
    }


def _git(*arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(_CHECKOUT), *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=10)
    return done.stdout.decode(errors="replace").strip()


def _of_checkout() -> dict[str, object]:
    lines = _git("status", "--porcelain=v2", "--branch", "--no-ahead-behind").splitlines()
    return {
        "commit": next((line.split()[-1] for line in lines if line.startswith("# branch.oid ")), None),
        "modified": any(not line.startswith("#") for line in lines),
        "repository": _git("config", "--default=", "--get", "remote.origin.url"),
        "branch": _git("for-each-ref", "--format=%(symref:lstrip=3)", "refs/remotes/origin/HEAD"),
    }


def _of_install() -> tuple[str | None, str | None]:
    """pip notes the commit and the URL when it installs from git."""
    with suppress(PackageNotFoundError, ValueError, KeyError):
        noted = json.loads(distribution("stockade").read_text("direct_url.json") or "")
        return str(noted["vcs_info"]["commit_id"]), str(noted["url"])
    return None, None

"""The sessions that `stockade login` keeps: for each gateway, a member's and an operator's."""

import json
import os
from pathlib import Path


def path() -> Path:
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return Path(os.environ.get("STOCKADE_LOGINS") or Path(folder, "stockade", "logins.json"))


def _read() -> dict[str, dict[str, str]]:
    """A file that cannot be read holds no session, and the next login replaces it."""
    try:
        return {url: dict(saved) for url, saved in json.loads(path().read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def last_url() -> str | None:
    return next(reversed(_read()), None)


def org_for(url: str) -> str | None:
    return _read().get(url, {}).get("org")


def key_for(url: str, *, operator: bool) -> str | None:
    return _read().get(url, {}).get("operator_key" if operator else "api_key")


def save(url: str, key: str | None, *, operator: bool, org: str | None = None) -> None:
    """With no key, it forgets the session. Only its owner can read the file."""
    import tempfile

    logins = _read()
    saved = {**logins.pop(url, {}), "operator_key" if operator else "api_key": key}
    logins[url] = {name: value for name, value in (saved | ({"org": org} if org else {})).items() if value}
    path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path().parent, delete=False) as file:
        json.dump(logins, file, indent=2)
    os.replace(file.name, path())

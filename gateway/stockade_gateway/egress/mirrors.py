"""Where this host's apt, pip and npm get their packages. Each tool is asked; none of them goes online."""

import re
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from stockade_services.egress_rules import BadEntry, Entry

# pip alone knows its default index, and the second host from which that index serves its files.
_ASK_PIP = """
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
options = create_command("install").parse_args([])[0]
urls = [options.index_url, *options.extra_index_urls]
default = any(PyPI.netloc == url.split("/")[2] for url in urls if "://" in url)
print(*urls, *(["https://" + PyPI.file_storage_domain] if default else []))
"""
_TOKEN_LIKE = re.compile(r"[A-Za-z0-9_=-]{16,}")


@dataclass
class Mirrors:
    destinations: dict[str, str] = field(default_factory=dict)
    """Each with the reason for allowing it."""
    env: dict[str, str] = field(default_factory=dict)
    """Variables that point a guest's tools at the same mirrors."""


def find_mirrors() -> Mirrors:
    pythons = (_urls(python, "-c", _ASK_PIP) for python in ("python3", "/usr/bin/python3", sys.executable))
    found = {
        "apt": _urls("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"),
        "pip": next(filter(None, pythons), []),
        "npm": _urls("npm", "config", "get", "registry", "--no-update-notifier", "--logs-max=0"),
    }
    mirrors = Mirrors()
    for tool, urls in found.items():
        for url in urls:
            with suppress(BadEntry):
                mirrors.destinations.setdefault(str(Entry.parse(url)), f"The host's {tool} uses it.")
    for variable, tool in (("PIP_INDEX_URL", "pip"), ("NPM_CONFIG_REGISTRY", "npm")):
        if found[tool] and _may_share(found[tool][0]):
            mirrors.env[variable] = found[tool][0]
    return mirrors


def _may_share(url: str) -> bool:
    """A mirror's URL can hold the operator's credentials, which no guest may see."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return not ("@" in parts.netloc or parts.query or "***" in url or _TOKEN_LIKE.search(parts.path))


def _urls(program: str, *arguments: str) -> list[str]:
    if shutil.which(program) is None:
        return []
    try:
        result = subprocess.run([program, *arguments], capture_output=True, text=True, timeout=60, cwd="/")
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [word for word in result.stdout.split() if word.startswith(("http://", "https://"))]

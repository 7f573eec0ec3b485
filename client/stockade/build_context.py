"""A build context and its .dockerignore."""

import os
import posixpath
import tarfile
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO

from stockade.text import decode_text

MAX_RULES = 1000


class IgnoreRules:
    """The last rule that matches a path, or a directory above it, decides."""

    def __init__(self, text: str) -> None:
        lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("#")]
        if len(lines) > MAX_RULES:
            raise ValueError(f"it has more than {MAX_RULES} rules")
        self._rules = [(line.startswith("!"), _parts(line.removeprefix("!"))) for line in reversed(lines)]
        self.has_exceptions = any(is_exception for is_exception, _ in self._rules)

    def ignores(self, path: str) -> bool:
        parts = path.split("/")
        return next((not is_exception for is_exception, rule in self._rules if _matches(rule, parts)), False)


def _parts(pattern: str) -> list[str]:
    parts = []
    for part in posixpath.normpath(pattern.strip()).strip("/").replace("[^", "[!").split("/"):
        parts += ["**", part[1:]] if part.startswith("**") and part != "**" else [part]
    return [*parts, "*"] if parts[-1] == "**" else parts


def _matches(rule: list[str], parts: list[str]) -> bool:
    reached = {0}
    for pattern in rule:
        if pattern == "**":
            reached = set(range(min(reached), len(parts) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(parts) and fnmatchcase(parts[at], pattern)}
        if not reached:
            return False
    return True


def pack_context(directory: Path, into: IO[bytes]) -> None:
    """What is ignored never leaves this machine. Symbolic links are sent as links."""
    ignore_file = directory / ".dockerignore"
    rules = IgnoreRules(decode_text(ignore_file.read_bytes()) if ignore_file.is_file() else "")

    def fail(error: OSError) -> None:
        raise error

    with tarfile.open(fileobj=into, mode="w") as archive:
        for parent, directories, files in os.walk(directory, onerror=fail):
            for name in sorted(directories + files):
                path = Path(parent, name)
                relative = path.relative_to(directory).as_posix()
                if not rules.ignores(relative):
                    archive.add(path, relative, recursive=False)
                elif name in directories and not rules.has_exceptions:
                    directories.remove(name)

"""`boundary.toml`: which paths make up the security boundary, and which belong to each service."""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

from stockade.text import decode_text
from stockade_deploy.errors import DeployError

FILE = "boundary.toml"
FORMAT = 1
OWN_AREA = "gate"
MAX_BYTES = 1 << 20


def matches(pattern: str, path: str) -> bool:
    """A pattern names a file or a directory from the root. `*` stays within a name, and `**` is any depth."""
    # Positions in the path that the pattern so far can reach. Backtracking could take exponential time.
    names, reached = path.split("/"), {0}
    for part in pattern.strip("/").split("/"):
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and fnmatchcase(names[at], part)}
        if not reached:
            return False
    return True


@dataclass(frozen=True)
class Boundary:
    areas: Mapping[str, tuple[str, ...]]
    services: Mapping[str, tuple[str, ...]]

    @classmethod
    def parse(cls, raw: bytes, where: str) -> Self:
        if len(raw) > MAX_BYTES:
            raise DeployError(f"{FILE} in {where} is over {MAX_BYTES} bytes.")
        try:
            document = tomllib.loads(decode_text(raw, "replace"))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise DeployError(f"{FILE} in {where} is not valid TOML: {error}") from None
        if document.pop("version", None) != FORMAT:
            raise DeployError(f"{FILE} in {where} must start with `version = {FORMAT}`.")
        areas, services = (_table(document.pop(name, {}), name, where) for name in ("boundary", "services"))
        if document or not areas:
            raise DeployError(
                f"{FILE} in {where} takes a [boundary] with at least one area, [services] and no more."
            )
        return cls(areas | {OWN_AREA: (*areas.get(OWN_AREA, ()), FILE)}, services)

    def codeowners(self, owner: str) -> str:
        """The boundary in the form in which GitHub asks someone's review for it."""
        lines = [f"# Made from {FILE} by `stockade gate --codeowners {owner}`. Run it with your own team."]
        for area, patterns in self.areas.items():
            lines += [
                "",
                f"# {area}",
                *(f"/{p.lstrip('/')}".replace(" ", r"\ ") + f" {owner}" for p in patterns),
            ]
        return "\n".join(lines) + "\n"


def touched(tables: Iterable[Mapping[str, tuple[str, ...]]], paths: Sequence[str]) -> dict[str, list[str]]:
    """The paths under each name, by any of the tables."""
    found: dict[str, set[str]] = {}
    for table in tables:
        for name, patterns in table.items():
            if hits := {path for path in paths if any(matches(pattern, path) for pattern in patterns)}:
                found[name] = found.get(name, set()) | hits
    return {name: sorted(found[name]) for name in sorted(found)}


def _table(table: object, name: str, where: str) -> dict[str, tuple[str, ...]]:
    if not isinstance(table, dict):
        raise DeployError(f"{name} in {FILE} in {where} must be a table.")
    for key, patterns in table.items():
        if not isinstance(patterns, list) or not all(isinstance(pattern, str) for pattern in patterns):
            raise DeployError(f"{name}.{key} in {FILE} in {where} must be a list of paths.")
        for pattern in patterns:
            # Each of these would silently match nothing, and so guard nothing.
            if re.search(r"^!|[\\\n{]|^\s|\s$", pattern) or {"", ".", ".."} & set(
                pattern.strip("/").split("/")
            ):
                raise DeployError(
                    f"{pattern!r} in {FILE} in {where} is not a plain path from the root, with * or **."
                )
    return {key: tuple(patterns) for key, patterns in table.items()}

"""The image's users and groups, read from its files: the agent cannot load the image's NSS modules."""

import os
from dataclasses import dataclass

from stockade_guest.agent import failures
from stockade_guest.agent.failures import Failure


@dataclass(frozen=True, slots=True)
class Account:
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str


class Accounts:
    def __init__(self, passwd: str = "/etc/passwd", group: str = "/etc/group") -> None:
        self._paths = passwd, group
        self._versions: list[tuple[int, int, int] | None] = []
        self._users: list[list[str]] = []
        self._groups: list[list[str]] = []
        self._found: dict[str, Account] = {}

    def find(self, spec: str) -> Account:
        """Takes what a Dockerfile's USER takes: a name or number, and optionally ":" and a group."""
        self._refresh()
        if spec not in self._found:
            self._found[spec] = self._look_up(spec)
        return self._found[spec]

    def names(self, uid: int, gid: int) -> tuple[str, str]:
        """The owner's and the group's names, as of the last `find`."""
        return _name_of(self._users, uid), _name_of(self._groups, gid)

    def _look_up(self, spec: str) -> Account:
        user, _, group = spec.partition(":")
        user = user or "root"
        row = next((row for row in self._users if user in (row[0], row[2])), None)
        if row:
            name, uid, gid, home = row[0], int(row[2]), int(row[3]), row[5] or "/"
        elif user in ("root", "0"):
            name, uid, gid, home = "root", 0, 0, "/root"
        elif user.isdecimal():
            name, uid, gid, home = user, int(user), 0, "/"
        else:
            raise Failure(failures.INVALID, f"the sandbox has no user {user!r}")
        if group:
            gid = self._group_id(group)
            return Account(name, uid, gid, (gid,), home)
        others = {int(row[2]) for row in self._groups if name in row[3].split(",")}
        return Account(name, uid, gid, tuple(sorted({gid, *others})), home)

    def _group_id(self, group: str) -> int:
        number = next((row[2] for row in self._groups if row[0] == group), group)
        if not number.isdecimal():
            raise Failure(failures.INVALID, f"the sandbox has no group {group!r}")
        return int(number)

    def _refresh(self) -> None:
        versions = [_version(path) for path in self._paths]
        if versions != self._versions:
            self._versions = versions
            self._users = [row for row in _rows(self._paths[0], 6) if row[3].isdecimal()]
            self._groups = _rows(self._paths[1], 4)
            self._found = {}


def _version(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _rows(path: str, fields: int) -> list[list[str]]:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            rows = [line.strip().split(":") for line in file]
    except OSError:
        return []
    return [row for row in rows if len(row) >= fields and row[2].isdecimal()]


def _name_of(rows: list[list[str]], number: int) -> str:
    text = str(number)
    return next((row[0] for row in rows if row[2] == text), text if number else "root")

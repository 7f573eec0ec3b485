"""Keeps each command's descendants in a cgroup, so that all of them can be killed, whatever they did.

A child is born in its parent's cgroup. So the agent itself sits in the cgroup that the next command will
get, and moves on only when that one is still in use. Commands that run one after another cost no move.
"""

import itertools
import os
from typing import Protocol


class Trees(Protocol):
    def claim(self) -> str:
        """Names the tree in which the next child will be born, alone."""

    def kill(self, tree: str) -> None: ...


class CgroupTrees:
    def __init__(self, root: str = "/sys/fs/cgroup") -> None:
        self._root = root
        self._numbers = itertools.count()
        self._only_the_agent = b"%d\n" % os.getpid()
        self._left_behind: list[str] = []
        self._current = ""
        self._members = -1
        self._move_on()

    def claim(self) -> str:
        if os.pread(self._members, 64, 0) != self._only_the_agent:
            self._move_on()
        return self._current

    def kill(self, tree: str) -> None:
        if tree == self._current:
            self._move_on()
        if tree in self._left_behind:
            _write(f"{tree}/cgroup.kill", b"1")

    def _move_on(self) -> None:
        tree = f"{self._root}/command-{next(self._numbers)}"
        os.mkdir(tree)
        _write(f"{tree}/cgroup.procs", b"0")
        if self._current:
            os.close(self._members)
            self._left_behind = [old for old in (*self._left_behind, self._current) if not _removed(old)]
        self._current = tree
        self._members = os.open(f"{tree}/cgroup.procs", os.O_RDONLY)


def _write(path: str, value: bytes) -> None:
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, value)
    finally:
        os.close(fd)


def _removed(tree: str) -> bool:
    try:
        os.rmdir(tree)
    except OSError:
        return not os.path.exists(tree)
    return True

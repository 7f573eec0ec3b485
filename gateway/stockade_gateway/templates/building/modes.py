"""The symbolic form of --chmod, such as u=rwX,go=rX."""

import re
from collections.abc import Callable

from stockade_gateway.templates.building.failure import BuildFailed

_CLAUSE = re.compile(r"([ugoa]*)((?:[-+=](?:[ugo]|[rwxXst]*))+)")
_WHO = {"u": 0o4700, "g": 0o2070, "o": 0o1007, "a": 0o7777}
_BITS = {"r": 0o444, "w": 0o222, "x": 0o111, "s": 0o6000, "t": 0o1000}
_MAX_LENGTH = 100


def mode_changer(text: str) -> Callable[[int, bool], int]:
    """The result takes a mode and whether it is a directory's."""
    actions = []
    for part in text.split(","):
        if len(text) > _MAX_LENGTH or not (clause := _CLAUSE.fullmatch(part)):
            raise BuildFailed(f"--chmod takes a mode such as 755 or u+x, not {text[:40]!r}.")
        who = 0o7777 if "a" in clause[1] else sum(_WHO[letter] for letter in set(clause[1] or "a"))
        actions += [(who, sign, letters) for sign, letters in re.findall(r"([-+=])(\w*)", clause[2])]

    def change(mode: int, is_directory: bool) -> int:
        for who, sign, letters in actions:
            if letters in ("u", "g", "o"):
                bits = (mode >> 3 * "ogu".index(letters) & 7) * 0o111
            else:
                meant = letters.replace("X", "x" if is_directory or mode & 0o111 else "")
                bits = sum(_BITS[letter] for letter in set(meant))
            mode &= ~who if sign == "=" else ~0
            mode = mode & ~(bits & who) if sign == "-" else mode | bits & who
        return mode

    return change

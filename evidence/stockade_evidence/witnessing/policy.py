"""Which witnesses a verifier trusts, and how many must agree (c2sp.org/tlog-policy)."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self, TypeVar

from stockade_evidence.errors import VerificationError
from stockade_evidence.note import VerifierKey
from stockade_evidence.witnessing.cosignature import WitnessKey

MAX_LINES = 1000
NONE = "none"
Ordered = TypeVar("Ordered", int, datetime)

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


@dataclass
class Policy:
    logs: list[VerifierKey] = field(default_factory=list)
    witnesses: dict[str, WitnessKey] = field(default_factory=dict)
    groups: dict[str, tuple[int, list[str]]] = field(default_factory=dict)
    """How many of which members, in the order of definition."""
    quorum: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        policy, lines = cls(), text.split("\n")
        if len(lines) > MAX_LINES:
            raise VerificationError(f"a policy has at most {MAX_LINES} lines")
        for number, line in enumerate(lines, 1):
            words = re.findall(r"[^ \t]+", line)
            try:
                if _CONTROL.search(line):
                    raise VerificationError("it holds a control character")
                if words and not words[0].startswith("#"):
                    policy._add(words)
            except VerificationError as error:
                raise VerificationError(f"line {number} of the policy: {error}") from None
        if not policy.quorum:
            raise VerificationError("the policy has no line `quorum NAME`")
        return policy

    def log_keys(self) -> tuple[VerifierKey, ...]:
        """A policy names a key after its log. An install signs under the name that its logs share."""
        shared = (VerifierKey(key.name.rpartition("/")[0], key.material) for key in self.logs)
        return (*self.logs, *(key for key in shared if key.name))

    def reached(self, values: Mapping[str, Ordered], *, earliest: bool = False) -> Ordered | None:
        """The highest value that a quorum has reached, given each witness's. Or the earliest by which."""
        known = dict(values)
        for name, (needed, members) in self.groups.items():
            ranked = sorted((known[each] for each in members if each in known), reverse=not earliest)
            if len(ranked) >= needed:
                known[name] = ranked[needed - 1]
        return known.get(self.quorum)

    def _add(self, words: list[str]) -> None:
        match words:
            case ["log", vkey, *url] if len(url) <= 1:
                key = VerifierKey.parse(vkey)
                if any(key.material == other.material for other in self.logs):
                    raise VerificationError("that log's key is listed already")
                self.logs.append(key)
            case ["witness", name, vkey, *url] if len(url) <= 1:
                witness = WitnessKey.parse(vkey)
                if any(witness.material == other.material for other in self.witnesses.values()):
                    raise VerificationError("that witness's key is listed already, and would count twice")
                self.witnesses[self._new(name)] = witness
            case ["group", name, threshold, *members] if members:
                self.groups[self._new(name)] = self._group(threshold, members)
            case ["quorum", name]:
                if self.quorum:
                    raise VerificationError("there is a quorum already")
                self.quorum = name if name == NONE else self._known(name)
            case _:
                raise VerificationError(
                    "it is none of `log KEY`, `witness NAME KEY`, `group NAME K MEMBER…` and `quorum NAME`"
                )

    def _group(self, threshold: str, members: list[str]) -> tuple[int, list[str]]:
        taken = {member for _, others in self.groups.values() for member in others}
        for member in map(self._known, members):
            if member in taken:
                raise VerificationError(f"{member[:60]!r} is in a group already, and would count twice")
            taken.add(member)
        words = {"any": 1, "all": len(members)}
        needed = int(threshold) if re.fullmatch(r"[0-9]{1,6}", threshold) else words.get(threshold, 0)
        if not 1 <= needed <= len(members):
            raise VerificationError(f"a group needs `any`, `all`, or from 1 to {len(members)} members")
        return needed, members

    def _new(self, name: str) -> str:
        if name == NONE or name in self.witnesses or name in self.groups:
            raise VerificationError(f"the name {name[:60]!r} is taken")
        return name

    def _known(self, name: str) -> str:
        if name not in self.witnesses and name not in self.groups:
            raise VerificationError(f"no earlier line defines {name[:60]!r}")
        return name

"""The part of some logs that a period is judged on, with what proves it against their checkpoints.

It is gzipped JSON Lines. Each log begins with a line that holds its checkpoint and its span. Then come, in
the log's order, entries as an export has them, and the hash of each subtree that is left out.
"""

import gzip
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.entry import MAX_LINE_BYTES, Entry, Json, canonical, check_header, parse_object
from stockade_evidence.errors import VerificationError
from stockade_evidence.merkle import Frontier, Node, leaf_hash

FILE = "records.jsonl.gz"
SECURITY = "security-audit"
TELEMETRY = ("metrics", "http-request", "egress")
"""No control needs these classes, and they expire before a pack does, so their bodies are withheld."""

_BEGINS = b'{"checkpoint":'
_SUBTREE = b'{"subtree":'


def log_named_by(origin: str) -> str:
    """After a restore that lost entries, an origin ends in a dot and a date."""
    return origin.rpartition("/")[2].partition(".")[0]


@dataclass(frozen=True)
class Section:
    note: str
    checkpoint: Checkpoint
    span: range
    """From the last entry stored before the period to the first stored after it."""

    @property
    def log(self) -> str:
        return log_named_by(self.checkpoint.origin)

    def line(self) -> bytes:
        return canonical({"checkpoint": self.note, "span": [self.span.start, self.span.stop]}) + b"\n"


@dataclass(frozen=True, slots=True)
class Item:
    index: int
    header: Json
    event: Json | None
    """With the entry's place under "log". None if the body is withheld, erased or damaged."""
    withheld: bool = False
    damage: str = ""


def subtree_line(node: Node, digest: bytes) -> bytes:
    return b'%s[%d,"%s"]}\n' % (_SUBTREE, node.level, digest.hex().encode())


def withheld_line(index: int, header: bytes) -> bytes:
    return b'{"log":{"index":%d,"header":%s,"withheld":true}}\n' % (index, header)


class Excerpt:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._damage: dict[int, str] = {}
        self._tree = Frontier()
        self.sections: dict[str, Section] = {}
        self.wrong_roots: list[Section] = []

    def damage(self) -> list[str]:
        return [f"line {number} of {FILE} was altered: {why}" for number, why in self._damage.items()]

    def root(self) -> bytes:
        """During `check`, the root that the log had before the item that was given last."""
        return self._tree.root()

    def check(self) -> Iterator[tuple[Section, Item]]:
        """Every entry, hashed into its tree. None is known to be genuine until `wrong_roots` is complete."""
        section = None
        for number, line in self._lines():
            if line.startswith(_BEGINS):
                self._end(section)
                section = self._begin(line)
            elif section is None:
                raise VerificationError(f"{FILE} does not start with a checkpoint")
            elif line.startswith(_SUBTREE):
                level, digest = json.loads(line)["subtree"]
                self._tree.append_subtree(level, bytes.fromhex(digest))
            else:
                parsed = parse_object(line.decode())
                header = check_header(parsed["log"]["header"])
                if parsed["log"]["index"] != self._tree.size:
                    raise VerificationError(f"line {number} of {FILE} is out of place")
                yield section, _item(parsed, self._find_damage(number, parsed))
                self._tree.append(leaf_hash(canonical(header)))
        self._end(section)

    def again(self) -> Iterator[tuple[Section, Item]]:
        """What `check` gave, without hashing it a second time."""
        sections = iter(self.sections.values())
        for number, line in self._lines():
            if line.startswith(_BEGINS):
                section = next(sections)
            elif not line.startswith(_SUBTREE):
                yield section, _item(json.loads(line), self._damage.get(number, ""))

    def _find_damage(self, number: int, parsed: Json) -> str:
        if not parsed["log"].get("withheld"):
            try:
                Entry.check(parsed)
            except VerificationError as error:
                self._damage[number] = str(error)
        return self._damage.get(number, "")

    def _begin(self, line: bytes) -> Section:
        given = parse_object(line.decode())
        section = Section(given["checkpoint"], Checkpoint.of(given["checkpoint"]), range(*given["span"][:2]))
        if section.log in self.sections or not 0 <= section.span.start <= section.span.stop:
            raise VerificationError(f"{FILE} has the log {section.log} twice, or a span that no log has")
        self.sections[section.log], self._tree = section, Frontier()
        return section

    def _end(self, section: Section | None) -> None:
        if section and (self._tree.size, self.root()) != (section.checkpoint.size, section.checkpoint.root):
            self.wrong_roots.append(section)

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        try:
            with gzip.open(self._path) as file:
                for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), b""), 1):
                    if len(line) > MAX_LINE_BYTES:
                        raise VerificationError(f"line {number} of {FILE} is longer than any entry")
                    yield number, line
        except (OSError, EOFError, zlib.error) as error:
            raise VerificationError(f"{FILE} cannot be read: {error}") from None


def _item(parsed: Json, damage: str) -> Item:
    place = parsed["log"]
    withheld = bool(place.get("withheld"))
    event = None if withheld or damage or "erased" in place else parsed
    return Item(place["index"], place["header"], event, withheld, damage)

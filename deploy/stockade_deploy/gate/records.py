"""Security impact records, as they stand in a commit message or a pull request's description."""

import re
from dataclasses import dataclass

MIN_STATEMENT_CHARACTERS = 20
PLACEHOLDER = "<what this changes about the boundary, and why that is safe>"

_FIELD = re.compile(r"\s*Security-(Diff|Impact|Approved-By|Emergency|Ticket):(.*)", re.IGNORECASE)


@dataclass(frozen=True)
class Record:
    diff: str
    source: str
    """The commit that holds it, or "description"."""
    impact: str = ""
    emergency: str = ""
    ticket: str = ""
    approvers: tuple[str, ...] = ()

    @property
    def states_impact(self) -> bool:
        return _says_something(self.impact)

    @property
    def states_emergency(self) -> bool:
        return _says_something(self.emergency)


def _says_something(text: str) -> bool:
    return len(text) >= MIN_STATEMENT_CHARACTERS and PLACEHOLDER not in text


def template(digest: str) -> str:
    return f"Security-Diff: {digest}\nSecurity-Impact: {PLACEHOLDER}\n"


def parse(text: str, source: str) -> list[Record]:
    """A repeated field starts the next record, as in a squashed message. Indented lines continue a field."""
    groups: list[dict[str, str]] = [{}]
    name = None
    for line in _without_comments(text).split("\n"):
        if match := _FIELD.fullmatch(line):
            name = match[1].lower()
            if name in groups[-1] and name != "approved-by":
                groups.append({})
            groups[-1][name] = f"{groups[-1].get(name, '')} {match[2]}".strip()
        elif name and line[:1].isspace() and line.strip():
            groups[-1][name] = f"{groups[-1][name]} {line.strip()}".strip()
        else:
            name = None
    return [
        Record(
            group.get("diff", "").strip("`").lower(),
            source,
            group.get("impact", ""),
            group.get("emergency", ""),
            group.get("ticket", ""),
            tuple(name.lstrip("@").lower() for name in re.findall(r"[^\s,]+", group.get("approved-by", ""))),
        )
        for group in groups
        if group
    ]


def _without_comments(text: str) -> str:
    """A reviewer does not see what is in an HTML comment, so it cannot be the record."""
    first, *rest = text.split("<!--")
    return first + "".join(part.partition("-->")[2] for part in rest)

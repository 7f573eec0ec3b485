"""The verdict on a piece of evidence."""

from dataclasses import asdict, dataclass, field
from typing import Literal

from stockade_evidence.entry import Json

Verdict = Literal["verified", "failed", "unauthenticated"]
EXIT_CODES: dict[Verdict, int] = {"verified": 0, "failed": 1, "unauthenticated": 3}
MAX_FAULTS = 100


@dataclass(frozen=True)
class Fault:
    code: str
    message: str
    line: int | None = None
    event_id: str | None = None

    def __str__(self) -> str:
        place = [f"line {self.line}"] * bool(self.line) + [f"event {self.event_id}"] * bool(self.event_id)
        return f"{', '.join(place)}: {self.message}" if place else self.message


@dataclass
class Report:
    """Starts out unauthenticated, so that a check which never ran cannot pass."""

    kind: str
    """What was checked: "export", "trace" and so on."""
    authenticated: bool = False
    origin: str = ""
    facts: Json = field(default_factory=dict)
    """Counts and names worth telling the reader, such as how many events there were."""
    faults: list[Fault] = field(default_factory=list)
    """The first `MAX_FAULTS`, in the order in which they were found."""

    def fail(self, code: str, message: str, *, line: int | None = None, event_id: str | None = None) -> None:
        if len(self.faults) < MAX_FAULTS:
            self.faults.append(Fault(code, message, line, event_id))

    @property
    def verdict(self) -> Verdict:
        if self.faults:
            return "failed"
        return "verified" if self.authenticated else "unauthenticated"

    def to_json(self) -> Json:
        faults = [asdict(fault) for fault in self.faults]
        return {
            "verdict": self.verdict,
            "kind": self.kind,
            "origin": self.origin,
            **self.facts,
            "faults": faults,
        }

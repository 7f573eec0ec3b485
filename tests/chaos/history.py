"""What happened in a soak, kept apart by who says so."""

from collections import defaultdict
from dataclasses import dataclass, field


@dataclass
class Span:
    """One VMM process: where it was, and when it was first and last seen."""

    host: str
    first: float
    last: float


@dataclass
class History:
    # The kernel's word.
    spans: dict[str, list[Span]] = field(default_factory=dict)
    reboots: list[Span] = field(default_factory=list)
    """Each host that was taken down whole, from the first sign to the end of its last process."""

    # The callers' word.
    deadlines: dict[str, float] = field(default_factory=dict)
    """For each sandbox that was acknowledged, the latest time at which its TTL can have ended."""
    snapshots: dict[str, str] = field(default_factory=dict)
    """For each snapshot that was acknowledged, the mark that its guest held."""
    restored: dict[str, str] = field(default_factory=dict)
    """The mark, or else the error, that restoring each gave afterwards."""
    flushed: dict[str, list[str]] = field(default_factory=dict)
    """For each lasting sandbox, the lines that its guest said it had flushed."""
    read_back: dict[str, list[str]] = field(default_factory=dict)
    """The lines that it held at its end."""
    surprises: list[str] = field(default_factory=list)
    """Answers that no outage excuses."""

    # The log's word.
    events: list[dict] = field(default_factory=list)

    def by_resource(self, name):
        found = defaultdict(list)
        for event in self.events:
            if event["event"] == name:
                found[event["resource"]["id"]].append(event)
        return found

"""What was true when: of hosts, settings, images, keys and break-glass grants.

Services write to a log independently, so these are gathered in a pass of their own before any execution is
held against them.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime

from stockade_auditd.controls.record import Record, Timeline, moment

CONFIGURATION = (
    "audit.configured",
    "branch_protection.recorded",
    "gateway.configured",
    "host.started",
    "keys.configured",
    "service.started",
    "storage.configured",
)
ORG_SETTINGS = ("egress_*", "org_key.*")
EVENTS = (
    *CONFIGURATION,
    *ORG_SETTINGS,
    "host.checked",
    "template.*",
    "finding.*",
    "key.*",
    "break_glass.opened",
    "backup.tested",
    "change.gated",
)

_STATES = {
    "template.registered": "pending",
    "template.held": "pending",
    "template.approved": "approved",
    "template.retired": "retired",
    "template.revoked": "revoked",
}
_HOST_FACTS = ("disk_encryption", "clock_synchronized")
NEVER = datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Finding:
    advisory: str
    package: str
    due: datetime
    accepted_until: datetime | None


@dataclass(frozen=True)
class Scan:
    result: str
    counts: dict[str, int]
    findings: list[Finding]


@dataclass
class Generation:
    registered: Record | None = None
    state: Timeline[str] = field(default_factory=Timeline)
    scans: Timeline[Scan] = field(default_factory=Timeline)
    accepted: dict[tuple[str, str], Record] = field(default_factory=dict)


@dataclass
class History:
    settings: dict[str, dict[str, Timeline[Record]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(Timeline))
    )
    """By the event's name, then by what it describes."""
    egress: dict[str, Timeline[Record]] = field(default_factory=lambda: defaultdict(Timeline))
    org_keys: dict[str, Timeline[Record]] = field(default_factory=lambda: defaultdict(Timeline))
    generations: dict[str, Generation] = field(default_factory=lambda: defaultdict(Generation))
    keys: dict[str, Record] = field(default_factory=dict)
    revoked: dict[str, datetime] = field(default_factory=dict)
    grants: dict[tuple[str, str], list[Record]] = field(default_factory=lambda: defaultdict(list))
    """By org and operator."""
    restore_tests: list[Record] = field(default_factory=list)
    gate_results: dict[str, Record] = field(default_factory=dict)
    """The latest for each commit."""

    def add(self, record: Record) -> None:
        name = record.name
        if name in CONFIGURATION:
            self.settings[name][record.resource].set(record.at, record)
        elif name == "backup.tested":
            self.restore_tests.append(record)
        elif name == "change.gated":
            self.gate_results[record.resource] = record
        elif name == "host.checked":
            self._recheck(record)
        elif name == "template.scanned":
            self.generations[record.resource].scans.set(record.at, _scan(record))
        elif record.done:
            self._add_change(record)

    def _recheck(self, record: Record) -> None:
        """Hosts report each hour. Only a change in what the controls read is worth keeping."""
        timeline = self.settings["host.started"][record.resource]
        before = timeline.at(record.at)
        if not before or any(before.details.get(fact) != record.details.get(fact) for fact in _HOST_FACTS):
            timeline.set(record.at, record)

    def _add_change(self, record: Record) -> None:
        name, details = record.name, record.details
        if name in _STATES:
            self.generations[record.resource].state.set(record.at, _STATES[name])
        if name == "template.registered":
            self.generations[record.resource].registered = record
        elif name == "finding.accepted":
            which = (str(details.get("advisory")), str(details.get("package")))
            self.generations[str(details.get("generation"))].accepted[which] = record
        elif name == "key.created":
            self.keys[record.resource] = record
        elif name == "key.revoked":
            self.revoked.setdefault(record.resource, record.at)
        elif name == "break_glass.opened":
            self.grants[record.event["tenant"]["org_id"], record.event["actor"]["id"]].append(record)
        elif "default_mode" in details:
            self.egress[record.org].set(record.at, record)
        elif "root_kind" in details:
            self.org_keys[record.org].set(record.at, record)

    def host(self, start: Record) -> Record | None:
        """What the host of a machine's start had last said of itself."""
        timeline = self.settings["host.started"].get(start.host)
        return timeline.at(start.at) if timeline else None

    def service_starts(self) -> list[Record]:
        timelines = self.settings["service.started"].values()
        return sorted(
            (record for timeline in timelines for _, record in timeline.changes), key=lambda r: r.at
        )

    def latest(self, name: str, when: datetime) -> list[Record]:
        found = (timeline.at(when) for timeline in self.settings[name].values())
        return sorted((record for record in found if record), key=lambda record: record.at)


def _scan(record: Record) -> Scan:
    findings = [
        Finding(
            str(item.get("advisory")),
            str(item.get("package")),
            moment(item.get("due_at")) or NEVER,
            moment(item.get("accepted_until")),
        )
        for item in record.details.get("findings") or ()
    ]
    return Scan(str(record.details.get("result")), record.details.get("counts") or {}, findings)

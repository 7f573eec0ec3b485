"""What was true when: of hosts, settings, images, people, keys and break-glass grants.

Services write to a log independently, so these are gathered in a pass of their own before any execution is
held against them.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import lru_cache

from stockade_evidence.controls.record import Record, Timeline, Window, moment
from stockade_evidence.entry import Json
from stockade_evidence.poam.terms import due
from stockade_evidence.scan_findings import named_by

CONFIGURATION = (
    "audit.configured",
    "branch_protection.recorded",
    "gateway.configured",
    "host.started",
    "keys.configured",
    "service.started",
    "storage.configured",
)
_FAMILIES = (
    "deviation.",
    "egress_",
    "finding.",
    "grant.",
    "identity_provider.",
    "key.",
    "operator.",
    "org.",
    "org_key.",
    "person.",
    "poam.",
    "sandbox.egress_",
    "template.",
    "workload.",
)
OF_APPS = ("app.carried", "app.created", "app.changed", "app.deleted")
"""Each says whether the app is public. auditd makes the first, before the last of the others expires."""
_OTHERS = (*CONFIGURATION, *OF_APPS, "host.checked", "break_glass.opened", "backup.tested", "change.gated")

_STATES = {
    "template.registered": "pending",
    "template.held": "pending",
    "template.approved": "approved",
    "template.retired": "retired",
    "template.revoked": "revoked",
}
_HOST_FACTS = ("disk_encryption", "clock_synchronized", "boundary", "vmm_support_ends")
_OF_PEOPLE = ("person.signed_in", "person.suspended", "person.removed", "operator.removed")
_PROVIDED = {"identity_provider.saved": True, "person.signed_in": True, "identity_provider.deleted": False}
SESSION = "ses_"
"""The ids of the short-lived keys that people and workloads get begin with this."""
NEVER = datetime.max.replace(tzinfo=UTC)


@lru_cache(maxsize=1024)
def wants(name: str) -> bool:
    """Whether `History` is shown this event. The last of each for each resource outlasts its period."""
    return name in _OTHERS or name.startswith(_FAMILIES)


@dataclass(frozen=True)
class Finding:
    advisory: str
    package: str
    due: datetime
    accepted_until: datetime | None
    severity: str
    first_seen: datetime


@dataclass(frozen=True)
class Scan:
    at: datetime
    database_at: datetime | None
    kernels: tuple[str, ...]
    result: str
    counts: dict[str, int]
    findings: list[Finding]


@dataclass
class Generation:
    registered: Record | None = None
    state: Timeline[str] = field(default_factory=Timeline)
    scans: Timeline[Scan] = field(default_factory=Timeline)
    accepted: dict[tuple[str, str], list[Record]] = field(default_factory=dict)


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
    people: dict[str, Timeline[Record]] = field(default_factory=lambda: defaultdict(Timeline))
    """The comings and goings of each person and operator."""
    providers: dict[str, Timeline[bool]] = field(default_factory=lambda: defaultdict(Timeline))
    """Whether an org, by its id, had an identity provider. A sign-in shows that too."""
    public_apps: dict[tuple[str, str], Timeline[bool]] = field(default_factory=lambda: defaultdict(Timeline))
    """Whether anyone could visit an app, by the ids of its org and of itself."""
    restore_tests: list[Record] = field(default_factory=list)
    gate_results: dict[str, Timeline[Record]] = field(default_factory=lambda: defaultdict(Timeline))
    """By commit."""
    egress_changes: dict[str, list[Record]] = field(default_factory=dict)
    """By sandbox. The gateway records them, so one can arrive after its host recorded the end."""
    began: datetime | None = None
    """When the platform's log got its first entry."""
    _allowed: dict[tuple[str, str], list[tuple[str, ...]]] = field(default_factory=dict)
    """By a sandbox's or an org's id, and the policy's label."""
    _assigned: set[tuple[str, str]] = field(default_factory=set)
    _lists: dict[tuple[str, ...], tuple[str, ...]] = field(default_factory=dict)

    def add(self, record: Record) -> None:
        name = record.name
        if name in CONFIGURATION:
            self.settings[name][record.resource].set(record.at, record)
        elif name == "backup.tested":
            self.restore_tests.append(record)
        elif name == "change.gated":
            self.gate_results[record.resource].set(record.at, record)
        elif name == "host.checked":
            self._recheck(record)
        elif name == "template.scanned":
            self.generations[record.resource].scans.set(record.at, _scan(record))
        elif record.done:
            self._add_allow_list(record)
            self._add_change(record)
            if name in _OF_PEOPLE:
                self.people[record.resource].set(record.at, record)
            if name in _PROVIDED:
                self.providers[record.event["tenant"]["org_id"]].set(record.at, _PROVIDED[name])

    def _recheck(self, record: Record) -> None:
        """Hosts report each hour. Only a change in what the controls read is worth keeping."""
        timeline = self.settings["host.started"][record.resource]
        before = timeline.at(record.at)
        if not before or any(before.details.get(fact) != record.details.get(fact) for fact in _HOST_FACTS):
            timeline.set(record.at, record)

    def _add_allow_list(self, record: Record) -> None:
        details = record.details
        if not isinstance(details.get("allow"), list):
            return
        if record.name == "egress_policy.saved":
            label = f"allow-list:{details.get('policy')}@{details.get('policy_version')}"
            key = (record.event["tenant"]["org_id"], label)
            entries = tuple(entry["destination"] for entry in details["allow"])
        else:
            key, entries = (record.resource, str(details.get("egress_policy"))), tuple(details["allow"])
        if record.name == "sandbox.egress_assigned":
            self._assigned.add(key)
        if entries not in (known := self._allowed.setdefault(key, [])):
            known.append(self._lists.setdefault(entries, entries))

    def allow_lists(self, of_sandbox: Record, label: str) -> list[tuple[str, ...]]:
        """The entries that a start or a change gave a sandbox. A ceiling can cut a policy's own down."""
        own = self._allowed.get((of_sandbox.resource, label), [])
        if of_sandbox.name == "sandbox.egress_changed":
            return [tuple(of_sandbox.details["allow"])] if "allow" in of_sandbox.details else []
        if of_sandbox.name == "sandbox.woken" and own:
            return own[-1:]
        if (of_sandbox.resource, label) in self._assigned:
            return own[:1]
        return self._allowed.get((of_sandbox.event["tenant"]["org_id"], label), [])

    def _add_change(self, record: Record) -> None:
        name, details = record.name, record.details
        if name in _STATES:
            self.generations[record.resource].state.set(record.at, _STATES[name])
        if "default_mode" in details:
            self.egress[record.org].set(record.at, record)
        if name == "template.registered":
            self.generations[record.resource].registered = record
        elif name == "finding.accepted":
            which = (str(details.get("advisory")), str(details.get("package")))
            self.generations[str(details.get("generation"))].accepted.setdefault(which, []).append(record)
        elif name == "sandbox.egress_changed":
            self.egress_changes.setdefault(record.resource, []).append(record)
        elif name in OF_APPS:
            app = (record.event["tenant"]["org_id"], record.resource)
            self.public_apps[app].set(record.at, details.get("public") is True)
        elif name == "key.created":
            self.keys[record.resource] = record
        elif name == "key.carried" and details.get("kind") == "api key":
            self.keys.setdefault(record.resource, _as_created(record))
        elif name == "key.revoked":
            self.revoked.setdefault(record.resource, record.at)
        elif name == "break_glass.opened":
            self.grants[record.event["tenant"]["org_id"], record.event["actor"]["id"]].append(record)
        elif "root_kind" in details:
            self.org_keys[record.org].set(record.at, record)

    def host(self, name: str, since: datetime, until: datetime) -> list[Record | None]:
        """All that a host said of itself for that time. None is for a time before it said anything."""
        timeline = self.settings["host.started"].get(name) or Timeline()
        return [*([] if timeline.at(since) else [None]), *timeline.during(since, until)]

    def in_force(self, name: str, window: Window) -> list[Record]:
        timelines = self.settings[name].values()
        return [record for line in timelines for record in line.during(window.start, window.end)]

    def service_starts(self) -> list[Record]:
        timelines = self.settings["service.started"].values()
        return sorted(
            (record for timeline in timelines for _, record in timeline.changes), key=lambda r: r.at
        )

    def latest(self, name: str, when: datetime) -> list[Record]:
        found = (timeline.at(when) for timeline in self.settings[name].values())
        return sorted((record for record in found if record), key=lambda record: record.at)


def _as_created(carried: Record) -> Record:
    """A key can outlive the record of its creation, so auditd records its facts again."""
    facts = carried.details
    holders = {"operator_id": facts["operator_behind"], "person_id": facts.get("owner_id")}
    return replace(carried, at=moment(facts["created_at"]) or carried.at, details=facts | holders)


def _scan(record: Record) -> Scan:
    findings = [
        Finding(
            str(item.get("advisory")),
            str(item.get("package")),
            _due(item, record.at),
            moment(item.get("accepted_until")),
            str(item.get("severity")),
            moment(item.get("first_seen")) or record.at,
        )
        for item in named_by(record.details)
    ]
    details = record.details
    dated, result = moment(details.get("database_at")), str(details.get("result"))
    return Scan(
        record.at, dated, tuple(details.get("kernels") or ()), result, details.get("counts") or {}, findings
    )


def _due(finding: Json, scanned_at: datetime) -> datetime:
    """An operator can set shorter deadlines than the statement's, and gains nothing by longer ones."""
    first_seen = moment(finding.get("first_seen")) or scanned_at
    return min(moment(finding.get("due_at")) or NEVER, due(first_seen, str(finding.get("severity"))))

"""A first reading of an excerpt: what was true when, what came late, and what is missing."""

from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256

from stockade_evidence.controls.history import History, wants
from stockade_evidence.controls.record import Record, Window
from stockade_evidence.entry import PLATFORM_LOG, Json, format_time
from stockade_evidence.excerpt import SECURITY, TELEMETRY, Excerpt, Item, Section

DRAWN, PACKED = "evidence.drawn", "evidence.packed"
REMEDIES = (
    "backup.tested",
    "branch_protection.recorded",
    "change.gated",
    "finding.accepted",
    "gateway.configured",
    "host.started",
    "storage.configured",
    "template.scanned",
)
"""Records from after the period that may answer one of its exceptions."""
SHARED = (
    *REMEDIES,
    "audit.configured",
    "host.checked",
    "keys.configured",
    "service.started",
    *(f"template.{what}" for what in ("registered", "held", "approved", "retired", "revoked")),
)
"""The platform's records that an org's results rely on. None of them tells of an org."""
MAX_LISTED = 100


@dataclass
class LogState:
    began: str = ""
    closed_at: int | None = None
    """The index of the first entry that was stored after the period."""
    closing_root: bytes = b""
    in_span: int = 0
    missing: int = 0
    last_missing: str = ""

    def miss(self, at: str) -> None:
        self.missing, self.last_missing = self.missing + 1, max(self.last_missing, at)


@dataclass
class Period:
    """Of one org, or for `PLATFORM_LOG` of every org together."""

    log: str
    window: Window
    logs: dict[str, LogState] = field(default_factory=dict)
    on_time: History = field(default_factory=History)
    with_late: History = field(default_factory=History)
    late_count: int = 0
    late: list[Json] = field(default_factory=list)
    later: list[Record] = field(default_factory=list)
    draws: list[Record] = field(default_factory=list)
    """The packs that were asked for or made, of any period that overlaps this one."""
    orgs: set[str] = field(default_factory=set)
    slug: str = ""
    holes: list[str] = field(default_factory=list)
    """Why the excerpt is not the whole period. auditd makes none such, so a verifier refuses it."""

    def __post_init__(self) -> None:
        self.start, self.end = format_time(self.window.start), format_time(self.window.end)

    def judges(self, log: str) -> bool:
        return self.log in (PLATFORM_LOG, log)

    def is_late(self, section: Section, item: Item) -> bool:
        """By its place and not its date, so that setting auditd's clock back does not reopen a period."""
        closed_at = self.logs[section.log].closed_at
        return item.index >= (section.span.stop if closed_at is None else closed_at)

    def default_seed(self) -> str:
        """It follows from every record of the period, and from nothing that came after."""
        judged = sorted((log, s.closing_root) for log, s in self.logs.items() if self.judges(log))
        return sha256(b"".join(root for _, root in judged)).hexdigest()

    def read(self, excerpt: Excerpt) -> None:
        for section, item in excerpt.check():
            state = self.logs.get(section.log) or self.logs.setdefault(section.log, LogState())
            recorded = item.header["recorded_at"]
            if item.index == 0:
                state.began = recorded
            if item.index in section.span:
                self._place(section, item, state)
                if state.closed_at is None and recorded >= self.end:
                    state.closed_at, state.closing_root = item.index, excerpt.root() if item.index else b""
            if item.event:
                self._add(section, item, item.event)
            elif item.header["retention_class"] == SECURITY and not item.withheld:
                dates = [at for at in (item.header["occurred_at"], recorded) if self.start <= at < self.end]
                if dates:
                    state.miss(max(dates))
        for log, section in excerpt.sections.items():
            state = self.logs.setdefault(log, LogState())
            if self.judges(log) and (state.in_span != len(section.span) or not state.began):
                self.holes.append(f"entries of the log {log} are left out")
        if began := self.logs.get(PLATFORM_LOG, LogState()).began:
            self.on_time.began = self.with_late.began = datetime.fromisoformat(began)

    def _place(self, section: Section, item: Item, state: LogState) -> None:
        state.in_span += 1
        if not self.judges(section.log) or len(self.holes) >= MAX_LISTED:
            return
        if 0 < item.index == section.span.start and item.header["recorded_at"] >= self.start:
            self.holes.append(f"the entries of the log {section.log} begin after the period does")
        if item.withheld and item.header["retention_class"] not in TELEMETRY:
            self.holes.append(f"the record {item.header['event_id']} is withheld")

    def _add(self, section: Section, item: Item, event: Json) -> None:
        name, occurred = event["event"], item.header["occurred_at"]
        if section.log == self.log:
            self.slug = self.slug or event["tenant"]["org_slug"]
            if name in (DRAWN, PACKED) and self.overlaps(event["details"]):
                self.draws.append(Record.of(event))
        if occurred >= self.end:
            if name in REMEDIES:
                self.later.append(Record.of(event))
            return
        if name == "org.created":
            self.orgs.add(event["resource"]["id"])
        late = self.is_late(section, item)
        if late and item.header["retention_class"] not in TELEMETRY:
            self.late_count += 1
            if len(self.late) < MAX_LISTED:
                listed = {"event": name, "event_id": event["event_id"], "resource": event["resource"]["id"]}
                self.late.append(listed | {"at": occurred, "recorded_at": item.header["recorded_at"]})
        if wants(name):
            record = Record.of(event)
            self.with_late.add(record)
            if not late:
                self.on_time.add(record)

    def overlaps(self, details: Json) -> bool:
        return str(details.get("from")) < self.end and str(details.get("to")) > self.start

"""The assets of a window. Guests live for seconds, so they are counted as populations and not listed."""

from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from stockade_evidence.controls import standing
from stockade_evidence.controls.control import Context
from stockade_evidence.controls.encryption import disk_encryption
from stockade_evidence.controls.executions import Execution
from stockade_evidence.controls.record import Record
from stockade_evidence.entry import Json, format_time

LIFETIME_EDGES = (1, 10, 60, 300, 3600, 86400)
LIFETIME_LABELS = (
    "under 1 s",
    "1 to 10 s",
    "10 to 60 s",
    "1 to 5 min",
    "5 to 60 min",
    "1 to 24 h",
    "over a day",
)
MAX_LISTED = 50_000
LASTING = {kind: f"{kind}s" for kind in standing.LASTING}
_FACTS = ("name", "sandbox_id", "size_bytes", "size_mb", "storage_mb", "cloned_from")


@dataclass
class _Guests:
    created: int = 0
    ended: int = 0
    alive_at_end: int = 0
    persistent: int = 0
    total_seconds: float = 0
    longest_seconds: float = 0
    lifetimes: list[int] = field(default_factory=lambda: [0] * len(LIFETIME_LABELS))
    endings: Counter[str] = field(default_factory=Counter)


class Inventory:
    """With `whole_platform` it lists every host and image; else only those that the org's guests used."""

    def __init__(self, context: Context, *, whole_platform: bool) -> None:
        self._window, self._history = context.window, context.history
        self._whole_platform = whole_platform
        self._guests: dict[tuple[str, str], _Guests] = defaultdict(_Guests)
        self._hosts: Counter[str] = Counter()
        self._images: Counter[str] = Counter()
        self._days: Counter[str] = Counter()
        self._lasting: dict[str, dict[str, Json]] = {kind: {} for kind in LASTING}
        self._unlisted: Counter[str] = Counter()

    def see(self, record: Record) -> None:
        kind = record.event["resource"]["type"]
        if kind not in LASTING or record.at >= self._window.end:
            return
        known = self._lasting[kind]
        if record.name == "database.restore_tested" and record.resource in known:
            result = "pass" if record.done else "fail"
            known[record.resource] |= {"restore_tested_at": format_time(record.at), "restore_test": result}
        if not record.done:
            return
        if record.name == f"{kind}.created" and len(known) >= MAX_LISTED:
            self._unlisted[LASTING[kind]] += 1
        elif record.name == f"{kind}.created":
            known[record.resource] = {
                "id": record.resource,
                "org": record.org,
                "created_at": format_time(record.at),
                "deleted_at": None,
                **({"generation": record.generation} if record.generation else {}),
                **{name: record.details[name] for name in _FACTS if name in record.details},
                **({"restore_tested_at": None, "restore_test": "none"} if kind == "database" else {}),
            }
        elif record.name in (f"{kind}.deleted", "deletion.completed") and record.resource in known:
            if record.at < self._window.start:
                del known[record.resource]
            elif not known[record.resource]["deleted_at"]:
                known[record.resource]["deleted_at"] = format_time(record.at)

    def judge(self, execution: Execution) -> None:
        created, ended = execution.created, execution.ended
        for run in execution.runs(self._window):
            self._hosts[run.start.host] += 1
            self._images[run.start.generation] += 1
        guests = self._guests[created.template, created.isolation.get("boundary", "")]
        guests.persistent += any(record.details.get("persistent") for record in execution.lifecycle())
        if created.at in self._window:
            guests.created += 1
            self._days[created.at.date().isoformat()] += 1
        if ended and ended.at in self._window:
            seconds = max(0.0, (ended.at - created.at).total_seconds())
            guests.ended += 1
            guests.total_seconds += seconds
            guests.longest_seconds = max(guests.longest_seconds, seconds)
            guests.lifetimes[bisect_right(LIFETIME_EDGES, seconds)] += 1
            guests.endings[ended.reason] += 1
        else:
            guests.alive_at_end += 1

    def document(self) -> Json:
        return {
            "hosts": self._listed_hosts(),
            "services": [
                {
                    name: record.details.get(name)
                    for name in ("service", "machine", "version", "configuration_sha256")
                }
                | {"started_at": format_time(record.at)}
                for record in self._history.latest("service.started", self._window.end)
            ],
            "images": self._listed_images(),
            **{plural: list(self._lasting[kind].values()) for kind, plural in LASTING.items()},
            "guests": [_population(*key, guests) for key, guests in sorted(self._guests.items())],
            "created_by_day": dict(sorted(self._days.items())),
            "not_listed": dict(self._unlisted),
        }

    def _listed_hosts(self) -> list[Json]:
        known = {record.resource: record for record in self._history.latest("host.started", self._window.end)}
        facts = ("name", "boundary", "vmm_version", "host_kernel", "clock_synchronized")
        return [
            {"id": host}
            | {name: known[host].details.get(name) if host in known else None for name in facts}
            | {"disk_encryption": disk_encryption(known.get(host)), "machines_run": self._hosts[host]}
            for host in sorted({*self._hosts, *(known if self._whole_platform else ())})
        ]

    def _listed_images(self) -> list[Json]:
        listed = []
        for name, generation in self._history.generations.items():
            registered = generation.registered
            if not registered or not (self._whole_platform or registered.org or self._images[name]):
                continue
            states = generation.state.during(self._window.start, self._window.end)
            if not (self._images[name] or {"pending", "approved"} & set(states)):
                continue
            scan = generation.scans.at(self._window.end)
            listed.append(
                {
                    "generation": name,
                    "org": registered.org or None,
                    "state": generation.state.at(self._window.end),
                }
                | {
                    fact: registered.details.get(fact)
                    for fact in ("template", "os", "packages", "built_at", "digest")
                }
                | {
                    "scan": scan.result.replace("_", " ") if scan else "not scanned",
                    "findings": {name: n for name, n in scan.counts.items() if n} if scan else {},
                    "machines_run": self._images[name],
                }
            )
        return listed


def _population(template: str, boundary: str, guests: _Guests) -> Json:
    return {
        "template": template,
        "boundary": boundary,
        "created": guests.created,
        "ended": guests.ended,
        "alive_at_end": guests.alive_at_end,
        "persistent": guests.persistent,
        "mean_lifetime_seconds": round(guests.total_seconds / guests.ended, 1) if guests.ended else None,
        "longest_lifetime_seconds": round(guests.longest_seconds, 1) if guests.ended else None,
        "lifetimes": dict(zip(LIFETIME_LABELS, guests.lifetimes, strict=True)),
        "endings": dict(guests.endings),
    }

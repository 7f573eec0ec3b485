"""Every key, person, operator and workload that had access in a period: its scopes, maker and last use."""

from datetime import datetime, timedelta

from stockade_evidence.controls.executions import Execution
from stockade_evidence.controls.history import SESSION
from stockade_evidence.controls.record import Record, Window, moment
from stockade_evidence.entry import Json, format_time
from stockade_evidence.grants import Grants

USED, CARRIED = "key.used", "key.carried"
MADE = {
    "key.created": "api key",
    "operator.created": "operator",
    "break_glass.opened": "break-glass key",
    "workload.saved": "workload",
}
ENDED = ("key.revoked", "operator.removed", "workload.deleted")
UNUSED = timedelta(days=90)
_FACTS = ("name", "scopes", "created_at", "created_by", "created_by_id", "operator_behind", "expires_at")
_UNKNOWN = dict.fromkeys((*_FACTS, "owner", "owner_id"))
_REQUESTS = ("sandbox.created", "sandbox.exec_started", "sandbox.file_read", "sandbox.file_written")


def as_made(record: Record) -> Json:
    """What the review needs of a creation. auditd records it again before that record expires."""
    if record.name == CARRIED:
        return {"owner": None, "owner_id": None, **record.details}
    actor, details, kind = record.event["actor"], record.details, MADE[record.name]
    details = details | (details.get("rule") or {})
    expires = moment(details.get("expires_at"))
    made_by_operator = actor["id"] if actor["type"] == "operator" else None
    return {
        "kind": kind,
        "name": details.get("name") or details.get("reason"),
        "org": record.org or details.get("org_id"),
        "scopes": details.get("scopes") or (["operator"] if kind == "operator" else ["sandboxes"]),
        "created_at": format_time(record.at),
        "created_by": f"{actor['type']} {actor['subject'] or actor['id']}",
        "created_by_id": actor.get("person_id") if actor["id"].startswith(SESSION) else actor["id"],
        # The first release named no operator behind a key, but for the one who made it.
        "operator_behind": details.get("operator_id", made_by_operator) if kind == "api key" else None,
        "expires_at": expires and format_time(expires),
        "owner": actor.get("person") if details.get("person_id") else None,
        "owner_id": details.get("person_id"),
    }


class AccessReview:
    """An org's review has its keys, break-glass ones included. The platform's has all, and the operators."""

    def __init__(self, window: Window, *, whole_platform: bool) -> None:
        self._window, self._whole_platform = window, whole_platform
        self._made: dict[str, Json] = {}
        self._ended: dict[str, datetime] = {}
        self._used: dict[str, datetime] = {}
        self._orgs: dict[str, str] = {}
        self._grants = Grants(window)
        self._second_factor: dict[str, bool] = {}
        self._departed: dict[str, Record] = {}

    def see(self, record: Record) -> None:
        # A session is listed as its person or its workload.
        if record.at >= self._window.end or not record.done or record.resource.startswith(SESSION):
            return
        self._grants.see(record)
        name, actor = record.name, record.event["actor"]
        if name.startswith("person."):
            self._see_person(record)
        elif name in MADE or name == CARRIED:
            self._made[record.resource] = as_made(record)
            if used := moment(record.details.get("last_used_at")):
                self._use(record.resource, used, record)
        elif name in ENDED:
            self._ended.setdefault(record.resource, record.at)
        elif name in (USED, "break_glass.used", "workload_token.exchanged"):
            self._use(record.resource, moment(record.details.get("last_used_at")) or record.at, record)
        elif name in _REQUESTS and actor["type"] in ("api_key", "operator", "operator_key"):
            if not actor["id"].startswith(SESSION):
                self._use(actor["id"], record.at, record)
            elif actor.get("person_id") in self._made:
                self._use(actor["person_id"], record.at, record)

    def judge(self, execution: Execution) -> None:
        """It is made from records."""

    def _see_person(self, record: Record) -> None:
        who, details = record.resource, record.details
        if record.name == "person.signed_in":
            known = {"name": details["name"], "scopes": details["scopes"] or ["operator"]}
            self._made[who] = {"kind": "person", "org": record.org or None, **_UNKNOWN, **known}
            self._made[who]["created_by"] = f"provider {details['issuer']}"
            self._second_factor[who] = details["second_factor"]
            self._departed.pop(who, None)
            self._use(who, record.at, record)
        elif record.name == "person.changed" and who in self._made:
            self._made[who]["scopes"] = details["scopes"]
        elif record.name in ("person.suspended", "person.removed"):
            self._departed[who] = record

    def _use(self, who: str, at: datetime, record: Record) -> None:
        if self._whole_platform or not who.startswith("op_"):
            self._used[who] = max(at, self._used.get(who, at))
            self._orgs[who] = record.org

    def document(self) -> list[Json]:
        rows = [row for who in sorted({*self._made, *self._used}) if (row := self._row(who))]
        rows = self._grants.added_to(rows, dict.fromkeys([*(rows[0] if rows else ()), "created_at"]))
        return sorted(rows, key=lambda row: (row["org"] or "", row["kind"], row["created_at"] or ""))

    def _row(self, who: str) -> Json | None:
        made = self._made.get(who) or {"kind": "unknown", "org": self._orgs[who] or None, **_UNKNOWN}
        ends = {"revoked": self._ended.get(who), "expired": moment(made["expires_at"])}
        if departure := self._departed.get(who):
            ends[departure.name.removeprefix("person.")] = departure.at
        ended, status = min(
            ((at, how) for how, at in ends.items() if at and at < self._window.end), default=(None, "active")
        )
        if ended and ended < self._window.start:
            return None
        used = self._used.get(who)
        idle_since = used or moment(made["created_at"]) or self._window.end
        maker = made["created_by_id"]
        claimed = str(made["created_by"]).startswith("operator_key ")  # A claim ends the key that made it.
        notes = {
            "no record of its creation": who not in self._made,
            f"not used for {UNUSED.days} days": self._window.end - idle_since > UNUSED,
            "an operator stands behind it": made["operator_behind"],
            "its maker's access has ended": (maker in self._ended or maker in self._departed) and not claimed,
            "its owner is suspended or removed": made["owner_id"] in self._departed,
            "last signed in without a second factor": self._second_factor.get(who) is False,
        }
        return {
            "id": who,
            **made,
            "second_factor": self._second_factor.get(who),
            "last_used_at": used and format_time(used),
            "status": "removed" if ended and made["kind"] == "operator" else status,
            "ended_at": ended and format_time(ended),
            "notes": [note for note, holds in notes.items() if holds and not ended],
        }

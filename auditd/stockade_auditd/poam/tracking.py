"""Records when a control's item opens and closes, so that a later period knows when it was first seen."""

from datetime import datetime, timedelta

from stockade_auditd.auditd import Auditd
from stockade_auditd.poam.ledger import Ledger, change
from stockade_auditd.records import tenant_of
from stockade_evidence.entry import Json
from stockade_evidence.poam.terms import CLOSED, OPENED
from stockade_services.events import system_caller


async def track(auditd: Auditd, log: str, start: str, end: str, items: list[Json]) -> None:
    """The items are those of the window from `start` to `end`, which may be any and long past."""

    async def decide(ledger: Ledger) -> None:
        for item in (each for each in items if each["kind"] == "control"):
            last, about = await ledger.last(item["id"], OPENED, CLOSED), ("poam_item", item["id"])
            was: Json = last["details"] if last else {}
            is_open = last is not None and last["event"] == OPENED
            if item["result"] == "fail" and (is_open or start >= was.get("clean_from", "")):
                seen = {"first_seen": item["first_seen"], "last_seen": end}
                if is_open:
                    seen["first_seen"] = min(item["first_seen"], was["first_seen"])
                    seen["last_seen"] = end if _a_day_later(was["last_seen"], end) else was["last_seen"]
                if seen != was:
                    ledger.add(OPENED, "poam.open", about, seen)
            elif is_open and item["closed_at"] == end and was["last_seen"] <= end:
                closed = {"first_seen": was["first_seen"], "clean_from": start, "closed_at": end}
                ledger.add(CLOSED, "poam.close", about, closed)

    await change(auditd, system_caller("auditd", tenant_of(log)), decide)


def _a_day_later(earlier: str, later: str) -> bool:
    return datetime.fromisoformat(later) - datetime.fromisoformat(earlier) >= timedelta(days=1)

"""One item for each control that fails, or that failed earlier and has not yet passed for long enough."""

from datetime import datetime, timedelta

from stockade_evidence.controls.record import Record, Window, moment
from stockade_evidence.entry import Json, format_time
from stockade_evidence.poam.terms import OPENED, dates, due

CLEAN_FOR = timedelta(days=28)
"""A shorter window closes nothing, or a quiet minute would restart every deadline."""
LISTED_FOR = timedelta(days=31)
_HIGH = ("isolation", "complete-logging", "approved-images", "egress", "encryption", "access")
_SHOWN = 20


def item_id(control_id: str) -> str:
    return f"C-{control_id}"


def control_item(result: Json, earlier: Record | None, window: Window) -> Json | None:
    """`earlier` is auditd's last record of this item's opening or closing."""
    was = earlier.details if earlier else {}
    still_open = earlier is not None and earlier.name == OPENED
    first_seen, closed_at = moment(was.get("first_seen")), moment(was.get("closed_at"))
    if result["result"] == "fail":
        same = still_open or format_time(window.start) < was.get("clean_from", "")
        found, closed_at = _first_exception(result, window), None
        first_seen = min(found, first_seen) if first_seen and same else found
    elif still_open:
        covered = window.end - datetime.fromisoformat(result["coverage"]["from"])
        closed_at = window.end if result["result"] in ("pass", "attested") and covered >= CLEAN_FOR else None
    if not first_seen or (closed_at and closed_at <= window.start - LISTED_FOR):
        return None
    severity, exceptions = "high" if result["id"] in _HIGH else "medium", result["exceptions"]
    example = f" The first: {exceptions[0]['culprit']} {exceptions[0]['reason']}." if exceptions else ""
    return {
        "id": item_id(result["id"]),
        "kind": "control",
        "title": f"The control {result['id']} failed",
        "description": f"{result['statement']} In this period: {result['result']}, with "
        f"{result['exception_count']} exceptions.{example}",
        "source": result["id"],
        "result": result["result"],
        "assets": sorted({each["culprit"] for each in exceptions})[:_SHOWN],
        "org": None,
        "responsible": "operator and customer"
        if result["id"] in ("egress", "image-freshness", "access")
        else "operator",
        "nist_800_53": list(result["nist_800_53"]),
        "severity": severity,
        **dates(first_seen, due(first_seen, severity), closed_at),
        "accepted_until": None,
    }


def _first_exception(result: Json, window: Window) -> datetime:
    """An exception may cite a record from before the window, or none."""
    covered_from = datetime.fromisoformat(result["coverage"]["from"])
    cited = filter(None, (moment(each["at"]) for each in result["exceptions"]))
    return min(max(min(cited, default=covered_from), window.start), window.end)

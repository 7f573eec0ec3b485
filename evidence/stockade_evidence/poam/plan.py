"""The items of a period, with what their owners and approvers had recorded by its end.

It reads the controls' results and gives nothing back to them, so no deviation can change one.
"""

from collections import defaultdict
from datetime import datetime

from stockade_evidence.controls.control import Context
from stockade_evidence.controls.executions import Execution
from stockade_evidence.controls.record import Record
from stockade_evidence.entry import PLATFORM_LOG, Json, format_time
from stockade_evidence.poam import terms
from stockade_evidence.poam.failures import control_item, item_id
from stockade_evidence.poam.findings import finding_items

PLANNED = ("status", "plan", "planned_at")
"""These belong to one occurrence of an item. Its owner stays when it comes back."""


def edits_of(edited: Json | None, edited_at: str, first_seen: str) -> Json:
    blank: Json = {"owner": None, "status": "open", "plan": None, "planned_at": None}
    kept = ("owner", *(PLANNED if edited_at >= first_seen else ()))
    return blank | {name: edited[name] for name in kept} if edited else blank


class Plan:
    """Of one log: an org's records never edit the platform's plan, nor the platform's an org's."""

    def __init__(self, context: Context, log: str) -> None:
        self._context, self._log = context, log
        self._end = format_time(context.window.end)
        self._last_run: dict[str, datetime] = {}
        self._tracked: dict[str, Record] = {}
        self._edited: dict[str, Record] = {}
        self._deviations: dict[str, Json] = {}

    def see(self, record: Record) -> None:
        if not record.name.startswith(("poam.", terms.DEVIATION)) or record.at >= self._context.window.end:
            return
        if (record.event["tenant"]["org_id"] or PLATFORM_LOG) != self._log:
            return
        if record.name == terms.EDITED:
            self._edited[record.resource] = record
        elif record.name in (terms.OPENED, terms.CLOSED):
            self._tracked[record.resource] = record
        else:
            self._deviations[record.resource] = record.details

    def judge(self, execution: Execution) -> None:
        for run in execution.runs(self._context.window):
            until, name = run.within(self._context.window)[1], run.start.generation
            self._last_run[name] = max(until, self._last_run.get(name, until))

    def document(self, controls: list[Json]) -> Json:
        window = self._context.window
        failures = (control_item(each, self._tracked.get(item_id(each["id"])), window) for each in controls)
        findings, unnamed = finding_items(
            self._context, self._last_run, whole_platform=self._log == PLATFORM_LOG
        )
        deviations = [
            each | {"state": terms.deviation_state(each, self._end)} for each in self._deviations.values()
        ]
        by_item = defaultdict(list)
        for deviation in deviations:
            by_item[deviation["item"]].append(deviation)
        items = [self._completed(item, by_item[item["id"]]) for item in (*filter(None, failures), *findings)]
        listed, start = {item["id"] for item in items}, format_time(window.start)
        return {
            "items": sorted(items, key=lambda item: (item["status"] == "closed", item["due_at"], item["id"])),
            "deviations": [
                each for each in deviations if each["item"] in listed or each["expires_at"] >= start
            ],
            "findings_not_listed": unnamed,
        }

    def _completed(self, item: Json, deviations: list[Json]) -> Json:
        edited = self._edited.get(item["id"])
        said = edits_of(
            edited.details if edited else None, format_time(edited.at) if edited else "", item["first_seen"]
        )
        own = [each for each in deviations if each["requested_at"] >= item["first_seen"]]
        approved = {each["kind"]: each for each in own if each["state"] == "approved"}
        item = item | said | {"adjusted_severity": None, "original_due_at": item["due_at"]}
        if adjustment := approved.get("risk-adjustment"):
            severity = adjustment["adjusted_severity"]
            adjusted = terms.due(datetime.fromisoformat(item["first_seen"]), severity)
            item |= {"adjusted_severity": severity, "due_at": format_time(adjusted)}
        settled = [
            *["closed"] * bool(item["closed_at"]),
            *(kind for kind in ("false-positive", "operational-requirement") if kind in approved),
            *["accepted"] * bool(item["accepted_until"]),
        ]
        return item | {
            "status": settled[0] if settled else item["status"],
            "overdue": not settled and item["due_at"] < self._end,
            "deviations": [each["id"] for each in own],
        }

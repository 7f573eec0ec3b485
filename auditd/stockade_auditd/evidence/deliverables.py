"""The POA&M and the access review as workbooks."""

from stockade_auditd.evidence.workbook import inventory_workbook
from stockade_evidence.entry import Json

_ITEM = {
    "POA&M ID": "id",
    "Controls": "nist_800_53",
    "Weakness Name": "title",
    "Weakness Description": "description",
    "Weakness Source Identifier": "source",
    "Asset Identifier": "assets",
    "Org": "org",
    "Responsible": "responsible",
    "Point of Contact": "owner",
    "Status": "status",
    "Overdue": "overdue",
    "Control Result": "result",
    "Original Detection Date": "first_seen",
    "Scheduled Completion Date": "due_at",
    "Original Completion Date": "original_due_at",
    "Original Risk Rating": "severity",
    "Adjusted Risk Rating": "adjusted_severity",
    "Overall Remediation Plan": "plan",
    "Planned Milestone": "planned_at",
    "Deviations": "deviations",
    "Accepted Until": "accepted_until",
    "Closed": "closed_at",
}
_DEVIATION = {
    "Deviation ID": "id",
    "POA&M ID": "item",
    "Weakness Name": "title",
    "Kind": "kind",
    "Adjusted Risk Rating": "adjusted_severity",
    "State": "state",
    "Requested": "requested_at",
    "Requested By": "requested_by",
    "Approved By": "approved_by",
    "Expires": "expires_at",
    "Rationale and History": "history",
}
_MOST_CHARACTERS = 32_000


def poam_workbook(plan: Json) -> bytes:
    told = "{at} {step} by {by}, with {key}. {reason}"
    deviations = [
        each | {"history": "\n".join(told.format(**step) for step in each["steps"])}
        for each in plan["deviations"]
    ]
    return inventory_workbook(
        {
            "open items": [_row(item, _ITEM) for item in plan["items"] if not item["closed_at"]],
            "closed items": [_row(item, _ITEM) for item in plan["items"] if item["closed_at"]],
            "deviations": [_row(each, _DEVIATION) for each in deviations],
            "not_listed": {"open items": plan["findings_not_listed"]},
        }
    )


def access_workbook(review: list[Json]) -> bytes:
    return inventory_workbook(
        {"access": [_row(row, {name: name for name in row}) for row in review], "not_listed": {}}
    )


def _row(source: Json, columns: dict[str, str]) -> Json:
    return {heading: _cell(source.get(name)) for heading, name in columns.items()}


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    return ", ".join(map(str, value))[:_MOST_CHARACTERS] or None if isinstance(value, list) else value

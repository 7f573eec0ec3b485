"""The plan as an OSCAL plan of action and milestones."""

from collections import defaultdict

from stockade_evidence.entry import Json
from stockade_evidence.oscal_parts import (
    NAMESPACE,
    control_id,
    identifier,
    lasting_identifier,
    metadata,
    present,
    props,
    prose,
)

_RISK_STATUS = {
    "open": "open",
    "closed": "closed",
    "false-positive": "deviation-approved",
    "operational-requirement": "deviation-approved",
    "accepted": "deviation-approved",
}


def plan_of_action(assessment: Json) -> Json:
    plan, deviations = assessment["poam"], defaultdict(list)
    for deviation in plan["deviations"]:
        deviations[deviation["item"]].append(deviation)
    items = [_item(assessment, item) for item in plan["items"]]
    if unnamed := plan["findings_not_listed"]:
        text = f"Scans counted {unnamed} more findings than their records name."
        items.append({"title": "Findings that are not listed", "description": text})
    # OSCAL demands one item at least.
    empty = {
        "title": "No items",
        "description": "The period's records hold no finding and no failed control.",
    }
    return {
        "plan-of-action-and-milestones": present(
            {
                "uuid": identifier(assessment, "poam"),
                "metadata": metadata(assessment, "Plan of action and milestones"),
                "system-id": {"identifier-type": NAMESPACE, "id": assessment["log"]},
                "observations": [_observation(assessment, item) for item in plan["items"]],
                "risks": [_risk(assessment, item, deviations[item["id"]]) for item in plan["items"]],
                "poam-items": items or [empty],
            }
        )
    }


def _headed(assessment: Json, part: str, item: Json) -> Json:
    return {
        "uuid": lasting_identifier(assessment, part, item["id"]),
        "title": prose(item["title"]),
        "description": prose(item["description"]),
    }


def _observed(assessment: Json, item: Json) -> Json:
    return {
        "related-observations": [{"observation-uuid": lasting_identifier(assessment, "seen", item["id"])}]
    }


def _item(assessment: Json, item: Json) -> Json:
    return _headed(assessment, "item", item) | {
        "props": props(poam_id=item["id"], owner=item["owner"], responsible=item["responsible"]),
        **_observed(assessment, item),
        "related-risks": [{"risk-uuid": lasting_identifier(assessment, "risk", item["id"])}],
    }


def _observation(assessment: Json, item: Json) -> Json:
    return _headed(assessment, "seen", item) | {
        "props": props(source=item["source"], asset=item["assets"], control_result=item.get("result")),
        "methods": ["TEST"],
        "types": ["finding" if item["kind"] == "finding" else "control-objective"],
        "collected": item["first_seen"],
    }


def _risk(assessment: Json, item: Json, deviations: list[Json]) -> Json:
    own = [each for each in deviations if each["id"] in item["deviations"]]
    status = _RISK_STATUS.get(item["status"], "remediating")
    if status in ("open", "remediating") and any(each["state"] == "requested" for each in own):
        status = "deviation-requested"
    entries = [entry for deviation in own for entry in _logged(assessment, deviation)]
    return present(
        _headed(assessment, "risk", item)
        | {
            "statement": f"Rated {prose(item['severity'])}, and first seen on {item['first_seen'][:10]}.",
            "props": props(
                status=item["status"],
                severity=item["severity"],
                adjusted_severity=item["adjusted_severity"],
                overdue="yes" if item["overdue"] else "no",
                closed_at=item["closed_at"],
                accepted_until=item["accepted_until"],
                impacted_control_id=[control_id(name) for name in item["nist_800_53"]],
            ),
            "status": status,
            "deadline": item["due_at"],
            "remediations": [_remediation(assessment, item)] if item["plan"] or item["planned_at"] else [],
            "risk-log": {"entries": entries} if entries else None,
            **_observed(assessment, item),
        }
    )


def _remediation(assessment: Json, item: Json) -> Json:
    milestone = {
        "uuid": lasting_identifier(assessment, "milestone", item["id"]),
        "type": "milestone",
        "title": "Planned completion",
        "timing": {"on-date": {"date": item["planned_at"]}},
    }
    return {
        "uuid": lasting_identifier(assessment, "plan", item["id"]),
        "lifecycle": "planned",
        "title": "The owner's plan",
        "description": prose(item["plan"] or "No plan is recorded."),
        **({"tasks": [milestone]} if item["planned_at"] else {}),
    }


def _logged(assessment: Json, deviation: Json) -> list[Json]:
    facts = {name: deviation[name] for name in ("kind", "state", "expires_at", "adjusted_severity")}
    return [
        {
            "uuid": lasting_identifier(assessment, deviation["id"], str(number)),
            "title": prose(f"Deviation {deviation['id']} {step['step']} by {step['by']}"),
            "description": prose(step["reason"] or "No reason is recorded."),
            "start": step["at"],
            "props": props(**facts, by=step["by"], key=step["key"]),
        }
        for number, step in enumerate(deviation["steps"])
    ]

"""Control results as OSCAL 1.2.1 assessment results."""

from functools import partial

from stockade_evidence import oscal_parts
from stockade_evidence.controls.control import covered
from stockade_evidence.entry import Json
from stockade_evidence.oscal_parts import NAMESPACE, control_id, metadata


def assessment_results(assessment: Json) -> Json:
    """Only a pass or a failure gets a finding, since a finding must say yes or no."""

    identifier = partial(oscal_parts.identifier, assessment)
    controls = assessment["controls"]
    observations = [
        {
            "uuid": identifier("observation", control["id"]),
            "title": control["title"],
            "description": f"{control['statement']} Result: {control['result']}. Population: "
            f"{control['population']} {control['population_is']}. Exceptions: {control['exception_count']}. "
            + covered(control),
            "props": [{"name": "result", "ns": NAMESPACE, "value": control["result"]}]
            + [{"name": "supports", "ns": NAMESPACE, "value": control_id(n)} for n in control["nist_800_53"]],
            "methods": ["TEST"],
            "relevant-evidence": [
                {"href": "assessment.json", "description": "The result and its exceptions."}
            ],
            "collected": assessment["made_at"],
        }
        for control in controls
    ]
    # The target is Stockade's own statement. A pass supports an 800-53 control, and does not satisfy it.
    findings = [
        {
            "uuid": identifier("finding", control["id"]),
            "title": control["title"],
            "description": f"{control['statement']} {covered(control)}",
            "target": {
                "type": "objective-id",
                "target-id": f"stockade-{control['id']}",
                "status": {"state": "satisfied" if control["result"] == "pass" else "not-satisfied"},
            },
            "related-observations": [{"observation-uuid": identifier("observation", control["id"])}],
        }
        for control in controls
        if control["result"] in ("pass", "fail")
    ]
    reviewed = sorted({control_id(name) for control in controls for name in control["nist_800_53"]})
    result = {
        "uuid": identifier("result"),
        "title": "Automated evaluation of Stockade's records",
        "description": "Made by the platform itself. It is not an independent assessment.",
        "start": assessment["from"],
        "end": assessment["to"],
        "reviewed-controls": {
            "control-selections": [{"include-controls": [{"control-id": c} for c in reviewed]}]
        },
        "observations": observations,
        **({"findings": findings} if findings else {}),
    }
    plan = {
        "uuid": identifier("plan"),
        "title": "The control statements and their populations",
        "rlinks": [{"href": "assessment.json", "media-type": "application/json"}],
    }
    return {
        "assessment-results": {
            "uuid": identifier(),
            "metadata": metadata(assessment, "Stockade control results"),
            "import-ap": {"href": f"#{plan['uuid']}"},
            "results": [result],
            "back-matter": {"resources": [plan]},
        }
    }

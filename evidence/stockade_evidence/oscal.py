"""Control results as OSCAL 1.2.1 assessment results."""

import re
import uuid

from stockade_evidence.controls.control import covered
from stockade_evidence.entry import Json

NAMESPACE = "urn:stockade:oscal"


def _control_id(name: str) -> str:
    """`SC-7(5)` is `sc-7.5` in NIST's catalog."""
    return re.sub(r"\((\d+)\)", r".\1", name).lower()


def assessment_results(assessment: Json) -> Json:
    """Only a pass or a failure gets a finding, since a finding must say yes or no."""

    def identifier(*parts: str) -> str:
        return str(
            uuid.uuid5(uuid.NAMESPACE_URL, "/".join([assessment["log"], assessment["made_at"], *parts]))
        )

    controls = assessment["controls"]
    observations = [
        {
            "uuid": identifier("observation", control["id"]),
            "title": control["title"],
            "description": f"{control['statement']} Result: {control['result']}. Population: "
            f"{control['population']} {control['population_is']}. Exceptions: {control['exception_count']}. "
            + covered(control),
            "props": [{"name": "result", "ns": NAMESPACE, "value": control["result"]}]
            + [
                {"name": "supports", "ns": NAMESPACE, "value": _control_id(n)} for n in control["nist_800_53"]
            ],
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
    reviewed = sorted({_control_id(name) for control in controls for name in control["nist_800_53"]})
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
            "metadata": {
                "title": f"Stockade control results for {assessment['scope']}",
                "last-modified": assessment["made_at"],
                "version": "1",
                "oscal-version": "1.2.1",
            },
            "import-ap": {"href": f"#{plan['uuid']}"},
            "results": [result],
            "back-matter": {"resources": [plan]},
        }
    }

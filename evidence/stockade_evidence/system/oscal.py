"""The system's description as an OSCAL component definition."""

from collections import defaultdict

from stockade_evidence.entry import Json
from stockade_evidence.oscal_parts import control_id, identifier, lasting_identifier, metadata, props, prose

CATALOG = (
    "https://raw.githubusercontent.com/usnistgov/oscal-content/main/"
    "nist.gov/SP800-53/rev5/json/NIST_SP-800-53_rev5_catalog.json"
)


def component_definition(assessment: Json) -> Json:
    """It claims no implementation status: each 800-53 control is wider than what Stockade does for it."""
    system, supported = assessment["system"], defaultdict(list)
    for control in system["controls"]:
        for name in control["nist_800_53"]:
            supported[control_id(name)].append(control)
    implementation = {
        "uuid": lasting_identifier(assessment, "implementation"),
        "source": CATALOG,
        "description": f"How this install supports each control, as it was configured at {assessment['to']}. "
        "The mapping is Stockade's proposal, and an assessor must conclude.",
        "implemented-requirements": [
            _requirement(assessment, name, controls) for name, controls in sorted(supported.items())
        ],
    }
    component = {
        "uuid": lasting_identifier(assessment, "component"),
        "type": "software",
        "title": "Stockade",
        "description": "Runs code in microVMs, and keeps a log of it that shows any later change.",
        "responsible-roles": [{"role-id": party} for party in system["parties"]],
        "control-implementations": [implementation],
    }
    roles = [
        {"id": party, "title": f"{party.capitalize()}: {who}"} for party, who in system["parties"].items()
    ]
    return {
        "component-definition": {
            "uuid": identifier(assessment, "component definition"),
            "metadata": metadata(assessment, "Stockade as configured") | {"roles": roles},
            "components": [component],
        }
    }


def _requirement(assessment: Json, name: str, controls: list[Json]) -> Json:
    paragraphs = (
        [f"{each['title']}.", each["responsibility"]["platform"], *each["as_configured"], each["evidence"]]
        for each in controls
    )
    duties = {
        party: [duty for each in controls if (duty := each["responsibility"][party])]
        for party in assessment["system"]["parties"]
    }
    return {
        "uuid": lasting_identifier(assessment, "requirement", name),
        "control-id": name,
        "description": "\n\n".join(prose(" ".join(sentences)) for sentences in paragraphs),
        "props": props(control_result=[f"{each['id']}: {each['result']}" for each in controls]),
        "responsible-roles": [
            {"role-id": party, "remarks": prose(" ".join(own))} for party, own in duties.items() if own
        ],
    }

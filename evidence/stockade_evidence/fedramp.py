"""Control results as the KSI part of a FedRAMP Security Decision Record (schema of 2026-06-24)."""

from stockade_evidence.controls.control import covered
from stockade_evidence.entry import Json

NO_PACKAGE = "urn:stockade:no-certification-package"


def decision_record(assessment: Json, package_uri: str | None) -> Json:
    """It states no implementation status and no assessment: an indicator is wider than these controls."""
    controls = assessment["controls"]
    indicators = sorted({name for control in controls for name in control["fedramp_ksi"]})
    return {
        "certificationPackageOverviewUri": package_uri or NO_PACKAGE,
        "fedRampRequirements": [],
        "keySecurityIndicators": [
            _indicator(name, [control for control in controls if name in control["fedramp_ksi"]], assessment)
            for name in indicators
        ],
    }


def _indicator(name: str, controls: list[Json], assessment: Json) -> Json:
    window = f"from {assessment['from']} to {assessment['to']}"
    return {
        "ksiId": name,
        "ksiImplementation": [control["statement"] for control in controls],
        "ksiValidation": [
            f"{control['title']} was evaluated by machine over all {control['population_is']}, {window}. "
            f"{covered(control)} Result: {control['result']}."
            for control in controls
        ],
        "ksiAssessment": [],
        "ksiTests": [f"stockade-{control['id']}" for control in controls],
        "ksiEvidence": [
            {
                "evidenceType": "Audit Record",
                "evidenceDescription": f"{control['title']} in assessment.json, which names the exceptions.",
                "evidenceText": f"result: {control['result']}; population: {control['population']}; "
                f"exceptions: {control['exception_count']}",
                "lastUpdated": assessment["made_at"][:10],
            }
            for control in controls
        ],
    }

"""Works out a pack's results again from its records, and holds those records to whole exports."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from pathlib import Path

from stockade_evidence import excerpt, fedramp, oscal
from stockade_evidence.assessment import RULES, Assessment, assess
from stockade_evidence.controls.record import Window
from stockade_evidence.entry import PLATFORM_LOG, Json, parse_object
from stockade_evidence.errors import VerificationError
from stockade_evidence.export import CLOCK_SKEW
from stockade_evidence.keys import KeyChain, Trust
from stockade_evidence.omissions import check_omissions
from stockade_evidence.poam.oscal import plan_of_action
from stockade_evidence.report import Report
from stockade_evidence.system.oscal import component_definition

ASSESSMENT, SAMPLE, KSI, PAGE = "assessment.json", "sample.json", "fedramp-ksi.json", "index.html"
TRACES = "traces"

DERIVED: dict[str, Callable[[Json], Json]] = {
    "oscal-assessment-results.json": oscal.assessment_results,
    "oscal-component-definition.json": component_definition,
    "oscal-poam.json": plan_of_action,
}
"""The files that follow from the assessment alone. auditd writes each, and the verifier recomputes it."""


def documents(assessment: Json, sample: Json, package_uri: str | None) -> dict[str, Json]:
    return {
        ASSESSMENT: assessment,
        SAMPLE: sample,
        KSI: fedramp.decision_record(assessment, package_uri),
        **{name: derive(assessment) for name, derive in DERIVED.items()},
    }


def recompute(
    directory: Path, names: Collection[str], trust: Trust, exports: Sequence[Path], report: Report
) -> None:
    def read(name: str) -> Json:
        return parse_object((directory / name).read_text(encoding="utf-8"))

    claimed = read(ASSESSMENT)
    if claimed["rules"] != RULES:
        raise VerificationError(f"it was judged by rules {claimed['rules']}, and this verifier has {RULES}")
    start, end, made_at = (datetime.fromisoformat(claimed[name]) for name in ("from", "to", "made_at"))
    if made_at > datetime.now(UTC) + CLOCK_SKEW:  # Or an early erasure could pass for an expiry.
        raise VerificationError(f"it is dated {claimed['made_at']}, which is ahead of this machine's clock")
    log, draw_id = excerpt.log_named_by(report.origin), str(read(SAMPLE)["draw"]["event_id"])
    found = assess(directory / excerpt.FILE, log, Window(start, end), made_at, draw_id)
    _check_records(found, trust, KeyChain.read(directory), report)
    if report.faults or found.sample is None:
        return
    expected = documents(found.document, found.sample, read(KSI)["certificationPackageOverviewUri"])
    for name, document in expected.items():
        if difference := _difference(read(name), json.loads(json.dumps(document))):
            report.fail("not_recomputed", f"{name} does not follow from the records: {difference}")
    _check_traces(found, [read(name) for name in names if name.startswith(f"{TRACES}/")], report)
    _check_page((directory / PAGE).read_text(encoding="utf-8"), found.document["controls"], report)
    held_to = [check_omissions(export, found, trust, report) for export in exports]
    report.facts |= {
        "recomputed": sorted(expected),
        "results": {control["id"]: control["result"] for control in found.document["controls"]},
        "held_to_exports": held_to,
    }


def _check_records(found: Assessment, trust: Trust, chain: KeyChain, report: Report) -> None:
    period, sections = found.period, found.excerpt.sections
    for log, section in sections.items():
        _, authenticated = trust.check_checkpoint(section.note, chain)
        report.authenticated &= authenticated
        if section.checkpoint.origin.rpartition("/")[0] != report.origin.rpartition("/")[0]:
            report.fail("records", f"the log {section.checkpoint.origin} is another install's")
        if period.judges(log) and period.logs[log].closed_at is None:
            report.fail("records", f"the entries of the log {log} end before the period does")
    needed = {PLATFORM_LOG, period.log, *(period.orgs if period.log == PLATFORM_LOG else ())}
    for log in sorted(needed - sections.keys()):
        report.fail("records", f"the log {log} is left out")
    if period.log != PLATFORM_LOG and sections.keys() - needed:
        report.fail("records", "it holds another org's log")
    for section in found.excerpt.wrong_roots:
        report.fail("records", f"the records of {section.log} are not those that its checkpoint signed")
    for problem in [*period.holes, *found.excerpt.damage()]:
        report.fail("records", problem)


def _check_traces(found: Assessment, traces: list[Json], report: Report) -> None:
    notes = {section.note for section in found.excerpt.sections.values()}
    sampled = {item["event_id"] for item in found.sample["sample"]} if found.sample else set()
    if {trace["id"] for trace in traces if trace["checkpoint"] in notes} != sampled:
        report.fail("not_recomputed", "the traces are not those of the sample")


def _check_page(page: str, controls: list[Json], report: Report) -> None:
    """The page is what most people read. Its words are only signed, but its verdicts are checked."""
    for control in controls:
        beside_title = re.escape(control["title"]) + r'(?:</a></td><td>| )\s*<span class="badge \w*">([^<]*)<'
        if re.findall(beside_title, page) != [control["result"]] * 2:
            message = f"{PAGE} does not show {control['id']} as {control['result']}, which it is"
            report.fail("not_recomputed", message)


def _difference(claimed: object, found: object, path: str = "") -> str | None:
    """The first place where two JSON values differ."""
    if claimed == found:
        return None
    inner: list[tuple[object, object, str]] = []
    if isinstance(claimed, dict) and isinstance(found, dict):
        inner = [(claimed.get(key), found.get(key), f"{path}/{key}") for key in {**found, **claimed}]
    elif isinstance(claimed, list) and isinstance(found, list) and len(claimed) == len(found):
        inner = [
            (one, other, f"{path}/{other.get('id', at) if isinstance(other, dict) else at}")
            for at, (one, other) in enumerate(zip(claimed, found, strict=True))
        ]
    here = f"{path or '/'} says {json.dumps(claimed)[:80]}, and they give {json.dumps(found)[:80]}"
    return next(filter(None, (_difference(*each) for each in inner)), here)

"""What a pack cannot prove by itself: that it left out no record from outside its span that bears on it."""

from pathlib import Path

from stockade_evidence.assessment import Assessment
from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.controls.period import DRAWN, PACKED, SHARED
from stockade_evidence.controls.standing import Standing, may_stand
from stockade_evidence.entry import Entry
from stockade_evidence.excerpt import TELEMETRY, log_named_by
from stockade_evidence.export import CHECKPOINT_FILE, verify_export
from stockade_evidence.keys import Trust
from stockade_evidence.report import Report
from stockade_evidence.textfiles import read_text


def check_omissions(export: Path, found: Assessment, trust: Trust, report: Report) -> str:
    """Returns the export's origin. The export must have been taken after the pack was made."""
    origin = Checkpoint.of(read_text(export / CHECKPOINT_FILE)).origin
    period, section = found.period, found.excerpt.sections.get(log_named_by(origin))
    if section is None:
        report.fail("export", f"{export} is of {origin}, on which this pack does not rely")
        return origin
    shown = {item.index for each, item in found.excerpt.again() if each is section and item.event}
    standing, absent = Standing(), {}

    def visit(entry: Entry) -> None:
        event, header = entry.event, entry.header
        if entry.index < section.span.start:
            standing.add(entry.index, header, event)
        if not event or entry.index in shown or entry.index >= section.checkpoint.size:
            return
        if header["retention_class"] in TELEMETRY or not (
            period.judges(section.log) or event["event"] in SHARED
        ):
            return
        drawn = event["event"] in (DRAWN, PACKED) and section.log == period.log
        if (
            entry.index in section.span
            or period.start <= header["occurred_at"] < period.end
            or (drawn and entry.index >= section.span.start and period.overlaps(event["details"]))
        ):
            report.fail(
                "omitted", f"the pack lacks this {event['event']} record", event_id=header["event_id"]
            )
        elif entry.index < section.span.start and may_stand(event["event"]):
            absent[entry.index] = header["event_id"]

    checked = verify_export(export, trust, since=section.note, visit=visit)
    report.authenticated &= checked.authenticated
    for fault in checked.faults:
        report.fail("export", f"{export}: {fault}")
    for index in sorted(standing.indexes(lingering=False) & absent.keys()):
        report.fail(
            "omitted", "the pack lacks this earlier record, which still stood", event_id=absent[index]
        )
    return origin

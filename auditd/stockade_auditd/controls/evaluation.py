"""Runs the controls over logs, in two passes and in memory that grows only with what is alive."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Protocol

from stockade_auditd.controls import history
from stockade_auditd.controls.access import Access
from stockade_auditd.controls.approved_images import ApprovedImages
from stockade_auditd.controls.change_management import ChangeManagement
from stockade_auditd.controls.clock_integrity import ClockIntegrity
from stockade_auditd.controls.complete_logging import CompleteLogging
from stockade_auditd.controls.control import Context, Control, Thresholds
from stockade_auditd.controls.deletion import Deletion
from stockade_auditd.controls.egress import Egress
from stockade_auditd.controls.encryption import Encryption
from stockade_auditd.controls.executions import Execution, Executions
from stockade_auditd.controls.image_freshness import ImageFreshness
from stockade_auditd.controls.isolation import Isolation
from stockade_auditd.controls.record import Record, Window
from stockade_auditd.controls.restore_test import RestoreTest
from stockade_auditd.controls.ttl import Ttl
from stockade_auditd.reading import TELEMETRY, Filter, Reader
from stockade_auditd.signing import SignedCheckpoint
from stockade_evidence.entry import PLATFORM_LOG, Json

CONTROLS = (
    Isolation,
    Ttl,
    Deletion,
    ApprovedImages,
    ImageFreshness,
    Egress,
    Encryption,
    Access,
    ClockIntegrity,
    RestoreTest,
    ChangeManagement,
)

Heads = Mapping[str, SignedCheckpoint]
"""The logs to judge, each with the checkpoint that pins it."""


class Observer(Protocol):
    def see(self, record: Record) -> None: ...

    def judge(self, execution: Execution) -> None: ...


async def read_context(reader: Reader, heads: Heads, window: Window, thresholds: Thresholds) -> Context:
    """Hosts and official images are in the platform's log, so that is read for an org too."""
    known = history.History()
    for log in dict.fromkeys([PLATFORM_LOG, *heads]):
        size = heads[log].checkpoint.size if log in heads else None
        async for event in reader.events(log, Filter(events=history.EVENTS, size=size)):
            known.add(Record.of(event))
    return Context(window, known, thresholds)


async def evaluate(
    reader: Reader, heads: Heads, context: Context, also: Sequence[Observer] = ()
) -> list[Json]:
    """Each control's result. The observers in `also` are shown what the controls are shown."""
    logging = CompleteLogging(context)
    controls: list[Control] = [control(context) for control in CONTROLS]
    controls.insert(1, logging)
    for log, head in heads.items():
        await _read_log(reader, log, head, logging, [*controls, *also])
    for control in controls:
        control.finish()
    return [control.result() for control in controls]


async def _read_log(
    reader: Reader, log: str, head: SignedCheckpoint, logging: CompleteLogging, observers: Sequence[Observer]
) -> None:
    window, executions = logging.window, Executions()

    def judge(execution: Execution | None) -> None:
        if execution and window.overlaps(
            execution.created.at, execution.ended.at if execution.ended else None
        ):
            for observer in observers:
                observer.judge(execution)

    async for page in reader.entries(log, 0, head.checkpoint.size):
        for stored in page:
            line = stored.parsed()
            entry = logging.check(line, log)
            if entry and entry.event and entry.header["retention_class"] not in TELEMETRY:
                record = Record.of(line)
                if (fault := executions.fault(record)) and record.at in window:
                    logging.exception(record, fault)
                for observer in observers:
                    observer.see(record)
                judge(executions.add(record))
            if stored.idx % 50 == 0:
                await asyncio.sleep(0)  # Creates wait on this process, so let their records through.
    for execution in executions.living():
        judge(execution)
    logging.end_log(log, head.checkpoint)

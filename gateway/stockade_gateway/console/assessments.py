"""Evaluates the controls in the background, so that a long period keeps no page waiting.

A result is kept for a few minutes, so that paging through its exceptions does not evaluate it again.
"""

import asyncio
import json
from dataclasses import dataclass, field
from datetime import datetime

from stockade_evidence.entry import Json
from stockade_gateway.audit.log import AuditLog
from stockade_gateway.console import loading
from stockade_gateway.console.forms import Span
from stockade_gateway.console.loading import Part
from stockade_gateway.core.principal import Principal
from stockade_gateway.evidence.reports import EvidenceReports
from stockade_services.tasks import Tasks

KEPT_SECONDS = 300
KEPT_FOR_EACH_LOG = 4
_SHOWN = ("scope", "from", "to", "made_at", "controls")


@dataclass(eq=False)
class _Run:
    org_id: str
    skip: int
    periods: list[tuple[datetime | None, datetime | None]]
    """As it was asked for and, once it is known, with both its ends."""
    result: asyncio.Future[Part[Json]] = field(default_factory=asyncio.Future)
    shown: bool = False


@dataclass
class Assessments:
    _tasks: Tasks
    _log: AuditLog
    _reports: EvidenceReports
    _runs: dict[_Run, asyncio.Task[None]] = field(default_factory=dict)

    async def get(self, reader: Principal, span: Span, skip: int = 0, *, fresh: bool = False) -> Part[Json]:
        """Empty while it is still being evaluated. With `fresh`, none that was shown before is given."""
        if error := (await loading.reach(self._log)).error:
            return Part(error=error)
        own = [run for run in self._runs if run.org_id == reader.org_id]
        same = (run for run in reversed(own) if run.skip == skip and (span.start, span.end) in run.periods)
        if not (run := next((run for run in same if not (fresh and run.shown)), None)):
            for oldest in own[: 1 - KEPT_FOR_EACH_LOG]:
                self._runs.pop(oldest).cancel()
            run = _Run(reader.org_id, skip, [(span.start, span.end)])
            self._runs[run] = self._tasks.spawn(self._evaluate(run, reader, span), name="console assessment")
        if not (await asyncio.wait([run.result], timeout=loading.DEADLINE_SECONDS))[0]:
            return Part()
        run.shown, result = True, run.result.result()
        if result.error:
            run.periods.clear()
        return result

    async def _evaluate(self, run: _Run, reader: Principal, span: Span) -> None:
        try:
            result = await loading.patiently(self._log, lambda: self._assess(reader, span, run.skip))
            if found := result.value:
                run.periods.append(
                    (datetime.fromisoformat(found["from"]), datetime.fromisoformat(found["to"]))
                )
            run.result.set_result(result)
            await asyncio.sleep(KEPT_SECONDS if found else loading.DEADLINE_SECONDS)
        finally:
            self._runs.pop(run, None)

    async def _assess(self, reader: Principal, span: Span, skip: int) -> Json:
        whole = json.loads(await self._reports.assessment(reader, span.start, span.end, skip))
        return {name: whole[name] for name in _SHOWN} | {"guests": whole["inventory"]["guests"]}

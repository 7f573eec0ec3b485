"""Holds each log to its archived checkpoints, which outlast a rewrite of the database and of `newest/`."""

import asyncio
import random
from datetime import UTC, datetime, timedelta

from stockade_auditd.archive.bucket import Bucket
from stockade_auditd.archive.checkpoints import counts
from stockade_auditd.archive.layout import Layout
from stockade_auditd.auditd import Auditd
from stockade_auditd.records import tenant_of
from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.entry import PLATFORM_LOG
from stockade_services.events import new_event, system_caller
from stockade_services.objects.store import StoredVersion

CHECK_SECONDS = 86_400
FIRST_CHECK_SECONDS = 1800
RECENT = timedelta(days=2)
MOST_RECENT = 5000
OLDER = 200


def _chosen(versions: list[StoredVersion]) -> list[StoredVersion]:
    """The recent and the hidden, and some of the rest."""
    since = datetime.now(UTC) - RECENT
    ranked = sorted(versions, key=lambda each: (not each.current or each.stored_at > since, each.stored_at))
    first = min(MOST_RECENT, sum(not each.current or each.stored_at > since for each in versions)) or 1
    rest = ranked[:-first]
    return [*ranked[-first:], *random.sample(rest, min(OLDER, len(rest)))]


class ArchiveCheck:
    def __init__(self, auditd: Auditd) -> None:
        self._auditd = auditd
        self._bucket = Bucket(auditd.settings)
        self._started = False

    async def run_daily(self) -> None:
        if not self._started:  # A daemon that has just started has other work.
            self._started = True
            await asyncio.sleep(FIRST_CHECK_SECONDS)
        await self.run()

    async def run(self) -> None:
        async with self._auditd.leases.hold("archive check") as mine:
            for log in sorted(await self._auditd.trees.sizes()) if mine else ():
                await self._check(log)

    async def _check(self, log: str) -> None:
        origin, trees = self._auditd.notary.origin(log), self._auditd.trees
        found = await self._bucket.checkpoints(Layout.checkpoints(origin), _chosen)
        if not found:
            return
        size, conflicting = (await trees.head(log)).size, []
        for checkpoint in {each.checkpoint for each in found if each.checkpoint}:
            reached = min(checkpoint.size, size)
            if checkpoint != Checkpoint(origin, reached, await trees.root(log, reached)):
                conflicting.append(checkpoint.size)
        damaged = sum(not each.checkpoint for each in found)
        fault = "log_diverged" if conflicting else "archive_damaged" if damaged else ""
        details = {"origin": origin, "damaged": damaged, "conflicting_sizes": sorted(conflicting)[:20]}
        checked = new_event(
            "audit.archive_checked",
            system_caller("auditd", tenant_of(log)),
            action="audit.check_archive",
            resource=("audit_log", log),
            status="failed" if fault else "completed",
            reason=fault,
            details=details | counts(found),
        )
        await self._auditd.appender.record(checked)
        if fault:
            await self._auditd.alert(PLATFORM_LOG, fault, ("audit_log", log), origin=origin)

"""Making assessments and packs. The reading and judging are the worker's; this pins the logs and signs."""

import asyncio
import hashlib
import shutil
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from stockade_auditd import clock, tracing
from stockade_auditd.auditd import Auditd
from stockade_auditd.evidence import worker
from stockade_auditd.evidence.jobs import Assess, KeepStandings
from stockade_auditd.evidence.key_use import KeyUse
from stockade_auditd.evidence.rendering import Render, files_in, write_zip
from stockade_auditd.evidence.settings import EvidenceSettings
from stockade_auditd.evidence.standings import INTERVAL_ENTRIES, Standings
from stockade_auditd.poam.tracking import track
from stockade_auditd.records import log_of, tenant_of
from stockade_auditd.signing import SignedCheckpoint
from stockade_auditd.witnesses.witnesses import Witnesses
from stockade_evidence import pack
from stockade_evidence.controls.period import DRAWN, PACKED
from stockade_evidence.controls.record import Window
from stockade_evidence.entry import PLATFORM_LOG, Json, format_time
from stockade_evidence.recompute import ASSESSMENT
from stockade_evidence.sample import check_request
from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_services.errors import InvalidArgument, Unavailable
from stockade_services.events import new_event

SAMPLE_SIZE = 25
AT_ONCE = 2
UNREAD_ENTRIES = 4 * INTERVAL_ENTRIES
"""When a log has grown by this much, the worker brings its standings up to date."""


@dataclass(frozen=True)
class Assessed:
    heads: dict[str, SignedCheckpoint]
    results: dict[str, str]
    sample: Json | None
    failures: list[Json]
    """The POA&M's items for controls."""

    @property
    def entries(self) -> int:
        return sum(head.checkpoint.size for head in self.heads.values())


class Evidence:
    """A caller with no tenant gets the evidence of every org together."""

    def __init__(self, auditd: Auditd, settings: EvidenceSettings) -> None:
        self._auditd = auditd
        self._settings = settings
        self._witnesses = Witnesses(auditd)
        self.key_use = KeyUse(auditd)
        self._turns = asyncio.Semaphore(AT_ONCE)
        self._read_to: dict[str, int] = {}
        self._drafts = auditd.settings.state / "drafts"
        shutil.rmtree(self._drafts, ignore_errors=True)  # What a killed auditd left.

    @asynccontextmanager
    async def assessment(
        self, caller: Caller, start: datetime, end: datetime, skip: int = 0
    ) -> AsyncIterator[Path]:
        """A JSON file, which lasts as long as the context."""
        window = await _window(start, end)
        with self._draft() as directory:
            async with self._turns:
                await self._assess(Path(directory), log_of(caller.tenant), window, skip=skip)
            yield Path(directory, ASSESSMENT)

    @asynccontextmanager
    async def pack(
        self, caller: Caller, start: datetime, end: datetime, *, count: int = SAMPLE_SIZE, seed: str = ""
    ) -> AsyncIterator[Path]:
        """A zip file, which lasts as long as the context. Without a seed, the period's records give one."""
        try:
            check_request(count, seed or "the default")
        except ValueError as error:
            raise InvalidArgument(f"No sample can be drawn: {error}.") from None
        await self.key_use.record(log := log_of(caller.tenant))
        window = await _window(start, end)
        period = {"from": format_time(window.start), "to": format_time(window.end)}
        with self._draft() as draft:
            directory, archive = Path(draft, "files"), Path(draft, "pack.zip")
            directory.mkdir()
            async with self._turns:
                drawn = _event(DRAWN, "evidence.draw", caller, log, period | {"count": count, "seed": seed})
                logs = await self._logs(log)
                # The platform's pack holds the orgs' records, so each org's own log says so.
                orgs = logs[1:] if log == PLATFORM_LOG else []
                told = [
                    _event("evidence.disclosed", "evidence.disclose", caller, org, period) for org in orgs
                ]
                await self._auditd.appender.record(drawn, *told)
                assessed = await self._assess(directory, log, window, drawn.event_id, logs)
                await self._witnesses.add_to_pack(directory, assessed.heads, window)
                await self._complete(directory, caller, assessed)
                await asyncio.to_thread(write_zip, directory, archive)
            await track(self._auditd, log, period["from"], period["to"], assessed.failures)
            made = {"sha256": await asyncio.to_thread(_sha256, archive), "results": assessed.results}
            details = period | made | {"draw_id": drawn.event_id}
            await self._auditd.appender.record(_event(PACKED, "evidence.pack", caller, log, details))
            yield archive

    async def keep_standings(self) -> None:
        self._read_to = self._read_to or await Standings(self._auditd.engine).reached()
        sizes = await self._auditd.trees.sizes()
        behind = {log: n for log, n in sizes.items() if n - self._read_to.get(log, 0) >= UNREAD_ENTRIES}
        if behind:
            self._read_to |= behind  # If the job fails, it is tried again only once the log has grown.
            await worker.run(KeepStandings(self._auditd.settings.database, behind), entries=UNREAD_ENTRIES)

    def _draft(self) -> TemporaryDirectory[str]:
        self._drafts.mkdir(exist_ok=True)
        return TemporaryDirectory(dir=self._drafts, ignore_cleanup_errors=True)

    async def _logs(self, log: str) -> list[str]:
        """Hosts and official images are in the platform's log, so that is read for an org too."""
        orgs = sorted(await self._auditd.trees.sizes()) if log == PLATFORM_LOG else [log]
        return list(dict.fromkeys([PLATFORM_LOG, *orgs]))

    async def _assess(
        self,
        directory: Path,
        log: str,
        window: Window,
        draw_id: str | None = None,
        logs: list[str] | None = None,
        skip: int = 0,
    ) -> Assessed:
        heads = {name: await self._auditd.notary.checkpoint(name) for name in logs or await self._logs(log)}
        notes = {name: head.note for name, head in heads.items()}
        made_at = clock.from_ms(clock.now_ms())
        job = Assess(self._auditd.settings.database, directory, log, notes, window, made_at, draw_id, skip)
        entries = sum(head.checkpoint.size for head in heads.values())
        return Assessed(heads, *await worker.run(job, entries=entries))

    async def _complete(self, directory: Path, caller: Caller, assessed: Assessed) -> None:
        """Add to the records and the assessment all other files, and the manifest over them."""
        log, heads, sample = log_of(caller.tenant), assessed.heads, assessed.sample or {}
        traces = {
            item["sandbox_id"]: await tracing.trace(
                self._auditd, item["log"], item["event_id"], heads[item["log"]]
            )
            for item in sample["sample"]
        }
        for org, count in Counter(item["log"] for item in sample["sample"]).items():
            if org != log:
                told = _event("evidence.sampled", "evidence.sample", caller, org, {"executions": count})
                await self._auditd.appender.record(told)
        package = self._settings.fedramp_package_uri
        await worker.run(
            Render(directory, sample, traces, str(package) if package else None), entries=assessed.entries
        )
        for name, text in {"checkpoint": heads[log].note, **heads[log].chain.files()}.items():
            (directory / name).write_text(text)
        manifest = await asyncio.to_thread(
            pack.manifest_text, heads[log].checkpoint.origin, files_in(directory)
        )
        signed = await self._auditd.notary.sign(manifest)
        if any(signed.chain != head.chain for head in heads.values()):
            raise Unavailable(
                "The signing key was rotated while the pack was made. Try again.", retry_after=1
            )
        (directory / pack.MANIFEST).write_text(signed.note)


async def _window(start: datetime, end: datetime) -> Window:
    """To the millisecond, as records are, and over by the time that this returns."""
    first, last, now = clock.to_ms(start), clock.to_ms(end), clock.now_ms()
    if first >= last:
        raise InvalidArgument("The window must start before it ends.")
    if first > now:
        raise InvalidArgument(f"The window starts in the future: it is now {clock.format_ms(now)}.")
    await asyncio.sleep(0.003)
    return Window(clock.from_ms(first), clock.from_ms(min(last, now + 1)))


def _event(name: str, action: str, caller: Caller, log: str, details: Json) -> Event:
    tenant = caller.tenant if log == log_of(caller.tenant) else tenant_of(log)
    within = Caller(tenant=tenant, actor=caller.actor, request_id=caller.request_id)
    return new_event(name, within, action=action, resource=("audit_log", log), details=details)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

"""Builds: accepted at once, run in the background, and followed through their logs.

The gateway that accepts a build runs it, as only that one has its uploads and secrets. The build's job takes
over when nobody holds the build's lock: it runs the build once more if the inputs are there, or fails it.
"""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import ColumnElement, func, select, update

from stockade_gateway.core.locks import Locks
from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.identity.usage import Usage
from stockade_gateway.templates.building import dockerfile
from stockade_gateway.templates.building.builder import ImageBuilder, RunningBuild
from stockade_gateway.templates.building.failure import BuildFailed
from stockade_gateway.templates.building.log import BuildLog
from stockade_gateway.templates.building.request import BuildRequest, Uploads
from stockade_gateway.templates.events import BuildStarted, Built
from stockade_gateway.templates.intake import Intake
from stockade_gateway.templates.jobs import HEAD_START, RunBuild
from stockade_gateway.templates.model import UNFINISHED, BuildInfo, State
from stockade_gateway.templates.registry import UNRESERVED, Registry, is_official, registry_lock
from stockade_gateway.templates.rollout import Rollout
from stockade_gateway.templates.settings import Settings
from stockade_gateway.templates.tables import BuildLogRow, BuildRow
from stockade_gateway.templates.tags import Offer
from stockade_guest.images import ImageBuildError
from stockade_guest.images.recipes import RECIPES
from stockade_services import disk
from stockade_services.errors import (
    Conflict,
    Exhausted,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    StockadeError,
)
from stockade_services.ids import new_id
from stockade_services.logs import get_logger
from stockade_services.tasks import Tasks

_RESERVED = ("build", "builds", "scratch")
_POLL_SECONDS = 0.2
_WATCH_SECONDS = 10
_INTERRUPTED = "The gateway stopped during the build. Start it again; the steps that finished are cached."
log = get_logger()


@dataclass
class Builds:
    _store: Store
    _settings: Settings
    _gateway: GatewaySettings
    _locks: Locks
    _tasks: Tasks
    _orgs: Orgs
    _registry: Registry
    _builder: ImageBuilder
    _intake: Intake
    _rollout: Rollout
    _usage: Usage

    def __post_init__(self) -> None:
        self._slots = asyncio.Semaphore(self._settings.concurrent_builds)
        state = self._gateway.home.state("gateway")
        self._root, self._staging = state / "builds", state / f"uploads{self._gateway.suffix}"
        shutil.rmtree(self._staging, ignore_errors=True)  # What an earlier run was killed in the middle of.
        self._staging.mkdir()
        self._root.mkdir(exist_ok=True)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """A directory in which to gather uploads before `start`."""
        disk.require_space()
        with tempfile.TemporaryDirectory(dir=self._staging) as directory:
            yield Path(directory)

    async def start(
        self,
        principal: Principal,
        request: BuildRequest,
        uploads: Uploads | None = None,
        *,
        build_id: str = "",
        trigger: str = "request",
        offer: Offer | None = None,
    ) -> BuildRow:
        """Refuse what can be seen to be wrong, and return while the build runs."""
        uploads = uploads or Uploads()
        source = _source(principal, request, uploads)
        if not principal.is_system:
            request = request.model_copy(update={"grantee": principal.grantee})
        if request.dockerfile is not None:
            await asyncio.to_thread(dockerfile.parse, request.dockerfile)
        self._builder.sandbox_options(request)
        row = BuildRow(
            id=build_id or new_id("bld"),
            org_id=principal.org_id,
            name=request.name,
            source=source,
            trigger=trigger,
            image_ref=request.image_ref,
            offer=offer.model_dump() if offer else {},
            status="queued",
            size_mb=RECIPES[request.name].disk_mb if source == "official" else request.size_mb,
            created_at=now(),
        )
        await self._locks.carry_out(self._accept(principal, row, request, uploads))
        return row

    async def run(self, job: RunBuild) -> float | None:
        async with self._locks.take_if_free(job.build_id) as free:
            if not free:
                return _WATCH_SECONDS
            for row in await self.find(BuildRow.id == job.build_id, BuildRow.status.in_(UNFINISHED)):
                system, kept = await self._orgs.system(row.org_id), self._root / row.id / "request"
                await self._builder.delete_machines(system, row.id)
                request = BuildRequest.model_validate_json(kept.read_bytes()) if kept.exists() else None
                kept.unlink(missing_ok=True)  # The build itself may be what stops gateways.
                await self._run(system, row, request)
        return None

    async def remove_leftovers(self) -> None:
        """The files of builds that another gateway closed."""
        names = {path.name for path in self._root.iterdir()}
        for name in names - {row.id for row in await self.find(BuildRow.status.in_(UNFINISHED))}:
            await asyncio.to_thread(shutil.rmtree, self._root / name, ignore_errors=True)

    async def find(self, *conditions: ColumnElement[bool]) -> Sequence[BuildRow]:
        query = select(BuildRow).where(*conditions).order_by(BuildRow.created_at, BuildRow.id)
        async with self._store.read() as session:
            return (await session.scalars(query)).all()

    async def all(self, principal: Principal) -> Sequence[BuildInfo]:
        return await self.find(BuildRow.org_id == principal.org_id)

    async def exists(self, build_id: str) -> bool:
        """In any org."""
        return bool(await self.find(BuildRow.id == build_id))

    async def get(self, principal: Principal, build_id: str) -> BuildRow:
        for row in await self.find(BuildRow.org_id == principal.org_id, BuildRow.id == build_id):
            return row
        raise NotFound(
            "There is no such build. `stockade template builds` lists them.", code="build_not_found"
        )

    async def lines(self, build: BuildInfo, offset: int = 0) -> Sequence[BuildLogRow]:
        query = select(BuildLogRow).where(BuildLogRow.build_id == build.id, BuildLogRow.number >= offset)
        async with self._store.read() as session:
            return (await session.scalars(query.order_by(BuildLogRow.number))).all()

    async def follow(self, principal: Principal, build_id: str) -> AsyncGenerator[str, None]:
        """The whole log, as it is written, until the build has ended."""
        offset = 0
        while True:
            build = await self.get(principal, build_id)
            for row in await self.lines(build, offset):
                offset = row.number + 1
                yield row.line
            if build.status not in UNFINISHED:
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def _accept(
        self, principal: Principal, row: BuildRow, request: BuildRequest, uploads: Uploads
    ) -> None:
        async with AsyncExitStack() as held:
            if not await held.enter_async_context(self._locks.take_if_free(row.id)):
                raise Conflict("This build has been started already.")
            await self._admit(principal, row)
            (directory := self._root / row.id).mkdir(0o700)
            for name, upload in vars(uploads).items():
                if upload:
                    shutil.move(upload, directory / name)
            if not request.secret_values:
                (directory / "new-request").write_text(request.model_dump_json())
                (directory / "new-request").rename(directory / "request")
            lock = held.pop_all()

        async def run() -> None:
            async with lock:
                await self._run(principal, row, request)

        self._tasks.spawn(run(), name="build")

    async def _admit(self, principal: Principal, row: BuildRow) -> None:
        templates = await self._registry.templates(principal)
        own = sum(1 for generations in templates.values() if generations[0].org_id)
        if row.name not in templates and own >= (limit := self._settings.max_templates_per_org):
            raise Exhausted(f"An org can have {limit} templates. Delete one first.")
        unfinished = select(func.count()).where(
            BuildRow.org_id == row.org_id, BuildRow.status.in_(UNFINISHED)
        )
        async with self._store.change(principal, lock=registry_lock(row.org_id)) as change:
            if (await change.scalar(unfinished) or 0) >= (limit := self._settings.max_builds_per_org):
                raise Exhausted(f"An org can have {limit} unfinished builds. Wait for one.", retry_after=30)
            await self._usage.require_storage(change, row.org_id)
            change.add(row)
            started = BuildStarted(row.id, template=row.name, source=row.source, trigger=row.trigger)
            change.record(started, status="started")
            change.enqueue(RunBuild(build_id=row.id), at=change.now + HEAD_START)

    async def _run(self, principal: Principal, row: BuildRow, request: BuildRequest | None) -> None:
        """If the gateway stops, the build stays unfinished, for its job."""
        lines = BuildLog(self._store, row.id, request.secret_values if request else ())
        storing = asyncio.create_task(lines.store_until_closed())
        try:
            if failure := await self._attempt(principal, row, request, lines):
                failure.message = lines.redact(failure.message)
                lines.say(f"Failed. {failure.message}")
        finally:
            lines.close()
            await asyncio.gather(storing, return_exceptions=True)
        await asyncio.to_thread(shutil.rmtree, self._root / row.id, ignore_errors=True)
        await self._end(principal, row.id, failure)

    async def _attempt(
        self, principal: Principal, row: BuildRow, request: BuildRequest | None, lines: BuildLog
    ) -> StockadeError | None:
        if request is None:
            return BuildFailed(_INTERRUPTED)
        try:
            async with self._slots, asyncio.timeout(self._settings.build_timeout_seconds):
                directory, uploads = await asyncio.to_thread(_workspace, self._root / row.id)
                running = RunningBuild(principal, row.id, row.source, request, uploads, directory, lines)
                await self._build(running, Offer.model_validate(row.offer))
        except StockadeError as error:
            return error
        except TimeoutError:
            return BuildFailed(f"The build took over {self._settings.build_timeout_seconds} seconds.")
        except ImageBuildError as error:
            return BuildFailed(str(error))
        except OSError as error:
            return BuildFailed(f"The gateway could not write the build's files: {error.strerror}.")
        except Exception:
            log.exception("a build failed unexpectedly", build=row.id)
            return StockadeError("The build met an internal error. The gateway's log has it.")
        return None

    async def _build(self, build: RunningBuild, offer: Offer) -> None:
        await self._note(build.id, status="running", started_at=now())
        image = await self._builder.make(build)
        build.log.say("Storing, signing and scanning the image")
        row = await self._intake.register(build.principal, image, hold=build.request.hold, offer=offer)
        await self._note(build.id, generation=row.id, bytes=image.manifest.rootfs.size)
        build.log.say(f"Scan: {row.scan_status.replace('_', ' ')}. {row.scan_note}")
        if row.state == State.APPROVED and row.serving_since is None:
            build.log.say("Rolling it out to the hosts")
            await self._rollout.complete(build.principal, row.id)
        build.log.say(f"Generation {row.id} of {row.template} is {row.state}. {row.state_reason}")

    async def _note(self, build_id: str, **values: object) -> None:
        async with self._store.change() as change:
            await change.execute(update(BuildRow).filter_by(id=build_id, ended_at=None).values(values))

    async def _end(self, principal: Principal, build_id: str, failure: StockadeError | None) -> None:
        async with self._store.change(principal) as change:
            row = await change.get(BuildRow, build_id, with_for_update=True)
            if row is None or row.status not in UNFINISHED:
                return
            row.status, row.ended_at = "failed" if failure else "done", now()
            row.error = failure.message if failure else None
            row.error_line = failure.line if isinstance(failure, BuildFailed) else None
            same = {name: getattr(row, name) for name in ("source", "trigger", "generation")}
            built = Built(row.id, template=row.name, line=row.error_line, **same)
            change.record(
                built, status="failed" if failure else "completed", reason=failure.code if failure else ""
            )
            change.cancel(RunBuild(build_id=row.id))


def _workspace(inputs: Path) -> tuple[Path, Uploads]:
    """A run uses up its uploads, so it gets links to them."""
    shutil.rmtree(directory := inputs / "work", ignore_errors=True)
    directory.mkdir()
    names = [name for name in ("context", "archive") if (inputs / name).exists()]
    for name in names:
        (directory / name).hardlink_to(inputs / name)
    return directory, Uploads(**{name: directory / name for name in names})


def _source(principal: Principal, request: BuildRequest, uploads: Uploads) -> str:
    offered = {"dockerfile": request.dockerfile, "image": request.image_ref, "archive": uploads.archive}
    sources = [source for source, value in offered.items() if value is not None]
    if request.name in RECIPES and not sources:
        if principal.org_id:
            raise PermissionDenied(
                "Only an operator's key builds an official template.", code="operator_only"
            )
        if others := request.model_dump(exclude_defaults=True).keys() - {
            "name",
            "hold",
            "no_cache_from_line",
        }:
            raise InvalidArgument(f"An official template's recipe is fixed, so {min(others)} cannot be set.")
        return "official"
    principal.require(Scope.SANDBOXES)
    may_hide = request.name in UNRESERVED and principal.org_id
    if (is_official(request.name) and not may_hide) or request.name in _RESERVED:
        raise InvalidArgument(f"The name {request.name!r} is reserved. Choose another.")
    if len(sources) != 1:
        raise InvalidArgument("Give exactly one of a Dockerfile, an image reference and an archive.")
    if uploads.context and request.dockerfile is None:
        raise InvalidArgument("A build context needs a Dockerfile.")
    if request.auto_rebake and (uploads.archive or request.secret_values):
        raise InvalidArgument(
            "Archives, secrets and credentials are not kept, so this cannot rebake by itself."
        )
    return sources[0]

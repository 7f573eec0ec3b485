"""Builds: accepted at once, run in the background, and followed through their logs."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from sqlalchemy import ColumnElement, func, select, update

from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.core.tables import now
from stockade_gateway.gateway import Gateway
from stockade_gateway.templates.approvals import system
from stockade_gateway.templates.building import dockerfile
from stockade_gateway.templates.building.failure import BuildFailed
from stockade_gateway.templates.building.job import Job, sandbox_options
from stockade_gateway.templates.building.log import HEARTBEAT_SECONDS, BuildLog
from stockade_gateway.templates.building.request import BuildRequest, Uploads
from stockade_gateway.templates.intake import Intake
from stockade_gateway.templates.model import BuildInfo, State
from stockade_gateway.templates.registry import Registry, is_official
from stockade_gateway.templates.rollout import Rollout
from stockade_gateway.templates.settings import Settings
from stockade_gateway.templates.tables import BuildLogRow, BuildRow
from stockade_guest.images import ImageBuildError
from stockade_guest.images.recipes import RECIPES
from stockade_services.errors import Exhausted, InvalidArgument, NotFound, PermissionDenied, StockadeError
from stockade_services.ids import new_id
from stockade_services.logs import get_logger
from stockade_services.tasks import to_completion

UNFINISHED = ("queued", "running")
_RESERVED = ("build", "builds", "scratch")
_SILENT_FOR = timedelta(seconds=12 * HEARTBEAT_SECONDS)
_POLL_SECONDS = 0.2
_INTERRUPTED = "The gateway stopped during the build. Start it again; the steps that finished are cached."
log = get_logger()


class Builds:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._settings = gateway.configured(Settings)
        self._slots = asyncio.Semaphore(self._settings.concurrent_builds)
        self._root = gateway.home.state("gateway") / "builds"
        shutil.rmtree(self._root, ignore_errors=True)  # What an earlier run was killed in the middle of.
        self._root.mkdir()

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """A directory in which to gather uploads before `start`."""
        with tempfile.TemporaryDirectory(dir=self._root) as directory:
            yield Path(directory)

    async def start(
        self,
        principal: Principal,
        request: BuildRequest,
        uploads: Uploads | None = None,
        *,
        build_id: str = "",
        trigger: str = "request",
    ) -> BuildRow:
        """Refuse what can be seen to be wrong, and return while the build runs."""
        uploads = uploads or Uploads()
        source = _source(principal, request, uploads)
        if request.dockerfile is not None:
            await asyncio.to_thread(dockerfile.parse, request.dockerfile)
        sandbox_options(self._gateway, request)
        row = BuildRow(
            id=build_id or new_id("bld"),
            org_id=principal.org_id,
            name=request.name,
            source=source,
            trigger=trigger,
            image_ref=request.image_ref,
            status="queued",
            size_mb=RECIPES[request.name].disk_mb if source == "official" else request.size_mb,
            created_at=now(),
            heartbeat_at=now(),
        )
        await self._admit(principal, row)
        directory = Path(tempfile.mkdtemp(dir=self._root))
        taken = Uploads(
            context=uploads.context and Path(shutil.move(uploads.context, directory / "context")),
            archive=uploads.archive and Path(shutil.move(uploads.archive, directory / "archive")),
        )
        build_log = BuildLog(self._gateway, row.id, request.secret_values)
        job = Job(self._gateway, principal, row.id, source, request, taken, directory, build_log)
        self._gateway.tasks.spawn(self._run(job), name="build")
        return row

    async def find(self, *conditions: ColumnElement[bool]) -> Sequence[BuildRow]:
        query = select(BuildRow).where(*conditions).order_by(BuildRow.created_at, BuildRow.id)
        async with self._gateway.read() as session:
            return (await session.scalars(query)).all()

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
        async with self._gateway.read() as session:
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

    async def fail_abandoned(self) -> None:
        """Close the builds of a gateway that was killed. Their microVMs end at their deadlines."""
        for row in await self.find(
            BuildRow.status.in_(UNFINISHED), BuildRow.heartbeat_at < now() - _SILENT_FOR
        ):
            await self._end(await system(self._gateway, row.org_id), row.id, BuildFailed(_INTERRUPTED))

    async def _admit(self, principal: Principal, row: BuildRow) -> None:
        templates = await self._gateway.use(Registry).templates(principal)
        own = sum(1 for generations in templates.values() if generations[0].org_id)
        if row.name not in templates and own >= self._settings.max_templates_per_org:
            raise Exhausted(
                f"An org can have {self._settings.max_templates_per_org} templates. Delete one first."
            )
        unfinished = select(func.count()).where(
            BuildRow.org_id == row.org_id, BuildRow.status.in_(UNFINISHED)
        )
        async with self._gateway.write(lock="builds") as session:
            if (await session.scalar(unfinished) or 0) >= self._settings.max_builds_per_org:
                limit = self._settings.max_builds_per_org
                raise Exhausted(f"An org can have {limit} unfinished builds. Wait for one.", retry_after=30)
            session.add(row)
        details = {"template": row.name, "source": row.source, "trigger": row.trigger}
        await self._gateway.post(
            principal, "template.build_started", resource=("build", row.id), status="started", details=details
        )

    async def _run(self, job: Job) -> None:
        storing = asyncio.create_task(job.log.store_until_closed())
        failure: StockadeError | None = BuildFailed(_INTERRUPTED)
        try:
            async with self._slots, asyncio.timeout(self._settings.build_timeout_seconds):
                await self._build(job)
            failure = None
        except StockadeError as error:
            failure = error
        except TimeoutError:
            failure = BuildFailed(f"The build took over {self._settings.build_timeout_seconds} seconds.")
        except ImageBuildError as error:
            failure = BuildFailed(str(error))
        except OSError as error:
            failure = BuildFailed(f"The gateway could not write the build's files: {error.strerror}.")
        except Exception:
            log.exception("a build failed unexpectedly", build=job.id)
            failure = StockadeError("The build met an internal error. The gateway's log has it.")
        finally:
            await to_completion(self._close(job, storing, failure))

    async def _build(self, job: Job) -> None:
        await self._note(job.id, status="running", started_at=now())
        image = await job.make()
        job.log.say("Storing, signing and scanning the image")
        row = await self._gateway.use(Intake).register(job.principal, image, hold=job.request.hold)
        await self._note(job.id, generation=row.id, bytes=image.manifest.rootfs.size)
        job.log.say(f"Scan: {row.scan_status.replace('_', ' ')}. {row.scan_note}")
        if row.state == State.APPROVED and row.serving_since is None:
            job.log.say("Rolling it out to the hosts")
            await self._gateway.use(Rollout).complete(row)
        job.log.say(f"Generation {row.id} of {row.template} is {row.state}. {row.state_reason}")

    async def _close(self, job: Job, storing: asyncio.Task[None], failure: StockadeError | None) -> None:
        await asyncio.to_thread(shutil.rmtree, job.directory, ignore_errors=True)
        if failure:
            failure.message = job.log.redact(failure.message)
            job.log.say(f"Failed. {failure.message}")
        job.log.close()
        await asyncio.gather(storing, return_exceptions=True)
        await self._end(job.principal, job.id, failure)

    async def _note(self, build_id: str, **values: object) -> None:
        async with self._gateway.write() as session:
            await session.execute(update(BuildRow).where(BuildRow.id == build_id).values(values))

    async def _end(self, principal: Principal, build_id: str, failure: StockadeError | None) -> None:
        async with self._gateway.write(lock="builds") as session:
            row = await session.get_one(BuildRow, build_id)
            if row.status not in UNFINISHED:
                return
            row.status, row.ended_at = "failed" if failure else "done", now()
            row.error = failure.message if failure else None
            row.error_line = failure.line if isinstance(failure, BuildFailed) else None
            details = {name: getattr(row, name) for name in ("source", "trigger", "generation")}
            await self._gateway.post(
                principal,
                "template.built",
                resource=("build", row.id),
                status="failed" if failure else "completed",
                reason=failure.code if failure else "",
                details={**details, "template": row.name, "line": row.error_line},
            )


def _source(principal: Principal, request: BuildRequest, uploads: Uploads) -> str:
    offered = {"dockerfile": request.dockerfile, "image": request.image_ref, "archive": uploads.archive}
    sources = [source for source, value in offered.items() if value is not None]
    if request.name in RECIPES and not sources:
        if principal.org_id:
            raise PermissionDenied(
                "Only an operator's key builds an official template.", code="operator_only"
            )
        if others := request.model_dump(exclude_defaults=True).keys() - {"name", "hold"}:
            raise InvalidArgument(f"An official template's recipe is fixed, so {min(others)} cannot be set.")
        return "official"
    principal.require(Scope.SANDBOXES)
    if is_official(request.name) or request.name in _RESERVED:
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

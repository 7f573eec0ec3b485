"""Makes the image that one build asks for."""

import asyncio
import hashlib
import os
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from stockade_gateway.core.bodies import invalid
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.access import Access
from stockade_gateway.sandboxes.lifecycle import Filter, Sandboxes, SandboxRequest
from stockade_gateway.templates.building import dockerfile
from stockade_gateway.templates.building.assembly import Assembly
from stockade_gateway.templates.building.bases import Bases
from stockade_gateway.templates.building.failure import BuildFailed
from stockade_gateway.templates.building.log import BuildLog
from stockade_gateway.templates.building.machine import BuildMachine
from stockade_gateway.templates.building.reader import Reader, reading
from stockade_gateway.templates.building.request import BuildRequest, Uploads
from stockade_gateway.templates.building.stage import Stage
from stockade_gateway.templates.building.step_cache import StepCache
from stockade_gateway.templates.intake import BuiltImage, built_official
from stockade_gateway.templates.model import State
from stockade_gateway.templates.registry import Registry
from stockade_gateway.templates.settings import Settings
from stockade_gateway.templates.storage import ImageStorage
from stockade_guest.images import official_image
from stockade_guest.images.manifest import FileDigest, Manifest
from stockade_guest.images.official import BUILDER, cached_official_images, fresh_official_image
from stockade_guest.images.packages import take_inventory
from stockade_services.errors import StockadeError
from stockade_services.home import Home
from stockade_services.tasks import to_completion

BUILD_LABEL = "stockade.build"


@dataclass(frozen=True)
class RunningBuild:
    principal: Principal
    id: str
    source: str
    request: BuildRequest
    uploads: Uploads
    directory: Path
    log: BuildLog


@dataclass
class ImageBuilder:
    _store: Store
    _settings: Settings
    _home: Home
    _orgs: Orgs
    _sandboxes: Sandboxes
    _access: Access
    _registry: Registry
    _storage: ImageStorage
    _egress: TypeAdapter[Any]
    """What a sandbox's option `egress` takes."""

    def sandbox_options(self, request: BuildRequest) -> dict[str, object]:
        try:
            return {} if request.egress is None else {"egress": self._egress.validate_python(request.egress)}
        except ValidationError as error:
            raise invalid({**fault, "loc": ("egress", *fault["loc"])} for fault in error.errors()) from None

    async def delete_machines(self, principal: Principal, build_id: str) -> None:
        """Those that an interrupted run left."""
        for row in await self._sandboxes.find(
            principal, Filter(purpose="build", metadata={BUILD_LABEL: build_id})
        ):
            with suppress(StockadeError):  # It has a deadline, too.
                await self._sandboxes.delete(principal, row.id)

    async def make(self, build: RunningBuild) -> BuiltImage:
        if build.source == "official":
            return await self._official(build)
        inputs = _inputs(build)
        async with reading(build.directory, self._settings) as reader:
            stage, record = await self._stage(build, reader)
            build.log.say("Packing the root filesystem")
            rootfs = build.directory / "rootfs"
            await _finish(reader, stage, rootfs)
            inventory = await reader.take_inventory(rootfs)
        request = build.request
        manifest = Manifest(
            template=request.name,
            org_id=build.principal.org_id,
            rootfs=await asyncio.to_thread(FileDigest.of, rootfs),
            disk_mb=request.size_mb,
            env=stage.env,
            user=stage.user,
            workdir=stage.absolute("."),
            **request.model_dump(
                include={"cpu", "memory_mb", "start_command", "ready_command", "ready_timeout_seconds"}
            ),
        )
        rebuild = "never" if not inputs else "automatic" if request.auto_rebake else "on_request"
        record |= {"source": build.source, "build_id": build.id}
        return BuiltImage(manifest, rootfs, inventory, record, rebuild=rebuild, inputs=inputs)

    async def _stage(self, build: RunningBuild, reader: Reader) -> tuple[Stage, dict[str, object]]:
        request = build.request
        if build.uploads.archive:
            build.log.say("Reading the archive")
            image = await reader.read_archive(build.uploads.archive)
            return Stage.on(image), {"bases": [image.digest]}
        bases = Bases(
            self._settings,
            self._home,
            self._registry,
            self._storage,
            build.principal,
            request,
            reader,
            build.log,
        )
        if request.dockerfile is None:
            image = await bases.get(request.image_ref or "")
            return Stage.on(image), {"bases": [image.digest]}
        context = await reader.read_context(build.uploads.context) if build.uploads.context else None
        org = await self._orgs.get(build.principal.org_id)
        seconds = min(self._settings.build_timeout_seconds, org.max_ttl_seconds)
        sandbox = SandboxRequest(template=BUILDER, ttl_seconds=seconds, metadata={BUILD_LABEL: build.id})
        options = self.sandbox_options(request)
        principal = replace(build.principal, acting_for=request.grantee)
        machine = BuildMachine(self._sandboxes, self._access, principal, sandbox, options, build.log)
        cache = StepCache(self._store, self._storage, org.id, request.name)
        assembly = Assembly(request, reader, bases, machine, cache, build.log)
        try:
            stage = await assembly.follow(dockerfile.parse(request.dockerfile))
        finally:
            await to_completion(machine.close())
        return stage, {
            "bases": [image.digest for image in bases.found.values()],
            "dockerfile_sha256": hashlib.sha256(request.dockerfile.encode()).hexdigest(),
            "context_sha256": context,
            "sandbox_id": machine.sandbox_id or None,
            "steps_run": assembly.steps_run,
            "steps_cached": assembly.steps_cached,
        }

    async def _official(self, build: RunningBuild) -> BuiltImage:
        """The machine's cached image, unless the registry has moved on from it or a rebake is asked for."""
        request, abandoned = build.request, threading.Event()
        name = request.name
        known = (await self._registry.templates(build.principal)).get(name, [])
        cached = {image.manifest.generation for image in await asyncio.to_thread(cached_official_images)}
        is_current = all(row.id in cached and row.state != State.REVOKED for row in known)
        wants_fresh = request.hold or request.no_cache_from_line or self._settings.debian_sources

        def progress(line: str) -> None:
            if abandoned.is_set():
                raise BuildFailed("The build was stopped.")
            build.log.say(line)

        def make() -> BuiltImage:
            if is_current and not wants_fresh:
                image = official_image(name, progress)
                return built_official(image, image.inventory())
            image = fresh_official_image(name, build.directory, progress, self._settings.debian_sources)
            return built_official(image, take_inventory(image.rootfs))

        try:
            built = await asyncio.to_thread(make)
        finally:
            abandoned.set()
        built.record["build_id"] = build.id
        return built


def _inputs(build: RunningBuild) -> dict[str, Path]:
    """What a rebake needs. Secrets are never stored, so a build that had any cannot be repeated."""
    if build.uploads.archive or build.request.secret_values:
        return {}
    inputs = {"request": build.directory / "kept-request"}
    inputs["request"].write_text(build.request.model_dump_json())
    if build.uploads.context:
        inputs["context"] = build.directory / "kept-context"
        os.link(build.uploads.context, inputs["context"])
    return inputs


async def _finish(reader: Reader, stage: Stage, rootfs: Path) -> None:
    if re.search("[\0\ud800-\udfff]", "".join([*stage.env, *stage.env.values(), stage.user, stage.workdir])):
        raise BuildFailed("The image's environment, user or working directory is not text.")
    if missing := await reader.finish(stage.layers, stage.user, stage.absolute("."), rootfs):
        raise BuildFailed(f"The image has no {missing}.", stage.user_line)

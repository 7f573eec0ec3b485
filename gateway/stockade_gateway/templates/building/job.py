"""Makes the image that one build asks for."""

import asyncio
import hashlib
import os
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from stockade_gateway.core.bodies import invalid
from stockade_gateway.core.principal import Principal
from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.templates.building import dockerfile
from stockade_gateway.templates.building.assembly import Assembly, pack
from stockade_gateway.templates.building.bases import Bases
from stockade_gateway.templates.building.copying import context_tree
from stockade_gateway.templates.building.failure import BuildFailed
from stockade_gateway.templates.building.images import read_archive
from stockade_gateway.templates.building.layers import Workspace
from stockade_gateway.templates.building.log import BuildLog
from stockade_gateway.templates.building.machine import BuildMachine
from stockade_gateway.templates.building.request import BuildRequest, Uploads
from stockade_gateway.templates.building.stage import Stage
from stockade_gateway.templates.building.step_cache import StepCache
from stockade_gateway.templates.building.tree import Tree
from stockade_gateway.templates.intake import BuiltImage, built_official
from stockade_gateway.templates.registry import Registry
from stockade_gateway.templates.settings import Settings
from stockade_guest.images import official_image
from stockade_guest.images.manifest import FileDigest, Manifest
from stockade_guest.images.official import fresh_official_image
from stockade_guest.images.packages import take_inventory
from stockade_services.tasks import to_completion


def sandbox_options(gateway: Gateway, request: BuildRequest) -> dict[str, object]:
    if request.egress is None:
        return {}
    try:
        return {"egress": TypeAdapter(gateway.create_options["egress"][0]).validate_python(request.egress)}
    except ValidationError as error:
        raise invalid({**fault, "loc": ("egress", *fault["loc"])} for fault in error.errors()) from None


@dataclass(frozen=True)
class Job:
    gateway: Gateway
    principal: Principal
    id: str
    source: str
    request: BuildRequest
    uploads: Uploads
    directory: Path
    log: BuildLog

    async def make(self) -> BuiltImage:
        settings = self.gateway.configured(Settings)
        if self.source == "official":
            return await self._official(settings)
        inputs = self._inputs()
        with Workspace(self.directory, settings.max_image_mb << 20) as workspace:
            stage, record = await self._stage(workspace, settings)
            self.log.say("Packing the root filesystem")
            rootfs = self.directory / "rootfs"
            await asyncio.to_thread(_finish, stage, rootfs, workspace.max_bytes)
        request = self.request
        manifest = Manifest(
            template=request.name,
            org_id=self.principal.org_id,
            rootfs=await asyncio.to_thread(FileDigest.of, rootfs),
            disk_mb=request.size_mb,
            env=stage.env,
            user=stage.user,
            workdir=stage.absolute("."),
            **request.model_dump(
                include={"cpu", "memory_mb", "start_command", "ready_command", "ready_timeout_seconds"}
            ),
        )
        inventory = await asyncio.to_thread(take_inventory, rootfs)
        rebuild = "never" if not inputs else "automatic" if request.auto_rebake else "on_request"
        record |= {"source": self.source, "build_id": self.id}
        return BuiltImage(manifest, rootfs, inventory, record, rebuild=rebuild, inputs=inputs)

    def _inputs(self) -> dict[str, Path]:
        """What a rebake needs. Secrets are never stored, so a build that had any cannot be repeated."""
        if self.uploads.archive or self.request.secret_values:
            return {}
        inputs = {"request": self.directory / "kept-request"}
        inputs["request"].write_text(self.request.model_dump_json())
        if self.uploads.context:
            inputs["context"] = self.directory / "kept-context"
            os.link(self.uploads.context, inputs["context"])
        return inputs

    async def _stage(self, workspace: Workspace, settings: Settings) -> tuple[Stage, dict[str, object]]:
        request = self.request
        if self.uploads.archive:
            self.log.say("Reading the archive")
            image = await asyncio.to_thread(read_archive, workspace, self.uploads.archive)
            return Stage.on(image), {"bases": [image.digest]}
        bases = Bases(self.gateway, self.principal, request, workspace, self.log)
        if request.dockerfile is None:
            image = await bases.get(request.image_ref or "")
            return Stage.on(image), {"bases": [image.digest]}
        context = None
        if self.uploads.context:
            context = await asyncio.to_thread(workspace.open_file, self.uploads.context, "The build context")
        org = await self.gateway.use(Orgs).get(self.principal.org_id)
        seconds = min(settings.build_timeout_seconds, org.max_ttl_seconds)
        options = sandbox_options(self.gateway, request)
        machine = BuildMachine(self.gateway, self.principal, self.id, options, seconds, self.log)
        cache = StepCache(self.gateway, org.id, request.name)
        files = await asyncio.to_thread(context_tree, context)
        assembly = Assembly(request, workspace, files, bases, machine, cache, self.log)
        try:
            stage = await assembly.follow(dockerfile.parse(request.dockerfile))
        finally:
            await to_completion(machine.close())
        return stage, {
            "bases": [image.digest for image in bases.found.values()],
            "dockerfile_sha256": hashlib.sha256(request.dockerfile.encode()).hexdigest(),
            "context_sha256": context.digest if context else None,
            "sandbox_id": machine.sandbox_id or None,
            "steps_run": assembly.steps_run,
            "steps_cached": assembly.steps_cached,
        }

    async def _official(self, settings: Settings) -> BuiltImage:
        """A template's first build fills the machine's cache. Later ones take what the mirror has now."""
        name, abandoned = self.request.name, threading.Event()
        is_first = name not in await self.gateway.use(Registry).templates(self.principal)

        def progress(line: str) -> None:
            if abandoned.is_set():
                raise BuildFailed("The build was stopped.")
            self.log.say(line)

        def make() -> BuiltImage:
            if is_first and not (self.request.hold or settings.debian_sources):
                image = official_image(name, progress)
                return built_official(image, image.inventory())
            image = fresh_official_image(name, self.directory, progress, settings.debian_sources)
            return built_official(image, take_inventory(image.rootfs))

        try:
            built = await asyncio.to_thread(make)
        finally:
            abandoned.set()
        built.record["build_id"] = self.id
        return built


def _finish(stage: Stage, rootfs: Path, max_bytes: int) -> None:
    tree = Tree(stage.layers)
    user, _, group = stage.user.partition(":")
    for what, name, table in (("user", user, "/etc/passwd"), ("group", group, "/etc/group")):
        known = [
            line.partition(":")[0] for line in (tree.read(table) or b"").decode(errors="replace").split("\n")
        ]
        if name not in ("", "root", *known) and not name.isdecimal():
            raise BuildFailed(f"The image has no {what} {name[:100]!r}.", stage.user_line)
    with suppress(UnicodeEncodeError):
        if b"\0" not in "".join([*stage.env, *stage.env.values(), stage.user, stage.workdir]).encode():
            tree.make_directory(stage.absolute("."))
            return pack(tree, rootfs, max_bytes)
    raise BuildFailed("The image's environment, user or working directory is not text.")

"""E2B's template builds, on the registry's own. A template's id is its name."""

import re
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request
from pydantic import Field

from stockade_gateway.e2b import template_steps
from stockade_gateway.e2b.face import Message, new_router
from stockade_gateway.e2b.options import template_name, template_reference
from stockade_gateway.e2b.snapshot_routes import find_snapshot
from stockade_gateway.e2b.template_files import TemplateFiles
from stockade_gateway.e2b.template_steps import Definition
from stockade_gateway.e2b.tokens import Purpose, Tokens
from stockade_gateway.http.limits import streams_body
from stockade_gateway.identity.dependencies import SandboxUser, source_ip
from stockade_gateway.sandboxes.snapshots import Snapshots
from stockade_gateway.templates.building.request import BuildRequest, Uploads
from stockade_gateway.templates.builds import Builds
from stockade_gateway.templates.model import DEFAULT_TAG
from stockade_gateway.templates.registry import Registry, is_official
from stockade_gateway.templates.removal import TemplateRemoval
from stockade_gateway.templates.tags import MAX_TAGS, Offer, Tags
from stockade_guest.images.manifest import Manifest
from stockade_services.errors import Conflict, InvalidArgument, NotFound
from stockade_services.ids import new_id

# Nothing is stored until a build starts, so its id carries the sizes and the tags that were asked for.
_BUILD_ID = re.compile(r"(bld[a-z0-9]{20})" + r"-(\d{1,9})" * 5 + r"~([\w.~-]+)", re.ASCII)
_STATUSES = {"done": "ready", "failed": "error"}
_LINES_AT_ONCE = 1000
_DEFAULTS = BuildRequest(name="defaults")

Short = Annotated[str, Path(max_length=200)]


class NewBuild(Message):
    name: str
    tags: list[str] = Field([], max_length=MAX_TAGS)
    cpu_count: int = _DEFAULTS.cpu
    memory_mb: int = Field(_DEFAULTS.memory_mb, alias="memoryMB")
    max_cpu_count: int | None = None
    max_memory_mb: int | None = Field(None, alias="maxMemoryMB")
    min_free_disk_mb: int = 0


def routes(
    builds: Builds,
    registry: Registry,
    removal: TemplateRemoval,
    tags: Tags,
    snapshots: Snapshots,
    files: TemplateFiles,
    tokens: Tokens,
) -> APIRouter:
    router = new_router()

    @router.post("/v3/templates", status_code=202)
    async def request_build(principal: SandboxUser, body: NewBuild) -> dict[str, object]:
        name, _, tag = body.name.partition(":")
        offer = Offer.parse(
            tags=sorted({tag, *body.tags} - {""} or {DEFAULT_TAG}),
            max_cpu=body.max_cpu_count,
            max_memory_mb=body.max_memory_mb,
        )
        asked = BuildRequest.parse(
            name=template_name(name),
            cpu=body.cpu_count,
            memory_mb=body.memory_mb,
            size_mb=max(body.min_free_disk_mb * 9 // 8, _DEFAULTS.size_mb),  # The filesystem takes its share.
        )
        if (offer.max_cpu or asked.cpu) < asked.cpu or (
            offer.max_memory_mb or asked.memory_mb
        ) < asked.memory_mb:
            raise InvalidArgument("maxCpuCount and maxMemoryMB must be at least cpuCount and memoryMB.")
        sizes = (asked.cpu, asked.memory_mb, asked.size_mb, offer.max_cpu or 0, offer.max_memory_mb or 0)
        return {
            "templateID": asked.name,
            "buildID": "~".join(["-".join([new_id("bld"), *map(str, sizes)]), *offer.tags]),
            "public": False,
            "names": [name],
            "aliases": [name],
            "tags": offer.tags,
        }

    @router.get("/templates/{template}/files/{files_hash}", status_code=201)
    async def upload_link(
        principal: SandboxUser, request: Request, template: Short, files_hash: Short
    ) -> dict[str, object]:
        upload_id, token = await files.expect(principal, template, files_hash)
        return {"present": False, "url": f"{request.base_url}templates/uploads/{upload_id}/{token}"}

    @router.put("/templates/uploads/{upload_id}/{token}", status_code=204)
    @streams_body
    async def upload(request: Request, upload_id: str, token: str) -> None:
        principal = await tokens.holder(upload_id, Purpose.UPLOAD, token, source_ip(request))
        if principal is None:
            raise NotFound("There is no such upload. Start the build again.")
        await files.store(principal, upload_id, request.stream())

    @router.post("/v2/templates/{template}/builds/{build_id}", status_code=202)
    async def start_build(principal: SandboxUser, template: str, build_id: str, body: Definition) -> None:
        own_id, cpu, memory_mb, size_mb, max_cpu, max_memory_mb, names = _parts(build_id)
        offer = Offer.parse(
            tags=names.split("~"), max_cpu=int(max_cpu) or None, max_memory_mb=int(max_memory_mb) or None
        )
        if await builds.exists(own_id):
            raise Conflict("This build has been started already.")
        user = ""
        if body.base_template:
            base = await registry.resolve(principal, body.base_template)
            user = Manifest.decode(base.manifest).user
            if ":" in body.base_template or base.template == template:  # FROM would take it for an image.
                body.from_template = f"{base.template}@{base.id}"
        dockerfile, login = template_steps.render(body, user), body.login()
        request = BuildRequest.parse(
            name=template,
            dockerfile=dockerfile.text,
            cpu=int(cpu),
            memory_mb=int(memory_mb),
            size_mb=int(size_mb),
            start_command=body.start_cmd,
            ready_command=body.ready_cmd,
            registry_username=login.username,
            registry_password=login.password,
            no_cache_from_line=dockerfile.no_cache_from_line,
        )
        hashes = {
            template_steps.context_directory(number): step.files_hash
            for number, step in enumerate(body.steps, 1)
            if step.type == "COPY"
        }
        with builds.staging() as directory:
            context = await files.gather(principal, template, hashes, directory) if hashes else None
            await builds.start(principal, request, Uploads(context=context), build_id=own_id, offer=offer)

    @router.get("/templates/{template}/builds/{build_id}/status")
    async def build_status(
        principal: SandboxUser,
        template: str,
        build_id: str,
        offset: Annotated[int, Query(alias="logsOffset", ge=0, lt=1 << 31)] = 0,
    ) -> dict[str, object]:
        build = await builds.get(principal, _parts(build_id)[0])
        lines = (await builds.lines(build, offset))[:_LINES_AT_ONCE]
        step = template_steps.step_of(build.error_line) if build.error_line else "finalize"
        return {
            "templateID": build.name,
            "buildID": build_id,
            "status": _STATUSES.get(build.status, "building"),
            "logs": [],
            "logEntries": [
                {"timestamp": row.at.isoformat(), "level": "info", "message": row.line} for row in lines
            ],
            **({"reason": {"message": build.error, "step": step}} if build.error else {}),
        }

    @router.get("/templates/aliases/{alias}")
    async def find_alias(principal: SandboxUser, alias: str) -> dict[str, object]:
        name = template_name(alias)
        if ":" in alias:
            await registry.resolve(principal, template_reference(alias))
        else:
            await registry.generations(principal, name)
        return {
            "templateID": name,
            "public": is_official(name) and not await registry.is_own(principal, name),
        }

    @router.delete("/templates/{reference}", status_code=204)
    async def delete(principal: SandboxUser, reference: str) -> None:
        if snapshot := await find_snapshot(snapshots, principal, reference):
            await snapshots.delete(principal, snapshot.id)
        elif ":" in reference:
            await tags.remove(principal, template_name(reference), [reference.partition(":")[2]])
        else:
            await removal.delete(principal, template_name(reference))

    return router


def _parts(build_id: str) -> tuple[str, ...]:
    if found := _BUILD_ID.fullmatch(build_id):
        return found.groups()
    raise NotFound("There is no such build.", code="build_not_found")

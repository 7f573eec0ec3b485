"""E2B's descriptions of templates, and their tags. What E2B calls a build is a generation."""

from collections.abc import Sequence
from typing import Annotated
from uuid import NAMESPACE_OID, uuid5

from fastapi import APIRouter, Query, Response
from pydantic import Field

from stockade_gateway.e2b.face import Message, new_router
from stockade_gateway.e2b.options import template_name, template_reference
from stockade_gateway.e2b.views import ENVD_VERSION
from stockade_gateway.identity.dependencies import SandboxUser
from stockade_gateway.templates.model import GenerationInfo, State
from stockade_gateway.templates.registry import Registry, serving
from stockade_gateway.templates.rollout import Rollout
from stockade_gateway.templates.tags import MAX_TAGS, Tags
from stockade_gateway.templates.views import Template

Generations = Sequence[GenerationInfo]
Limit = Annotated[int, Query(ge=1, le=1000)]
After = Annotated[str, Query(alias="nextToken")]


class NewTags(Message):
    target: str
    tags: list[str] = Field(max_length=MAX_TAGS)


class Untag(Message):
    name: str
    tags: list[str] = Field(max_length=MAX_TAGS)


def _build_id(row: GenerationInfo) -> str:
    return str(uuid5(NAMESPACE_OID, row.id))  # The SDKs insist on a UUID.


def _status(row: GenerationInfo) -> str:
    return {State.PENDING: "waiting", State.REVOKED: "error"}.get(State(row.state), "ready")


def _holders(generations: Generations) -> dict[str, GenerationInfo]:
    approved = [row for row in generations if row.state == State.APPROVED]
    tags = sorted({tag for row in approved for tag in row.tags})
    return {tag: row for tag in tags if (row := serving(approved, tag))}


def routes(registry: Registry, rollout: Rollout, tags: Tags) -> APIRouter:
    router = new_router()

    def build_of(row: GenerationInfo) -> dict[str, object]:
        view = Template.of([row], rollout)
        largest = {"maxCpuCount": row.max_cpu, "maxMemoryMB": row.max_memory_mb}
        return {
            "buildID": _build_id(row),
            "status": _status(row),
            "createdAt": row.created_at.isoformat(),
            "updatedAt": row.state_at.isoformat(),
            "cpuCount": view.cpu,
            "memoryMB": view.memory_mb,
            "diskSizeMB": view.disk_mb,
            "envdVersion": ENVD_VERSION,
            **{name: most for name, most in largest.items() if most},
        }

    def described(generations: Generations) -> dict[str, object]:
        first, default = generations[0], serving(generations)
        build = build_of(default or generations[-1])
        return build | {
            "templateID": first.template,
            "names": [first.template],
            "aliases": [first.template],
            "public": not first.org_id,
            "isDefault": not first.org_id,
            "buildStatus": build["status"],
            "buildCount": len(generations),
            "createdAt": first.created_at.isoformat(),
            "createdBy": None,
            "spawnCount": 0,  # Not counted here: the audit log has every start.
            "lastSpawnedAt": None,
            **({"defaultBuild": build} if default else {}),
        }

    @router.get("/templates")
    @router.get("/v2/templates")
    async def list_templates(
        principal: SandboxUser, response: Response, limit: Limit = 1000, after: After = ""
    ) -> list[dict[str, object]]:
        found = await registry.templates(principal)
        names = [name for name in found if name > after]
        if len(names) > limit:
            response.headers["X-Next-Token"] = names[limit - 1]
        return [described(found[name]) for name in names[:limit]]

    @router.get("/v2/templates/{template}")
    async def describe(principal: SandboxUser, template: str) -> dict[str, object]:
        return described(await registry.generations(principal, template_name(template)))

    @router.get("/templates/{template}/builds")
    async def list_builds(
        principal: SandboxUser,
        response: Response,
        template: str,
        statuses: str = "",
        tagged: Annotated[str, Query(alias="tags")] = "",
        limit: Limit = 100,
        after: After = "",
    ) -> list[dict[str, object]]:
        """Newest first."""
        generations = await registry.generations(principal, template_name(template))
        holders, rest = _holders(generations), []
        for row in reversed(generations):
            place = f"{row.created_at:%Y%m%d%H%M%S%f}{row.id}"
            held = [tag for tag in row.tags if holders.get(tag) is row]
            if (
                (not after or place < after)
                and (not statuses or _status(row) in statuses.split(","))
                and (not tagged or set(held).intersection(tagged.split(",")))
            ):
                rest.append((place, row, held))
        if len(rest) > limit:
            response.headers["X-Next-Token"] = rest[limit - 1][0]
        return [{**build_of(row), "tags": held} for _, row, held in rest[:limit]]

    @router.get("/templates/{template}/tags")
    async def list_tags(principal: SandboxUser, template: str) -> list[dict[str, object]]:
        holders = _holders(await registry.generations(principal, template_name(template)))
        return [{"tag": tag, **build_of(row)} for tag, row in holders.items()]

    @router.post("/templates/tags", status_code=201)
    async def assign_tags(principal: SandboxUser, body: NewTags) -> dict[str, object]:
        row = await tags.assign(principal, template_reference(body.target), body.tags)
        return {"buildID": _build_id(row), "tags": body.tags}

    @router.delete("/templates/tags", status_code=204)
    async def remove_tags(principal: SandboxUser, body: Untag) -> None:
        await tags.remove(principal, template_name(body.name), body.tags)

    return router

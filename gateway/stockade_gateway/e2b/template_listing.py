"""E2B's descriptions of templates, and their tags. Each tag is a template of its own in the registry."""

from collections.abc import Sequence
from typing import Annotated
from uuid import NAMESPACE_OID, uuid5

from fastapi import APIRouter, Query, Response
from pydantic import Field

from stockade_gateway.core.principal import Principal
from stockade_gateway.e2b.face import Message, new_router
from stockade_gateway.e2b.options import TAGGED, template_name
from stockade_gateway.e2b.views import ENVD_VERSION
from stockade_gateway.identity.dependencies import SandboxUser
from stockade_gateway.templates.model import GenerationInfo, State
from stockade_gateway.templates.registry import Registry, serving
from stockade_gateway.templates.removal import TemplateRemoval
from stockade_gateway.templates.rollout import Rollout
from stockade_gateway.templates.views import Template

Tags = dict[str, Sequence[GenerationInfo]]


class Untag(Message):
    name: str
    tags: list[str] = Field(max_length=100)


async def by_tag(registry: Registry, principal: Principal) -> dict[str, Tags]:
    found: dict[str, Tags] = {}
    for name, generations in (await registry.templates(principal)).items():
        stem, _, tag = name.partition(TAGGED)
        found.setdefault(stem, {})[tag or "default"] = generations
    return found


async def tags_of(registry: Registry, principal: Principal, reference: str) -> Tags:
    name = template_name(reference).partition(TAGGED)[0]
    found = (await by_tag(registry, principal)).get(name)
    return found or {"default": await registry.generations(principal, name)}  # Which says that there is none.


def routes(registry: Registry, rollout: Rollout, removal: TemplateRemoval) -> APIRouter:
    router = new_router()

    def build_of(generations: Sequence[GenerationInfo]) -> dict[str, object]:
        row, view = serving(generations) or generations[-1], Template.of(generations, rollout)
        return {
            "buildID": str(uuid5(NAMESPACE_OID, row.id)),  # The SDKs insist on a UUID.
            "status": {State.APPROVED: "ready", State.PENDING: "waiting"}.get(view.state, "error"),
            "createdAt": row.created_at.isoformat(),
            "updatedAt": row.state_at.isoformat(),
            "cpuCount": view.cpu,
            "memoryMB": view.memory_mb,
            "diskSizeMB": view.disk_mb,
            "envdVersion": ENVD_VERSION,
        }

    def described(name: str, tags: Tags) -> dict[str, object]:
        rows = [row for generations in tags.values() for row in generations]
        build = build_of(tags.get("default") or max(tags.values(), key=lambda each: each[-1].created_at))
        return build | {
            "templateID": name,
            "names": [name],
            "aliases": [name],
            "public": not rows[0].org_id,
            "isDefault": not rows[0].org_id,
            "buildStatus": build["status"],
            "buildCount": len(rows),
            "createdAt": min(row.created_at for row in rows).isoformat(),
            "createdBy": None,
            "spawnCount": 0,  # Not counted here: the audit log has every start.
            "lastSpawnedAt": None,
            **({"defaultBuild": build} if "default" in tags and build["status"] == "ready" else {}),
        }

    @router.get("/templates")
    @router.get("/v2/templates")
    async def list_templates(
        principal: SandboxUser,
        response: Response,
        limit: Annotated[int, Query(ge=1, le=1000)] = 1000,
        after: Annotated[str, Query(alias="nextToken")] = "",
    ) -> list[dict[str, object]]:
        found = await by_tag(registry, principal)
        names = sorted(name for name in found if name > after)
        if len(names) > limit:
            response.headers["X-Next-Token"] = names[limit - 1]
        return [described(name, found[name]) for name in names[:limit]]

    @router.get("/v2/templates/{template}")
    async def describe(principal: SandboxUser, template: str) -> dict[str, object]:
        name = template_name(template).partition(TAGGED)[0]
        return described(name, await tags_of(registry, principal, name))

    @router.get("/templates/{template}/tags")
    async def list_tags(principal: SandboxUser, template: str) -> list[dict[str, object]]:
        tags = await tags_of(registry, principal, template)
        return [{"tag": tag, **build_of(generations)} for tag, generations in tags.items()]

    @router.delete("/templates/tags", status_code=204)
    async def remove_tags(principal: SandboxUser, body: Untag) -> None:
        tags = await tags_of(registry, principal, body.name)
        for tag in tags.keys() & body.tags:
            await removal.delete(principal, tags[tag][0].template)

    return router

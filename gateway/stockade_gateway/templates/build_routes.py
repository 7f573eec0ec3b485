"""Builds over HTTP."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Depends, Request

from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.http.limits import streams_body
from stockade_gateway.http.paging import PageDep, by_age
from stockade_gateway.http.sse import EVENT_STREAM, KEEPALIVE_SECONDS, Stream, with_pauses
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.identity.dependencies import AnyKey, GatewayDep
from stockade_gateway.templates.build_form import form_schema, read_form
from stockade_gateway.templates.builds import Builds
from stockade_gateway.templates.rebakes import Rebakes
from stockade_gateway.templates.removal import TemplateRemoval
from stockade_gateway.templates.settings import Settings
from stockade_gateway.templates.tables import BuildRow
from stockade_gateway.templates.views import Build

router = APIRouter(prefix="/v1/templates", tags=["templates"])


async def _builder(gateway: GatewayDep, principal: AnyKey) -> Principal:
    return await gateway.use(Authenticator).authorize(
        principal, None if principal.is_operator else Scope.SANDBOXES
    )


Builder = Annotated[Principal, Depends(_builder)]


def log_stream(lines: AsyncGenerator[str, None]) -> Stream:
    """Plain text in server-sent events, as PandaStack's SDK reads a build's log."""

    async def frames() -> AsyncGenerator[str, None]:
        async with aclosing(with_pauses(lines, KEEPALIVE_SECONDS)) as paced:
            async for line in paced:
                yield ": keepalive\n\n" if line is None else f"data: {line}\n\n"
        yield "event: done\ndata: end\n\n"

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return Stream(frames(), media_type="text/event-stream", headers=headers)


@router.post("/build", status_code=202, openapi_extra=form_schema())
@streams_body
async def start_build(gateway: GatewayDep, principal: Builder, request: Request) -> Build:
    """Build a new generation from a Dockerfile, an image reference or an archive."""
    builds = gateway.use(Builds)
    with builds.staging() as directory:
        asked, uploads = await read_form(request, directory, gateway.configured(Settings).max_upload_mb << 20)
        return Build.model_validate(await builds.start(principal, asked, uploads))


@router.get("/builds")
async def list_builds(gateway: GatewayDep, principal: Builder, page: PageDep) -> list[Build]:
    rows = await gateway.use(Builds).find(BuildRow.org_id == principal.org_id)
    return [Build.model_validate(row) for row in page.respond(rows, by_age)]


@router.get("/builds/{build_id}")
async def get_build(gateway: GatewayDep, principal: Builder, build_id: str) -> Build:
    return Build.model_validate(await gateway.use(Builds).get(principal, build_id))


@router.get("/builds/{build_id}/logs", response_class=Stream, responses=EVENT_STREAM)
async def build_logs(gateway: GatewayDep, principal: Builder, build_id: str, follow: bool = False) -> Stream:
    """Each event's data is one line of text. The last is `end`, which no line of a log can be."""
    builds = gateway.use(Builds)
    build = await builds.get(principal, build_id)

    async def so_far() -> AsyncGenerator[str, None]:
        for row in await builds.lines(build):
            yield row.line

    return log_stream(builds.follow(principal, build_id) if follow else so_far())


@router.post("/{name}/rebake", status_code=202)
async def rebake(gateway: GatewayDep, principal: Builder, name: str) -> Build:
    """Build it again from the same inputs and today's packages."""
    return Build.model_validate(await gateway.use(Rebakes).start(principal, name))


@router.delete("/{name}", status_code=204)
async def delete_template(gateway: GatewayDep, principal: Builder, name: str) -> None:
    """Its running sandboxes and its snapshots go on working, and its images are shredded after the last."""
    await gateway.use(TemplateRemoval).delete(principal, name)

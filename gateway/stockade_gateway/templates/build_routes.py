"""Builds over HTTP."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi import APIRouter, Request
from fastapi.sse import format_sse_event

from stockade_gateway.http.limits import streams_body
from stockade_gateway.http.paging import PageDep, by_age
from stockade_gateway.http.sse import EVENT_STREAM, Stream, server_sent
from stockade_gateway.identity.dependencies import SandboxUserOrOperator as Builder
from stockade_gateway.templates.build_form import form_schema, read_form
from stockade_gateway.templates.builds import Builds
from stockade_gateway.templates.rebakes import Rebakes
from stockade_gateway.templates.removal import TemplateRemoval
from stockade_gateway.templates.settings import Settings
from stockade_gateway.templates.views import Build


def log_stream(lines: AsyncGenerator[str, None]) -> Stream:
    """Plain text in server-sent events, as PandaStack's SDK reads a build's log."""

    async def frames() -> AsyncGenerator[bytes, None]:
        async with aclosing(lines):
            async for line in lines:
                yield format_sse_event(data_str=line)
        yield format_sse_event(event="done", data_str="end")

    return server_sent(frames())


def routes(settings: Settings, builds: Builds, rebakes: Rebakes, removal: TemplateRemoval) -> APIRouter:
    router = APIRouter(prefix="/v1/templates", tags=["templates"])

    @router.post("/build", status_code=202, openapi_extra=form_schema())
    @streams_body
    async def start_build(principal: Builder, request: Request) -> Build:
        """Build a new generation from a Dockerfile, an image reference or an archive."""
        with builds.staging() as directory:
            asked, uploads = await read_form(request, directory, settings.max_upload_mb << 20)
            return Build.model_validate(await builds.start(principal, asked, uploads))

    @router.get("/builds")
    async def list_builds(principal: Builder, page: PageDep) -> list[Build]:
        rows = await builds.all(principal)
        return [Build.model_validate(row) for row in page.respond(rows, by_age)]

    @router.get("/builds/{build_id}")
    async def get_build(principal: Builder, build_id: str) -> Build:
        return Build.model_validate(await builds.get(principal, build_id))

    @router.get("/builds/{build_id}/logs", response_class=Stream, responses=EVENT_STREAM)
    async def build_logs(principal: Builder, build_id: str, follow: bool = False) -> Stream:
        """Each event's data is one line of text. The last is `end`, which no line of a log can be."""
        build = await builds.get(principal, build_id)

        async def so_far() -> AsyncGenerator[str, None]:
            for row in await builds.lines(build):
                yield row.line

        return log_stream(builds.follow(principal, build_id) if follow else so_far())

    @router.post("/{name}/rebake", status_code=202)
    async def rebake(principal: Builder, name: str) -> Build:
        """Build it again from the same inputs and today's packages."""
        return Build.model_validate(await rebakes.start(principal, name))

    @router.delete("/{name}", status_code=204)
    async def delete_template(principal: Builder, name: str) -> None:
        """Its sandboxes and snapshots go on working, and its images are shredded after the last."""
        await removal.delete(principal, name)

    return router

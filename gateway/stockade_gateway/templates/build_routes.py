"""Builds over HTTP."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi import APIRouter, Request

from stockade_gateway.http.limits import streams_body
from stockade_gateway.http.paging import PageDep, by_age
from stockade_gateway.http.sse import EVENT_STREAM, KEEPALIVE_SECONDS, Stream, with_pauses
from stockade_gateway.identity.dependencies import SandboxUserOrOperator as Builder
from stockade_gateway.templates.build_form import form_schema, read_form
from stockade_gateway.templates.builds import Builds
from stockade_gateway.templates.rebakes import Rebakes
from stockade_gateway.templates.removal import TemplateRemoval
from stockade_gateway.templates.settings import Settings
from stockade_gateway.templates.views import Build


def log_stream(lines: AsyncGenerator[str, None]) -> Stream:
    """Plain text in server-sent events, as PandaStack's SDK reads a build's log."""

    async def frames() -> AsyncGenerator[str, None]:
        async with aclosing(with_pauses(lines, KEEPALIVE_SECONDS)) as paced:
            async for line in paced:
                yield ": keepalive\n\n" if line is None else f"data: {line}\n\n"
        yield "event: done\ndata: end\n\n"

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return Stream(frames(), media_type="text/event-stream", headers=headers)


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

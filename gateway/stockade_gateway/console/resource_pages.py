"""Pages about what an org runs. Each asks for the scope that the same data needs in the API."""

from collections import Counter
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response

from stockade_gateway.apps.views import AppViews
from stockade_gateway.console.rendering import PAGE_ROWS, ROOT, PageRoute, Text, page, signed_in
from stockade_gateway.console.sessions import ConsoleSessions
from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.databases.lifecycle import Databases
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.requests import Filter
from stockade_gateway.templates.findings import Findings
from stockade_gateway.templates.registry import Registry
from stockade_gateway.templates.views import Finding, Generation
from stockade_guest.images.official import BUILDER


def routes(
    sessions: ConsoleSessions,
    authenticator: Authenticator,
    catalog: Catalog,
    apps: AppViews,
    databases: Databases,
    registry: Registry,
    findings: Findings,
) -> APIRouter:
    router = APIRouter(prefix=ROOT, route_class=PageRoute, include_in_schema=False)
    Viewer = Annotated[Principal, Depends(signed_in(sessions))]

    async def sandbox_user(viewer: Viewer) -> Principal:
        return await authenticator.authorize(viewer, Scope.SANDBOXES)

    SandboxViewer = Annotated[Principal, Depends(sandbox_user)]

    @router.get("/sandboxes")
    async def sandboxes_page(request: Request, viewer: SandboxViewer, after: Text = "") -> Response:
        rows = await catalog.find(viewer, Filter(after=after or None, limit=PAGE_ROWS + 1))
        return page(request, "sandboxes", sandboxes=rows[:PAGE_ROWS], more=len(rows) > PAGE_ROWS)

    @router.get("/apps")
    async def apps_page(request: Request, viewer: SandboxViewer) -> Response:
        return page(request, "apps", apps=await apps.find(viewer, str(request.base_url)))

    @router.get("/databases")
    async def databases_page(request: Request, viewer: SandboxViewer) -> Response:
        return page(request, "databases", databases=await databases.find(viewer))

    @router.get("/images")
    async def images_page(request: Request, viewer: Viewer) -> Response:
        templates = await registry.templates(viewer)
        stored = [
            row for name, rows in templates.items() if name != BUILDER for row in rows if not row.removed_at
        ]
        names = {row.id: row.template for row in stored}
        found = [Finding.of(row, names[row.generation]) for row in await findings.of(list(names))]
        return page(
            request,
            "images",
            generations=[Generation.of(row) for row in stored],
            findings=[finding.model_dump(mode="json") for finding in found[:PAGE_ROWS]],
            severities=Counter(finding.severity for finding in found),
        )

    return router

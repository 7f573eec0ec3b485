from collections.abc import Awaitable, Callable

from fastapi import APIRouter

from stockade_gateway.e2b import (
    code_routes,
    file_routes,
    filesystem_routes,
    process_routes,
    sandbox_routes,
    template_routes,
    volume_routes,
)
from stockade_gateway.e2b.face import new_router, unsupported
from stockade_gateway.e2b.options import Environment
from stockade_gateway.e2b.ports import PortNames
from stockade_gateway.e2b.template_files import TemplateFiles
from stockade_gateway.e2b.tokens import Tokens
from stockade_gateway.gateway import Gateway

_SWEEP_SECONDS = 60
_REFUSED = {
    ("/secrets", "/secrets/{rest:path}"): (
        "E2B's secrets",
        "Use `stockade secret`, and name it in an egress policy.",
    ),
    ("/templates/tags", "/templates/{template}/tags{rest:path}"): (
        "template tags",
        "Each build is a generation, which NAME@GENERATION pins.",
    ),
    ("/v2/templates", "/v2/templates/{template}"): (
        "E2B's descriptions of templates",
        "Use `stockade template`.",
    ),
    ("/sandboxes/{sandbox_id}/paused-retention",): (
        "paused retention",
        "A paused sandbox is kept until it is killed.",
    ),
}


def install(gateway: Gateway) -> None:
    gateway.add_router(_refusals())
    for module in (
        sandbox_routes,
        process_routes,
        filesystem_routes,
        file_routes,
        code_routes,
        volume_routes,
        template_routes,
    ):
        gateway.add_router(module.router)
    gateway.add_middleware(lambda app: PortNames(app, gateway))
    gateway.add_hook(Environment())
    gateway.add_loop("e2b tokens", _SWEEP_SECONDS, gateway.use(Tokens).sweep)
    gateway.add_loop("e2b uploads", _SWEEP_SECONDS, gateway.use(TemplateFiles).sweep)
    gateway.termination_steps.append(gateway.use(TemplateFiles).forget_org)


def _refusals() -> APIRouter:
    router = new_router()
    for paths, (what, instead) in _REFUSED.items():
        for path in paths:
            router.add_api_route(
                path, _refusal(what, instead), methods=["GET", "POST", "PUT", "PATCH", "DELETE"]
            )
    return router


def _refusal(what: str, instead: str) -> Callable[[], Awaitable[None]]:
    async def refuse() -> None:
        raise unsupported(what, instead)

    return refuse

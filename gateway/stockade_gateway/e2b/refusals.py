"""E2B's calls that Stockade does not serve, each with what to do instead."""

from collections.abc import Awaitable, Callable

from fastapi import APIRouter

from stockade_gateway.e2b.face import new_router, unsupported

_REFUSED = {
    ("/secrets", "/secrets/{rest:path}"): (
        "E2B's secrets",
        "Use `stockade secret`, and name it in an egress policy.",
    ),
    ("/templates/{template}/tags/{rest:path}",): (
        "a tag's history",
        "The audit log has it, as template.tagged.",
    ),
    ("/sandboxes/{sandbox_id}/paused-retention",): (
        "paused retention",
        "The operator sets how long a paused sandbox is kept: 30 days by default.",
    ),
}


def routes() -> APIRouter:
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

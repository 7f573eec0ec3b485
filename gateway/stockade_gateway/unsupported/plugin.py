"""Answers each with a plain "not supported" in place of a bare 404."""

from fastapi import APIRouter

from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.dependencies import AnyKey
from stockade_services.errors import NotSupported

_FEATURES = {
    "functions": "Functions",
    "schedules": "Schedules",
    "preview-repos": "Pull request previews",
    "repos": "Pull request previews",
}


def install(gateway: Gateway) -> None:
    router = APIRouter(prefix="/v1", include_in_schema=False)
    for segment, feature in _FEATURES.items():
        _refuse(router, segment, feature)
    gateway.add_router(router)


def _refuse(router: APIRouter, segment: str, feature: str) -> None:
    async def not_supported(_: AnyKey) -> None:
        raise NotSupported(f"{feature} are not supported by Stockade. Run the workload in a sandbox instead.")

    for path in (f"/{segment}", f"/{segment}/{{rest:path}}"):
        router.add_api_route(path, not_supported, methods=["GET", "POST", "PUT", "PATCH", "DELETE"])

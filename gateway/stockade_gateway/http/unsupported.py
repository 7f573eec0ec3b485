"""PandaStack calls that Stockade does not serve get "not supported" in place of a bare 404."""

from collections.abc import Callable

from fastapi import APIRouter, Depends

from stockade_services.errors import NotSupported

_FEATURES = {
    "functions": "Functions",
    "schedules": "Schedules",
    "preview-repos": "Pull request previews",
    "repos": "Pull request previews",
}


def routes(authenticate: Callable[..., object]) -> APIRouter:
    router = APIRouter(prefix="/v1", include_in_schema=False, dependencies=[Depends(authenticate)])
    for segment, feature in _FEATURES.items():
        _refuse(router, segment, feature)
    return router


def _refuse(router: APIRouter, segment: str, feature: str) -> None:
    async def not_supported() -> None:
        raise NotSupported(f"{feature} are not supported by Stockade. Run the workload in a sandbox instead.")

    for path in (f"/{segment}", f"/{segment}/{{rest:path}}"):
        router.add_api_route(path, not_supported, methods=["GET", "POST", "PUT", "PATCH", "DELETE"])

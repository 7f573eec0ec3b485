"""What keeps this daemon from doing its job, and gRPC's health service, which reports it."""

from collections.abc import Sequence
from typing import Any

from grpc_health.v1 import health, health_pb2

from stockade_services import disk, tasks

PROBLEM_KEY = "stockade-problem"
"""A health check's trailers hold each problem under this key."""
DISK_FULL = "the disk is full"
_MOST_PROBLEMS = 20


def problems() -> list[str]:
    """Empty when the daemon is healthy. They name no path and no tenant, so anyone may read them."""
    return [DISK_FULL] * disk.is_full() + [f"the task {name} is failing" for name in tasks.failing()]


class HealthServicer(health.aio.HealthServicer):
    def __init__(self, services: Sequence[str]) -> None:
        super().__init__()
        self._services = ["", *services]
        self._serving: bool | None = None

    async def refresh(self) -> list[str]:
        found = problems()
        if self._serving != (not found):
            self._serving = not found
            statuses = health_pb2.HealthCheckResponse
            for name in self._services:
                await self.set(name, statuses.NOT_SERVING if found else statuses.SERVING)
        return found

    async def Check(self, request: health_pb2.HealthCheckRequest, context: Any) -> Any:
        found = await self.refresh()
        context.set_trailing_metadata([(PROBLEM_KEY, problem) for problem in found[:_MOST_PROBLEMS]])
        return await super().Check(request, context)

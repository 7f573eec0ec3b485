"""/healthz, /readyz and /v1/jobs."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from stockade_gateway.core.jobs import FailingJob, Jobs
from stockade_gateway.hosts.registry import Hosts
from stockade_gateway.identity.dependencies import Operator
from stockade_services.errors import Unavailable
from stockade_services.health import problems

MOST_JOBS = 1000


class Health(BaseModel):
    status: Literal["ok"] = "ok"


def routes(hosts: Hosts, jobs: Jobs) -> APIRouter:
    router = APIRouter(tags=["hosts"])

    @router.get("/healthz")
    async def health() -> Health:
        """The gateway runs."""
        return Health()

    @router.get("/readyz")
    async def readiness() -> Health:
        """It has disk space, its background work runs, and a host has reported in."""
        if found := problems():
            raise Unavailable(
                f"The gateway is not well: {'; '.join(found)}.", code="unhealthy", retry_after=2
            )
        if not any(host.connected for host in hosts.all()):
            raise Unavailable("No host has reported in.", code="hostd_unavailable", retry_after=1)
        return Health()

    @router.get("/v1/jobs")
    async def list_failing_jobs(_: Operator) -> list[FailingJob]:
        """Background work whose last attempt failed, oldest first, up to 1,000. It is retried."""
        return await jobs.failing(MOST_JOBS)

    return router

"""Who may use each secret, database and app."""

import builtins

from stockade.aio.transport import AsyncTransport, segment
from stockade.errors import NotFound
from stockade.resources.grants import AccessGrant


class AsyncGrants:
    """A resource is `secret:NAME`, `database:ID` or `app:NAME`.

    A grantee is `key:`, `person:` or `workload:` and its name or id, or `everyone`. A change needs `admin`.
    """

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def add(self, resource: str, grantee: str) -> AccessGrant:
        body = {"resource": resource, "grantee": grantee}
        return AccessGrant.model_validate(await self._transport.json("POST", "/v1/grants", json=body))

    async def list(
        self, resource: str | None = None, grantee: str | None = None
    ) -> builtins.list[AccessGrant]:
        """With the scope `admin` or `audit`, the org's. Otherwise your own."""
        found = await self._transport.json(
            "GET", "/v1/grants", params={"resource": resource, "grantee": grantee}
        )
        return [AccessGrant.model_validate(one) for one in found]

    async def remove(self, resource: str, grantee: str) -> builtins.list[AccessGrant]:
        """Returns what was removed, which is several grants if several keys have had that name."""
        found = await self.list(resource, grantee)
        if not found:
            raise NotFound(f"{grantee} has no grant for {resource}.", code="grant_not_found")
        for grant in found:
            await self._transport.request("DELETE", f"/v1/grants/{segment(grant.id)}")
        return found

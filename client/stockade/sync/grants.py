# Generated from ../aio/grants.py by `make generate`. Do not edit.
"""Who may use each secret, database and app."""

import builtins

from stockade.errors import NotFound
from stockade.resources.grants import AccessGrant
from stockade.sync.transport import Transport, segment


class Grants:
    """A resource is `secret:NAME`, `database:ID` or `app:NAME`.

    A grantee is `key:`, `person:` or `workload:` and its name or id, or `everyone`. A change needs `admin`.
    """

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def add(self, resource: str, grantee: str) -> AccessGrant:
        body = {"resource": resource, "grantee": grantee}
        return AccessGrant.model_validate(self._transport.json("POST", "/v1/grants", json=body))

    def list(self, resource: str | None = None, grantee: str | None = None) -> builtins.list[AccessGrant]:
        """With the scope `admin` or `audit`, the org's. Otherwise your own."""
        found = self._transport.json("GET", "/v1/grants", params={"resource": resource, "grantee": grantee})
        return [AccessGrant.model_validate(one) for one in found]

    def remove(self, resource: str, grantee: str) -> builtins.list[AccessGrant]:
        """Returns what was removed, which is several grants if several keys have had that name."""
        found = self.list(resource, grantee)
        if not found:
            raise NotFound(f"{grantee} has no grant for {resource}.", code="grant_not_found")
        for grant in found:
            self._transport.request("DELETE", f"/v1/grants/{segment(grant.id)}")
        return found

"""Whether a principal may use a resource. No scope stands in for a grant."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from stockade_gateway.core.cutoff import lasts_while
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.grants.directory import Directory
from stockade_gateway.grants.rows import granted
from stockade_gateway.identity.authentication import Authenticator
from stockade_services.errors import PermissionDenied


def not_granted(principal: Principal, resource: str, because: str = "") -> PermissionDenied:
    return PermissionDenied(
        f"{because}You have no grant for {resource}. An admin can give one: "
        f"stockade grant add {resource} {principal.grantee}",
        code="not_granted",
    )


def standing_of(principal: Principal) -> Principal:
    """Equal for all requests of one key."""
    return replace(principal, source_ip="", request_id="")


@dataclass
class GrantChecks:
    _store: Store
    _authenticator: Authenticator
    _directory: Directory

    async def lacking(self, principal: Principal, resources: Collection[str]) -> list[str]:
        """The gateway itself lacks none."""
        if not resources or principal.is_system:
            return []
        query = granted(principal.org_id, principal.grantee, resources)
        return sorted({*resources} - await self._store.look_up(lambda session: {*session.scalars(query)}))

    async def require(self, principal: Principal, *resources: str) -> None:
        """It holds for as long as the request is open. Call it outside a change, as it records a refusal."""
        for resource in await self.lacking(principal, resources):
            await self.refuse(principal, resource, not_granted(principal, resource))
        if resources and not principal.is_system:
            lasts_while(self._lost, (standing_of(principal), resources))

    async def refuse(self, principal: Principal, resource: str, refusal: PermissionDenied) -> None:
        await self._authenticator.record_denial(principal, resource, refusal.code)
        raise refusal

    async def exists(self, org_id: str, resource: str) -> bool:
        async with self._store.read() as session:
            return await self._directory.exists(session, org_id, resource)

    async def _lost(
        self, uses: Collection[tuple[Principal, tuple[str, ...]]]
    ) -> dict[tuple[Principal, tuple[str, ...]], PermissionDenied]:
        """A request may be deleting the resource, and with it its own grant."""
        return {
            (principal, resources): not_granted(principal, resource)
            for principal, resources in uses
            for resource in await self.lacking(principal, resources)
            if await self.exists(principal.org_id, resource)
        }

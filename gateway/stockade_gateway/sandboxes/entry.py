"""Whoever is inside a sandbox can use all that it has. So going in takes a grant for each such thing."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from stockade_gateway.core.cutoff import lasts_while
from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.grants.checks import GrantChecks, not_granted, standing_of
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.hooks import Hooks
from stockade_gateway.sandboxes.model import SandboxInfo
from stockade_services.errors import PermissionDenied

PART_OF, HOLDS = "part_of", "holds"
"""In a sandbox's settings, which its forks and snapshots inherit with its memory: the database or app whose
machine it is, and the databases whose passwords it has been given."""


@dataclass
class Entry:
    _catalog: Catalog
    _grants: GrantChecks
    _hooks: Hooks

    async def admit(self, principal: Principal, sandbox_id: str) -> SandboxInfo:
        """Checks that it is the principal's org's too. It holds for as long as the request is open."""
        row = await self._catalog.get(principal, sandbox_id)
        if not (principal.is_system or principal.is_visitor or principal.break_glass):
            await self.require(principal, row.settings, self._lent(row))
            lasts_while(self._barred, (standing_of(principal), row.id))
        return row

    async def require(
        self, principal: Principal, settings: Mapping[str, Any], lent: Collection[str] = ()
    ) -> None:
        """For a sandbox's settings, or a snapshot's."""
        if lacking := await self._lacking(principal, settings, lent):
            await self._grants.refuse(principal, lacking, _refusal(principal, lacking))

    def _lent(self, row: SandboxInfo) -> list[str]:
        return [resource for hook in self._hooks for resource in hook.lends(row)]

    async def _lacking(
        self, principal: Principal, settings: Mapping[str, Any], lent: Collection[str]
    ) -> str | None:
        whole: str | None = settings.get(PART_OF)
        needed = {*settings.get(HOLDS, ()), *lent, *([whole] if whole else ())}
        for resource in await self._grants.lacking(principal, needed):
            # A deleted resource has no grants. Copies of its own machines still have its content.
            if resource == whole and Scope.ADMIN not in principal.scopes:
                return resource
            if await self._grants.exists(principal.org_id, resource):
                return resource
        return None

    async def _barred(
        self, inside: Collection[tuple[Principal, str]]
    ) -> dict[tuple[Principal, str], PermissionDenied]:
        rows = await self._catalog.rows([sandbox_id for _, sandbox_id in inside])
        return {
            (principal, sandbox_id): _refusal(principal, lacking)
            for principal, sandbox_id in inside
            if (row := rows.get(sandbox_id))
            and not row.ended
            and (lacking := await self._lacking(principal, row.settings, self._lent(row)))
        }


def _refusal(principal: Principal, resource: str) -> PermissionDenied:
    return not_granted(principal, resource, f"This would give you the use of {resource}. ")

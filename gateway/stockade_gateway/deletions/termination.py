"""Terminating an org: its key goes at once, and all its content after. Its audit log stays."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.replay import Handler, Logged, Replayer
from stockade_gateway.core.store import PLATFORM, Store
from stockade_gateway.deletions.artifacts import CACHES, HOSTS, OBJECTS, ORG_KEY, Artifact
from stockade_gateway.deletions.events import OrgTerminated
from stockade_gateway.deletions.receipts import Receipt, Receipts
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.identity.model import OrgInfo
from stockade_gateway.identity.orgs import Orgs
from stockade_services.errors import Unavailable

RESOURCES = "resources"

TerminationStep = Callable[[Principal], Awaitable[object]]
"""Removes one package's share of the principal's org. It is retried until it returns."""


@dataclass
class OrgTermination(Replayer):
    _store: Store
    _orgs: Orgs
    _deletions: Deletions
    _receipts: Receipts
    _steps: Sequence[TerminationStep]

    async def terminate(self, operator: Principal, id_or_slug: str) -> Receipt:
        """A repeat returns the first call's receipt."""
        org = await self._orgs.get(id_or_slug, terminated=True)
        await self._begin(operator, org)
        return next(one for one in await self._receipts.find(operator, org.id) if one.resource.type == "org")

    async def remove_resources(self, principal: Principal, artifact: Artifact) -> str:
        for step in self._steps:
            await step(principal)
        begun, complete = await self._receipts.count(artifact.id)
        if begun > complete:
            raise Unavailable(f"{begun - complete} deletions of the org's resources are still pending.")
        return f"Each of the org's resources was deleted, and all its {complete} receipts are complete."

    def handlers(self) -> Mapping[str, Handler]:
        return {"org.terminated": self._replay}

    async def _replay(self, system: Principal, _: Logged) -> bool:
        return bool(system.org_id) and await self._begin(
            PLATFORM, await self._orgs.get(system.org_id, terminated=True)
        )

    async def _begin(self, operator: Principal, org: OrgInfo) -> bool:
        inside = operator.in_org(org.id, org.slug)
        async with self._store.change(operator, lock=f"sandboxes {org.id}") as change:
            if not await self._orgs.shut_out(change, org.id):
                return False
            # Each resource's own receipt waits for the hosts that had it, so this last sweep waits for none.
            artifacts = [
                Artifact(type=kind, of="org", id=org.id, stage=stage, arguments={HOSTS: ""})
                for kind, stage in ((ORG_KEY, 0), (RESOURCES, 0), (CACHES, 1), (OBJECTS, 2))
            ]
            deletion_id = await self._deletions.begin(
                change, inside, resource=("org", org.id), artifacts=artifacts
            )
            for by in (operator, inside):
                change.record(OrgTerminated(org.id, slug=org.slug, deletion_id=deletion_id), by=by)
        return True

"""Terminating an org: its key goes at once, and all its content after. Its audit log stays."""

from sqlalchemy import func, select, update

from stockade_gateway.deletions.artifacts import CACHES, OBJECTS, ORG_KEY, Artifact
from stockade_gateway.deletions.jobs import Deletions
from stockade_gateway.deletions.receipts import Receipt, Receipts
from stockade_gateway.deletions.tables import DeletionRow
from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.identity.principal import Principal
from stockade_gateway.identity.tables import KeyRow, OrgRow
from stockade_gateway.sandboxes.termination import Termination
from stockade_gateway.tables import now
from stockade_services.errors import Unavailable

RESOURCES = "resources"


class OrgTermination:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def terminate(self, operator: Principal, id_or_slug: str) -> Receipt:
        """A repeat returns the first call's receipt."""
        org = await self._gateway.use(Orgs).get(id_or_slug, terminated=True)
        inside = operator.in_org(org.id, org.slug)
        earlier = select(DeletionRow.id).filter_by(org_id=org.id, resource_type="org", resource_id=org.id)
        async with self._gateway.write(lock=f"sandboxes {org.id}") as session:
            deletion_id = await session.scalar(earlier)
            if first := deletion_id is None:
                await session.execute(update(OrgRow).filter_by(id=org.id).values(terminated_at=now()))
                await session.execute(
                    update(KeyRow).filter_by(org_id=org.id, revoked_at=None).values(revoked_at=now())
                )
            deletion_id = deletion_id or await self._gateway.use(Deletions).begin(
                session,
                inside,
                resource=("org", org.id),
                artifacts=[
                    Artifact(type=kind, of="org", id=org.id, stage=stage)
                    for kind, stage in ((ORG_KEY, 0), (RESOURCES, 0), (CACHES, 1), (OBJECTS, 2))
                ],
            )
        for log in (operator, inside) if first else ():
            details = {"slug": org.slug, "deletion_id": deletion_id}
            await self._gateway.post(log, "org.terminated", resource=("org", org.id), details=details)
        return await self._gateway.use(Receipts).get(operator, deletion_id)

    async def remove_resources(self, principal: Principal, artifact: Artifact) -> str:
        org = await self._gateway.use(Orgs).get(artifact.id, terminated=True)
        await self._gateway.use(Termination).terminate(principal, org)
        for step in self._gateway.use(Deletions).termination_steps:
            await step(principal)
        others = select(func.count(), func.count(DeletionRow.completed_at)).where(
            DeletionRow.org_id == org.id, DeletionRow.resource_type != "org"
        )
        async with self._gateway.read() as session:
            begun, complete = (await session.execute(others)).one()
        if begun > complete:
            raise Unavailable(f"{begun - complete} deletions of the org's resources are still pending.")
        return f"Each of the org's resources was deleted, and all its {complete} receipts are complete."

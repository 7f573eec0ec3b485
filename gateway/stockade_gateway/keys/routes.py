"""/v1/encryption."""

from fastapi import APIRouter

from stockade_gateway.identity.dependencies import Operator, OrgAdmin
from stockade_gateway.keys.rotation import Encryption, KmsKey, RootRotation, Rotation


def routes(rotation: Rotation) -> APIRouter:
    router = APIRouter(prefix="/v1/encryption", tags=["encryption"])

    @router.get("")
    async def get_encryption(admin: OrgAdmin) -> Encryption:
        """Under which keys the org's content rests."""
        return await rotation.describe(admin.org_id)

    @router.put("/kms-key")
    async def use_kms_key(admin: OrgAdmin, key: KmsKey) -> Encryption:
        """Put the org's content under a KMS key of its own."""
        return await rotation.change_root(admin, key)

    @router.delete("/kms-key")
    async def use_platform_key(admin: OrgAdmin) -> Encryption:
        """Put the org's content back under the platform's root key."""
        return await rotation.change_root(admin, None)

    @router.post("/rotate")
    async def rotate_org_key(admin: OrgAdmin) -> Encryption:
        """Replace the org's key, and re-wrap its data keys."""
        return await rotation.rotate_org_key(admin)

    @router.post("/rotate-root")
    async def rotate_root_key(operator: Operator) -> RootRotation:
        """Re-wrap every org's key under a new root key."""
        return await rotation.rotate_root(operator)

    return router

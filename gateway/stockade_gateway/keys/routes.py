"""/v1/encryption."""

from fastapi import APIRouter

from stockade_gateway.http.dependencies import GatewayDep, Operator, OrgAdmin
from stockade_gateway.keys.rotation import Encryption, KmsKey, RootRotation, Rotation

router = APIRouter(prefix="/v1/encryption", tags=["encryption"])


@router.get("")
async def get_encryption(gateway: GatewayDep, admin: OrgAdmin) -> Encryption:
    """Under which keys the org's content rests."""
    return await gateway.use(Rotation).describe(admin.org_id)


@router.put("/kms-key")
async def use_kms_key(gateway: GatewayDep, admin: OrgAdmin, key: KmsKey) -> Encryption:
    """Put the org's content under a KMS key of its own."""
    return await gateway.use(Rotation).change_root(admin, key)


@router.delete("/kms-key")
async def use_platform_key(gateway: GatewayDep, admin: OrgAdmin) -> Encryption:
    """Put the org's content back under the platform's root key."""
    return await gateway.use(Rotation).change_root(admin, None)


@router.post("/rotate")
async def rotate_org_key(gateway: GatewayDep, admin: OrgAdmin) -> Encryption:
    """Replace the org's key, and re-wrap its data keys."""
    return await gateway.use(Rotation).rotate_org_key(admin)


@router.post("/rotate-root")
async def rotate_root_key(gateway: GatewayDep, operator: Operator) -> RootRotation:
    """Re-wrap every org's key under a new root key."""
    return await gateway.use(Rotation).rotate_root(operator)

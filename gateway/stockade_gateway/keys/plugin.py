import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sqlalchemy import select

from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.principal import Principal
from stockade_gateway.keys import routes
from stockade_gateway.keys.roots import Roots, Settings
from stockade_gateway.keys.rotation import CIPHER
from stockade_gateway.keys.servicer import EncryptionServicer
from stockade_gateway.keys.tables import OrgKeyRow
from stockade_protos.gateway.v1.encryption_pb2_grpc import add_EncryptionServiceServicer_to_server
from stockade_services.config import ConfigError
from stockade_services.errors import StockadeError

__all__ = ["Settings", "install"]


def install(gateway: Gateway) -> None:
    @asynccontextmanager
    async def announce() -> AsyncIterator[None]:
        try:
            root = await asyncio.to_thread(gateway.use(Roots).platform)
            key_id = root.key_id
        except (StockadeError, OSError) as error:
            raise ConfigError(f"The root key cannot be used. {error}") from None
        kinds = select(OrgKeyRow.root_kind).where(OrgKeyRow.wrapped.is_not(None)).distinct()
        async with gateway.read() as session:
            in_use = sorted({root.kind, *await session.scalars(kinds)})
        await gateway.post(
            Principal.system(),
            "keys.configured",
            resource=("root_key", key_id),
            details={"root_kind": root.kind, "root_id": key_id, "kinds_in_use": in_use, "cipher": CIPHER},
        )
        yield

    gateway.add_router(routes.router)
    gateway.add_servicer(
        "stockade.gateway.v1.EncryptionService",
        lambda server: add_EncryptionServiceServicer_to_server(EncryptionServicer(gateway), server),
    )
    gateway.add_lifespan(announce)

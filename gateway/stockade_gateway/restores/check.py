"""Whether a restored copy of the gateway's database could be served from."""

from contextlib import closing
from pathlib import Path

from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.core.store import Store
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.keys.check import open_all
from stockade_gateway.migrations import migrate
from stockade_services import database
from stockade_services.errors import Corrupt
from stockade_services.keys import FileRootKey


async def check(url: str, settings: GatewaySettings, root_file: Path) -> dict[str, int]:
    """Migrate the copy and open every key that the root file wraps."""
    async with database.open_engine(url) as engine:
        await migrate(engine)
        with closing(Store(engine)) as store:
            if not (orgs := await Orgs(store, settings).all(terminated=True)):
                raise Corrupt("The gateway's database has no org.")
            async with store.read() as session:
                return {"orgs": len(orgs), **await open_all(session, FileRootKey(root_file))}

from stockade_gateway.apps.removal import AppRemoval
from stockade_gateway.databases import routes
from stockade_gateway.databases.grants import Grants
from stockade_gateway.databases.hook import GrantHook
from stockade_gateway.databases.listener import Listener
from stockade_gateway.databases.relays import Relays
from stockade_gateway.databases.remains import Remains
from stockade_gateway.databases.removal import MACHINES, DatabaseRemoval
from stockade_gateway.databases.replay import DatabaseReplay
from stockade_gateway.databases.sessions import Sessions
from stockade_gateway.databases.settings import Settings
from stockade_gateway.databases.supervisor import Supervisor
from stockade_gateway.gateway import Gateway
from stockade_gateway.restores.replay import Replay
from stockade_gateway.rpc.databases import DatabaseServicer
from stockade_protos.gateway.v1.database_pb2_grpc import add_DatabaseServiceServicer_to_server

__all__ = ["Settings", "install"]


def install(gateway: Gateway) -> None:
    idle_seconds = gateway.configured(Settings).idle_seconds
    gateway.add_router(routes.router)
    gateway.add_servicer(
        "stockade.gateway.v1.DatabaseService",
        lambda server: add_DatabaseServiceServicer_to_server(DatabaseServicer(gateway), server),
    )
    gateway.add_hook(GrantHook(gateway))
    gateway.use(AppRemoval).on_delete(gateway.use(Grants).forget)
    gateway.add_lifespan(gateway.use(Listener).listening)
    gateway.add_loop("databases", 1, gateway.use(Supervisor).step)
    gateway.add_loop("database grants", 1, gateway.use(Relays).step)
    gateway.add_loop("databases in use", min(30, idle_seconds / 4), gateway.use(Sessions).note_use)
    gateway.removers[MACHINES] = gateway.use(Remains).remove
    gateway.termination_steps.append(gateway.use(DatabaseRemoval).delete_all)
    replay, again = gateway.use(Replay), gateway.use(DatabaseReplay)
    replay.on("database.deleted", again.deleted)
    replay.on("database.credentials_reset", again.credentials_reset)
    replay.on("database.grant_revoked", again.grant_revoked)
    replay.last_steps.append(again.doubt_archives)

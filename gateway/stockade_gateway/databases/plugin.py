from functools import partial

from stockade_gateway.apps.removal import AppDeletionSteps
from stockade_gateway.databases import routes
from stockade_gateway.databases.catalog import SuperviseDatabase
from stockade_gateway.databases.grants import Grants
from stockade_gateway.databases.listener import Listener
from stockade_gateway.databases.relays import Relays
from stockade_gateway.databases.removal import MACHINES, DatabaseRemoval
from stockade_gateway.databases.replay import DatabaseReplay
from stockade_gateway.databases.sessions import Sessions
from stockade_gateway.databases.settings import Settings
from stockade_gateway.databases.supervisor import DatabaseSupervisor
from stockade_gateway.gateway import Gateway
from stockade_gateway.rpc.databases import DatabaseServicer
from stockade_protos.gateway.v1.database_pb2_grpc import add_DatabaseServiceServicer_to_server


def install(gateway: Gateway) -> None:
    servicer, idle_seconds = gateway.use(DatabaseServicer), gateway.use(Settings).idle_seconds
    gateway.add_router(gateway.use(routes.routes))
    gateway.add_servicer("databases", partial(add_DatabaseServiceServicer_to_server, servicer))
    gateway.add_hook(gateway.use(Grants))
    gateway.use(AppDeletionSteps).append(gateway.use(Grants).forget)
    gateway.add_lifespan(gateway.use(Listener).listening)
    gateway.jobs.work(SuperviseDatabase, gateway.use(DatabaseSupervisor).supervise, longest_wait=10)
    gateway.add_loop("database grants", 1, gateway.use(Relays).step)
    gateway.add_loop("databases in use", min(30, idle_seconds / 4), gateway.use(Sessions).note_use)
    gateway.removers[MACHINES] = gateway.use(DatabaseRemoval).remove_machines
    gateway.termination_steps.append(gateway.use(DatabaseRemoval).delete_all)
    gateway.replayers.append(gateway.use(DatabaseReplay))

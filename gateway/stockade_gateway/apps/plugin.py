from functools import partial

from stockade_gateway.apps import routes
from stockade_gateway.apps.deployment import Deployment
from stockade_gateway.apps.jobs import DeleteApp, RunDeploys, SuperviseApp, TidyApp
from stockade_gateway.apps.proxy import AppProxy, Traffic
from stockade_gateway.apps.removal import APP_MACHINES, AppDeletionSteps, AppRemoval
from stockade_gateway.apps.replay import AppReplay
from stockade_gateway.apps.supervisor import AppSupervisor
from stockade_gateway.gateway import Gateway
from stockade_gateway.ingress import ports


def install(gateway: Gateway) -> None:
    removal = gateway.use(AppRemoval, _steps=gateway._made.setdefault(AppDeletionSteps, AppDeletionSteps()))
    gateway.add_router(gateway.use(routes.routes))
    gateway.add_middleware(partial(AppProxy, gateway.use(Traffic), gateway.use(ports.Settings)))
    gateway.add_hook(gateway.use(AppSupervisor))
    gateway.jobs.work(RunDeploys, gateway.use(Deployment).run_next, longest_wait=300)
    gateway.jobs.work(SuperviseApp, gateway.use(AppSupervisor).supervise, longest_wait=300)
    gateway.jobs.work(TidyApp, removal.tidy)
    gateway.jobs.work(DeleteApp, removal.finish_begun)
    gateway.removers[APP_MACHINES] = removal.remove_machines
    gateway.termination_steps.append(removal.forget_org)
    gateway.replayers.append(gateway.use(AppReplay))

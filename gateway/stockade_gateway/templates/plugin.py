from functools import partial

from stockade_gateway.gateway import Gateway
from stockade_gateway.rpc.templates import TemplateServicer
from stockade_gateway.templates import build_routes, finding_routes, routes
from stockade_gateway.templates.builds import Builds
from stockade_gateway.templates.hook import ImageHook
from stockade_gateway.templates.intake import Intake
from stockade_gateway.templates.jobs import Rebake, RemoveImage, RollOut, RunBuild, ScanGenerations, WarmHost
from stockade_gateway.templates.rebakes import Rebakes
from stockade_gateway.templates.removal import TemplateRemoval
from stockade_gateway.templates.replay import TemplateReplay
from stockade_gateway.templates.rollout import Rollout
from stockade_gateway.templates.scans import Scans
from stockade_gateway.templates.settings import Settings
from stockade_protos.gateway.v1.template_pb2_grpc import add_TemplateServiceServicer_to_server


def install(gateway: Gateway) -> None:
    gateway.add_hook(gateway.use(ImageHook))
    for module in (build_routes, routes, finding_routes):  # /templates/builds comes before /templates/{name}.
        gateway.add_router(gateway.use(module.routes))
    gateway.add_servicer(
        "templates", partial(add_TemplateServiceServicer_to_server, gateway.use(TemplateServicer))
    )
    gateway.termination_steps.append(gateway.use(TemplateRemoval).forget_org)
    gateway.replayers.append(gateway.use(TemplateReplay))
    gateway.pruners.append(gateway.use(TemplateRemoval).prune)
    gateway.jobs.work(RunBuild, gateway.use(Builds).run)
    gateway.jobs.work(ScanGenerations, gateway.use(Scans).run, longest_wait=300)
    gateway.jobs.work(RollOut, gateway.use(Rollout).run)
    gateway.jobs.work(WarmHost, gateway.use(Rollout).warm)
    gateway.jobs.work(Rebake, gateway.use(Rebakes).run, longest_wait=300)
    gateway.jobs.work(RemoveImage, gateway.use(TemplateRemoval).run)
    seconds = gateway.use(Settings).upkeep_seconds
    gateway.add_loop("official templates", seconds, gateway.use(Intake).offer_officials)
    gateway.add_loop("build files", 3600, gateway.use(Builds).remove_leftovers)
    gateway.add_loop("scans", seconds, gateway.use(Scans).queue_due, alone=True)
    gateway.add_loop("rebakes", seconds, gateway.use(Rebakes).queue_due, alone=True)
    gateway.add_loop("image removal", seconds, gateway.use(TemplateRemoval).collect, alone=True)

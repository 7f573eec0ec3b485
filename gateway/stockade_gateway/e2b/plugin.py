from stockade_gateway.e2b import (
    code_routes,
    file_routes,
    filesystem_routes,
    process_routes,
    refusals,
    sandbox_routes,
    snapshot_routes,
    template_routes,
    volume_routes,
)
from stockade_gateway.e2b.hook import E2bHook
from stockade_gateway.e2b.ports import PortNames
from stockade_gateway.e2b.replay import E2bReplay
from stockade_gateway.e2b.template_files import ExpireUpload, TemplateFiles
from stockade_gateway.gateway import Gateway


def install(gateway: Gateway) -> None:
    gateway.add_router(refusals.routes())
    gateway.add_router(gateway.use(sandbox_routes.routes))
    gateway.add_router(gateway.use(snapshot_routes.routes))
    gateway.add_router(gateway.use(process_routes.routes))
    gateway.add_router(gateway.use(filesystem_routes.routes))
    gateway.add_router(gateway.use(file_routes.routes))
    gateway.add_router(gateway.use(code_routes.routes))
    gateway.add_router(gateway.use(volume_routes.routes))
    gateway.add_router(gateway.use(template_routes.routes))
    gateway.add_middleware(gateway.use(PortNames).wrap)
    gateway.add_hook(gateway.use(E2bHook))
    gateway.pruners.append(gateway.use(E2bHook).prune)
    gateway.jobs.work(ExpireUpload, gateway.use(TemplateFiles).expire)
    gateway.termination_steps.append(gateway.use(TemplateFiles).shred)
    gateway.replayers.append(gateway.use(E2bReplay))

"""Puts the registry in the way of every machine that starts."""

from stockade_gateway.gateway import Gateway
from stockade_gateway.sandboxes.hooks import Launch, SandboxHook
from stockade_gateway.sandboxes.tables import SandboxRow
from stockade_gateway.templates.registry import Registry, is_official, manifest_of
from stockade_gateway.templates.storage import ImageStorage, generation_ref


class ImageHook(SandboxHook):
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def prepare(self, launch: Launch) -> None:
        registry = self._gateway.use(Registry)
        if launch.origin == "template":
            row = await registry.resolve(launch.principal, launch.template)
        else:
            row = await registry.resolve_for_restore(launch.principal, launch.generation)
        launch.template, launch.generation = row.template, row.id
        manifest = manifest_of(row)
        launch.cpu, launch.memory_mb, launch.disk_mb = manifest.cpu, manifest.memory_mb, manifest.disk_mb
        launch.image = await registry.image(row)

    async def image_key(self, sandbox: SandboxRow) -> bytes:
        owner = "" if is_official(sandbox.template) else sandbox.org_id
        return await self._gateway.use(ImageStorage).key(generation_ref(owner, sandbox.generation))

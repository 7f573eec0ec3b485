"""Puts the registry in the way of every machine that starts."""

from dataclasses import dataclass

from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.sandboxes.hooks import Launch, SandboxHook
from stockade_gateway.sandboxes.model import SandboxInfo
from stockade_gateway.templates.first_use import FirstUse
from stockade_gateway.templates.registry import UNRESERVED, Registry, is_official, manifest_of
from stockade_gateway.templates.storage import ImageStorage, generation_ref
from stockade_gateway.templates.tables import GenerationRow
from stockade_services.errors import InvalidArgument


@dataclass
class ImageHook(SandboxHook):
    _hosts: Hosts
    _registry: Registry
    _storage: ImageStorage
    _first_use: FirstUse

    async def prepare(self, launch: Launch) -> None:
        if launch.origin == "template":
            row = await self._first_use.resolve(launch.principal, launch.template)
            for name, most in (("cpu", row.max_cpu), ("memory_mb", row.max_memory_mb)):
                if most and (launch.options.get(name) or 0) > most:
                    raise InvalidArgument(f"{row.template!r} was built for a {name} of at most {most}.")
        else:
            row = await self._registry.resolve_for_restore(launch.principal, launch.generation)
        launch.template, launch.generation = row.template, row.id
        manifest = manifest_of(row)
        launch.cpu, launch.memory_mb, launch.disk_mb = manifest.cpu, manifest.memory_mb, manifest.disk_mb
        launch.image = await self._registry.image(row, await self._hosts.open_to(row.org_id))

    async def started(self, launch: Launch, host: Host) -> None:
        if launch.generation not in host.info.baked_generations:  # It may have connected since `prepare`.
            await self._registry.image(
                await self._registry.generation(launch.principal, launch.generation), [host]
            )

    async def image_key(self, sandbox: SandboxInfo) -> bytes:
        owner = "" if is_official(sandbox.template) else sandbox.org_id
        if sandbox.template in UNRESERVED:
            owner = (await self._registry.find(GenerationRow.id == sandbox.generation))[0].org_id
        return await self._storage.key(generation_ref(owner, sandbox.generation))

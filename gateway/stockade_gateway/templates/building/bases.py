"""Finds what a FROM names: nothing, a template of the registry, or an image to pull."""

import asyncio
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from stockade_gateway.core.principal import Principal
from stockade_gateway.templates.building.failure import BuildFailed
from stockade_gateway.templates.building.log import BuildLog
from stockade_gateway.templates.building.pulling import pull, registry_of
from stockade_gateway.templates.building.reader import OpenImage, Reader
from stockade_gateway.templates.building.request import BuildRequest
from stockade_gateway.templates.registry import Registry, is_official, manifest_of
from stockade_gateway.templates.settings import Settings
from stockade_gateway.templates.storage import ImageStorage, generation_ref
from stockade_guest.images.signing import UntrustedImage, verify_rootfs
from stockade_services.destinations import DestinationSettings
from stockade_services.home import Home


@dataclass
class Bases:
    _settings: Settings
    _home: Home
    _registry: Registry
    _storage: ImageStorage
    _principal: Principal
    _request: BuildRequest
    _reader: Reader
    _log: BuildLog
    _login_registry: str = ""
    found: dict[str, OpenImage] = field(default_factory=dict)
    packed: dict[str, Path] = field(default_factory=dict)
    """Root filesystems that need no packing, by the digest of their base."""

    async def get(self, name: str) -> OpenImage:
        if name == "scratch":
            return OpenImage()
        if name not in self.found:
            template = name.partition("@")[0]
            own = await self._registry.templates(self._principal)
            # A template's own name means the image of that name, or each build would stack on the last.
            is_template = (is_official(template) or template in own) and name != self._request.name
            self.found[name] = await (self._template(name) if is_template else self._pull(name))
        return self.found[name]

    async def _template(self, name: str) -> OpenImage:
        row = await self._registry.resolve(self._principal, name)
        self._log.say(f"Reading generation {row.id} of the template {row.template}")
        rootfs = self.packed[row.id] = self._reader.new_path()
        await self._storage.get(generation_ref(row.org_id, row.id), "rootfs", rootfs)
        manifest = manifest_of(row)
        try:
            await asyncio.to_thread(verify_rootfs, manifest, rootfs)
        except UntrustedImage as error:
            raise BuildFailed(str(error)) from None
        layer = await self._reader.read_rootfs(rootfs)
        return OpenImage([layer], manifest.generation, manifest.env, manifest.user, manifest.workdir)

    async def _pull(self, reference: str) -> OpenImage:
        self._log.say(f"Pulling {reference}")
        request, registry = self._request, registry_of(reference)
        self._login_registry = self._login_registry or request.registry or registry
        if request.registry_username and not self._login_registry:
            raise BuildFailed(
                f"To pull with credentials, put the registry's host before {reference[:200]!r}."
            )
        is_login_for_it = request.registry_username and registry == self._login_registry
        directory = await pull(
            reference,
            self._reader,
            DestinationSettings.load(self._home),
            (request.registry_username, request.registry_password) if is_login_for_it else None,
            insecure=registry in self._settings.insecure_registries,
        )
        image = await self._reader.read_pulled(directory)
        await asyncio.to_thread(shutil.rmtree, directory)
        return image

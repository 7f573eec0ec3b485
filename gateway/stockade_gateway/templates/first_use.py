"""Builds an official template when the first sandbox of it is asked for."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.templates.building.request import BuildRequest
from stockade_gateway.templates.builds import Builds
from stockade_gateway.templates.model import UNFINISHED
from stockade_gateway.templates.registry import Registry
from stockade_gateway.templates.settings import Settings
from stockade_gateway.templates.tables import BuildRow, GenerationRow
from stockade_guest.images.recipes import RECIPES
from stockade_services.errors import NotFound, PermissionDenied, Unavailable

_TRIGGER = "first_use"
_PAUSE_AFTER_FAILURE = timedelta(minutes=10)


@dataclass
class FirstUse:
    _settings: Settings
    _registry: Registry
    _builds: Builds
    _starting: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def resolve(self, principal: Principal, template: str) -> GenerationRow:
        """As the registry does, for a caller that is about to start the template."""
        with suppress(NotFound, PermissionDenied):
            return await self._registry.resolve(principal, template)
        if not await self._registry.is_own(principal, template):
            await self._require_built(template)
        return await self._registry.resolve(principal, template)

    async def _require_built(self, name: str) -> None:
        """Says how far the build is, which it starts if need be. It returns if no build would help."""
        if name not in RECIPES or self._registry.starting or not self._settings.build_on_first_use:
            return
        async with self._starting:
            builds = await self._builds.find(BuildRow.org_id == "", BuildRow.name == name)
            known = await self._registry.find(GenerationRow.org_id == "", GenerationRow.template == name)
            last = builds[-1] if builds else None
            if known and not (last and last.trigger == _TRIGGER and last.status in UNFINISHED):
                return
            if last and last.ended_at and last.ended_at > now() - _PAUSE_AFTER_FAILURE:
                raise NotFound(
                    f"The template {name!r} could not be built. An operator sees why, and tries again, "
                    f"with `stockade template build {name}`.",
                    code="template_not_found",
                )
            if last is None or last.status not in UNFINISHED:
                last = await self._builds.start(Principal.system(), BuildRequest(name=name), trigger=_TRIGGER)
        # The log is the operator's. What follows a colon there can be a path or an address.
        steps = [row.line.partition(":")[0].rstrip(". ") for row in await self._builds.lines(last)]
        raise Unavailable(
            f"The template {name!r} is being built for its first use, which takes a few minutes "
            f"({steps[-1] if steps else last.status}).",
            code="template_being_built",
            retry_after=5,
        )

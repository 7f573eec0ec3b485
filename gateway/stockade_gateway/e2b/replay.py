"""A token ends with its key or its resource, whose packages redo that. An upload's link ends with its use."""

from collections.abc import Mapping
from dataclasses import dataclass

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.replay import Handler, Replayer
from stockade_gateway.e2b.template_files import TemplateFiles
from stockade_gateway.identity.orgs import Orgs


@dataclass
class E2bReplay(Replayer):
    _orgs: Orgs
    _files: TemplateFiles

    def handlers(self) -> Mapping[str, Handler]:
        return {}

    async def begin(self) -> None:
        """No build can still be waiting for an upload that the backup holds."""
        for org in await self._orgs.all():
            await self._files.shred(Principal.system(org.id, org.slug))

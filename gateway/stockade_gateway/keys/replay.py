"""Replaces again, after a restore, the keys that had been replaced since the backup."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.replay import Handler, Logged, Lost, Replayer
from stockade_gateway.keys.keyring import Keyring
from stockade_gateway.keys.roots import Roots
from stockade_gateway.keys.rotation import KmsKey, Rotation
from stockade_services.errors import StockadeError


@dataclass
class KeyReplay(Replayer):
    _keyring: Keyring
    _roots: Roots
    _rotation: Rotation
    _orgs: dict[Principal, Logged] = field(default_factory=dict)
    _root: Logged | None = None

    def handlers(self) -> Mapping[str, Handler]:
        return dict.fromkeys(("org_key.rotated", "org_key.changed", "root_key.rotated"), self._note)

    async def finish(self) -> list[Lost]:
        lost = []
        for system, last in self._orgs.items():
            row = await self._keyring.org_key(system.org_id)
            if row.wrapped is None or row.created_at >= datetime.fromisoformat(last["org_key_created_at"]):
                continue
            own = KmsKey(kms_key_id=last["root_id"]) if last["customer_managed"] else None
            try:
                await self._rotation.change_root(system, own)
            except StockadeError as error:
                lost.append(
                    Lost(
                        f"The org {system.org_slug} has its key of the backup again ({error.code}). "
                        "Its admin must rotate it, or name its KMS key, again."
                    )
                )
        platform = await asyncio.to_thread(self._roots.platform)
        if self._root and platform is self._roots.file and self._root["root_key_id"] != platform.key_id:
            await self._rotation.rotate_root(Principal.system())
        return lost

    async def _note(self, system: Principal, event: Logged) -> bool:
        if system.org_id:
            self._orgs[system] = event["details"]
        else:
            self._root = event["details"]
        return False

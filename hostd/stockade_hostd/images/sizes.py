"""Sizes other than an image's own. Each needs a bake, so their number is bounded."""

import asyncio
import time
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from stockade_guest.images.manifest import Manifest
from stockade_services.errors import Conflict, Exhausted

# A start uses its bake for a moment before the registry says so.
GRACE_SECONDS = 60


class Size(BaseModel):
    model_config = ConfigDict(frozen=True)

    cpu: int
    memory_mb: int
    disk_mb: int

    @classmethod
    def of(cls, manifest: Manifest) -> "Size":
        return cls.model_validate(manifest, from_attributes=True)

    def __str__(self) -> str:
        return f"cpu={self.cpu} memory_mb={self.memory_mb} disk_mb={self.disk_mb}"


class SizeLimit:
    def __init__(self, most: int) -> None:
        self._most = most
        # Sizes take turns among themselves, so that they never hold up a new generation's bake.
        self.turn = asyncio.Lock()
        self._used_at: dict[Path, float] = {}

    def note_use(self, place: Path) -> None:
        self._used_at[place] = time.monotonic()

    def take_surplus(self, idle: list[Path]) -> list[Path]:
        """Of the bakes that no sandbox runs on, all but those that were used last."""
        never, recent = float("-inf"), time.monotonic() - GRACE_SECONDS
        ranked = sorted(idle, key=lambda place: self._used_at.get(place, never), reverse=True)
        surplus = [place for place in ranked[self._most :] if self._used_at.get(place, never) < recent]
        for place in surplus:
            self._used_at.pop(place, None)
        return surplus

    def check_queue(self, waiting: int) -> None:
        if waiting >= self._most:
            raise Exhausted(
                f"The host is baking {waiting} new sizes already. Try again shortly, or leave the size out.",
                code="host_full",
                retry_after=10,
            )

    def check_room(self, template: str, place: Path, baked: Mapping[Path, Size]) -> None:
        """An org's bakes stay in object storage as long as their generation, so none can make way."""
        if place not in baked and len(baked) >= self._most:
            sizes = "; ".join(map(str, baked.values()))
            raise Conflict(
                f"The template {template} already runs in {len(baked)} other sizes, the most that one "
                f"generation can have. Build it in this size, or use one of: {sizes}.",
                code="too_many_sizes",
            )

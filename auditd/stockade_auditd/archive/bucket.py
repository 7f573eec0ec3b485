"""The archive's object store, from async code, with Object Lock where it is configured."""

import asyncio
from collections.abc import Callable, Iterable
from functools import cached_property

from stockade_auditd.archive.checkpoints import Archived, read
from stockade_auditd.clock import from_ms, now_ms
from stockade_auditd.settings import Settings
from stockade_services.errors import NotFound
from stockade_services.objects import ObjectStore, open_store
from stockade_services.objects.store import StoredVersion

_SHORTEST_LOCK_MS = 2000


class Bucket:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @cached_property
    def _store(self) -> ObjectStore:
        return open_store(self._settings.archive_location, self._settings.archive_s3)

    def longest_retention(self) -> int:
        """Until when a checkpoint or header that is written now must be locked to outlast every body."""
        return now_ms() + round(max(self._settings.retention_days.by_class().values()) * 86_400_000)

    async def put(self, key: str, data: bytes, keep_until_ms: int | None = None) -> None:
        until = None
        if keep_until_ms and self._settings.archive_object_lock:
            # S3 refuses a date that has passed.
            until = from_ms(max(keep_until_ms, now_ms() + _SHORTEST_LOCK_MS))
        await asyncio.to_thread(lambda: self._store.put(key, data, retain_until=until))
        if keep_until_ms is None:  # Nothing would ever expire what this has replaced.
            await asyncio.to_thread(lambda: self._store.drop_old_versions(key))

    async def get(self, key: str) -> bytes | None:
        try:
            return await asyncio.to_thread(lambda: self._store.get(key))
        except NotFound:
            return None

    async def keys(self, prefix: str) -> list[str]:
        return await asyncio.to_thread(lambda: [stored.key for stored in self._store.scan(prefix)])

    async def checkpoints(
        self, prefix: str, choose: Callable[[list[StoredVersion]], Iterable[StoredVersion]]
    ) -> list[Archived]:
        """Of all versions under the prefix, those that `choose` picks."""
        return await asyncio.to_thread(lambda: read(self._store, choose(list(self._store.versions(prefix)))))

    async def purge(self, key: str) -> None:
        """Remove an object with all its versions."""
        await asyncio.to_thread(lambda: self._store.purge(key))

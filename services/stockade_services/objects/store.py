"""What every object store offers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from stockade_services.errors import InvalidArgument

_KEY = re.compile(r"[\w:=+@-][\w.:=+@-]{0,199}(/[\w:=+@-][\w.:=+@-]{0,199})*", re.ASCII)


@dataclass(frozen=True)
class StoredObject:
    key: str
    size: int


@dataclass(frozen=True)
class StoredVersion:
    key: str
    id: str | None
    """None in a store that keeps no versions."""
    stored_at: datetime
    current: bool
    """False if a later version or a delete marker hides it."""


class ObjectStore(Protocol):
    """Calls block: from async code use `asyncio.to_thread`.

    They raise NotFound for a missing object, Unavailable for a store that cannot be reached or refuses,
    and DiskFull for a full one.
    """

    @property
    def kind(self) -> str:
        """Either "directory" or "s3"."""

    @property
    def location(self) -> str:
        """A path or an s3:// URL, without credentials."""

    def put(
        self, key: str, data: bytes, *, overwrite: bool = True, retain_until: datetime | None = None
    ) -> None:
        """Store an object, atomically and durably.

        Without `overwrite`, an object that exists raises AlreadyExists. `retain_until` sets an Object Lock in
        compliance mode, and is refused by a store that cannot lock.
        """

    def get(self, key: str, offset: int = 0, length: int | None = None) -> bytes:
        """Read an object or a range of it. A range past the end comes back short."""

    def scan(self, prefix: str = "") -> Iterator[StoredObject]:
        """Yield the current objects whose keys start with `prefix`, in the order of their keys."""

    def versions(self, prefix: str) -> Iterator[StoredVersion]:
        """Yield every version that the store keeps of the objects under a prefix."""

    def get_version(self, version: StoredVersion, length: int) -> tuple[bytes, datetime | None]:
        """Read its first bytes, and until when it is locked in compliance mode."""

    def remnants(self, prefix: str) -> int:
        """Count all that is under a prefix: objects, old versions, delete markers, unfinished uploads."""

    def purge(self, prefix: str) -> int:
        """Remove all that `remnants` counts, and say how many that was."""

    def drop_old_versions(self, key: str) -> None:
        """Remove what a versioned bucket keeps of an overwritten object, up to a hundred versions."""

    def can_lock(self) -> bool:
        """Ask the store whether it has Object Lock."""


def check_key(key: str) -> None:
    if len(key) > 900 or not _KEY.fullmatch(key):
        raise InvalidArgument(f"{key[:80]!r} is not a valid object key.")


def check_prefix(prefix: str) -> None:
    if prefix:
        check_key(prefix.removesuffix("/"))

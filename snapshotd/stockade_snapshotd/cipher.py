"""The bytes of a sealed bundle's objects. docs/storage.md describes them."""

import os
from typing import Self

import zstandard
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from stockade_protos.snapshot.v1.manifest_pb2 import Manifest, WorkingSet
from stockade_protos.snapshot.v1.store_pb2 import Access
from stockade_services.errors import Corrupt
from stockade_services.keys import KEY_BYTES, seal, unseal
from stockade_snapshotd.refs import describe, prefix_of

MANIFEST = "manifest"
_MAGIC = b"stockade-sealed-1\n"
_SALT_BYTES = 16


class BundleCipher:
    """Seals the parts of one attempt to save one bundle, each bound to that bundle and to its place in it."""

    def __init__(self, access: Access, salt: bytes | None = None) -> None:
        self.ref = access.ref
        self.prefix = prefix_of(access.ref)
        self.salt = salt or os.urandom(_SALT_BYTES)
        # All but the manifest is named after the attempt, so a failed one never touches another's objects.
        self.attempt = f"{self.prefix}{self.salt.hex()[:16]}."
        self.working_set_key = f"{self.attempt}working-set"
        self._key = HKDF(SHA256(), KEY_BYTES, self.salt, _MAGIC).derive(access.key)

    def pack_key(self, pack: int) -> str:
        return f"{self.attempt}pack-{pack}"

    def seal_manifest(self, manifest: Manifest) -> bytes:
        return _MAGIC + self.salt + self._seal(manifest.SerializeToString(), "manifest")

    @classmethod
    def open_manifest(cls, access: Access, stored: bytes) -> tuple[Self, Manifest]:
        body = stored.removeprefix(_MAGIC)
        if len(body) == len(stored) or len(body) < _SALT_BYTES:
            raise Corrupt(
                f"The {describe(access.ref)} is corrupt: its manifest is in no format of this release."
            )
        cipher = cls(access, body[:_SALT_BYTES])
        plain = zstandard.decompress(cipher._unseal(body[_SALT_BYTES:], "manifest"))
        return cipher, Manifest.FromString(plain)

    def seal_chunk(self, index: int, pages: bytes) -> bytes:
        return self._seal(pages, f"chunk {index}")

    def authenticate_chunk(self, index: int, sealed: bytes) -> None:
        self._unseal(sealed, f"chunk {index}")

    def open_chunk(self, index: int, sealed: bytes) -> bytes:
        return zstandard.decompress(self._unseal(sealed, f"chunk {index}"))

    def seal_working_set(self, chunks: list[int]) -> bytes:
        return self._seal(WorkingSet(chunks=chunks).SerializeToString(), "working set")

    def open_working_set(self, sealed: bytes) -> list[int]:
        return list(WorkingSet.FromString(zstandard.decompress(self._unseal(sealed, "working set"))).chunks)

    def _seal(self, plain: bytes, part: str) -> bytes:
        return seal(self._key, zstandard.compress(plain, 1), self.prefix, part)

    def _unseal(self, sealed: bytes, part: str) -> bytes:
        try:
            return unseal(self._key, sealed, self.prefix, part)
        except Corrupt:
            raise Corrupt(
                f"The {describe(self.ref)} is corrupt: its {part} failed authentication, so it was changed "
                "or moved, or belongs to another key. It cannot be restored."
            ) from None

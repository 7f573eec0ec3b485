"""C2SP cosignatures (c2sp.org/tlog-cosignature). Ed25519 and ML-DSA-44 are checked, and Ed25519 is made."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from hashlib import sha256
from typing import Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ed25519, mldsa

from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.errors import VerificationError
from stockade_evidence.export import CLOCK_SKEW
from stockade_evidence.note import Note, from_base64, to_base64

_ED25519, _ML_DSA = b"\x04", b"\x06"
_NAME = re.compile(r"[^\s+\x00-\x1f\ud800-\udfff]+")
_MAX_NAME_BYTES = 255


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or len(name.encode()) > _MAX_NAME_BYTES:
        raise VerificationError(
            f"{name[:60]!r} cannot name a witness: use 1 to {_MAX_NAME_BYTES} bytes, with no space or '+'"
        )


def signature_line(name: str, signature: bytes) -> str:
    return f"\u2014 {name} {to_base64(signature)}\n"


@dataclass(frozen=True)
class WitnessKey:
    """Its text form is a "vkey"."""

    name: str
    material: bytes
    """The type byte, then the public key."""

    @classmethod
    def parse(cls, vkey: str) -> Self:
        parts = vkey.strip().split("+", 2)
        if len(parts) != 3:
            raise VerificationError(f"{vkey[:60]!r} is not a key of the form NAME+ID+BASE64")
        check_name(parts[0])
        key = cls(parts[0], from_base64(parts[2], f"the key {parts[0]!r}"))
        key._load()
        if key.id.hex() != parts[1]:
            raise VerificationError(f"the key {parts[0]!r} does not have the id that it states")
        return key

    @cached_property
    def id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + self.material).digest()[:4]

    def cosigned_at(self, signed: str) -> datetime | None:
        """When this witness cosigned the checkpoint, or None if it did not. A wrong cosignature raises."""
        times = []
        for name, signature in Note.parse(signed).signatures:
            if (name, signature[:4]) != (self.name, self.id):
                continue
            seconds = int.from_bytes(signature[4:12])
            try:
                self._load().verify(signature[12:], self.message(signed, seconds))
            except (InvalidSignature, ValueError):
                raise VerificationError(f"the cosignature by {self.name} is wrong") from None
            if seconds > (datetime.now(UTC) + CLOCK_SKEW).timestamp():
                raise VerificationError(f"the cosignature by {self.name} is dated ahead of this clock")
            if seconds:  # Zero says nothing of when.
                times.append(datetime.fromtimestamp(seconds, UTC))
        return max(times, default=None)

    def message(self, signed: str, seconds: int) -> bytes:
        if self.material[:1] == _ED25519:
            return f"cosignature/v1\ntime {seconds}\n{Note.parse(signed).text}".encode()
        checkpoint = Checkpoint.of(signed)
        name, origin = self.name.encode(), checkpoint.origin.encode()
        head = b"subtree/v1\n\0" + bytes([len(name)]) + name + seconds.to_bytes(8)
        return head + bytes([len(origin)]) + origin + bytes(8) + checkpoint.size.to_bytes(8) + checkpoint.root

    def _load(self) -> ed25519.Ed25519PublicKey | mldsa.MLDSA44PublicKey:
        kind, encoded = self.material[:1], self.material[1:]
        try:
            if kind == _ED25519:
                return ed25519.Ed25519PublicKey.from_public_bytes(encoded)
            if kind == _ML_DSA:
                return mldsa.MLDSA44PublicKey.from_public_bytes(encoded)
        except (ValueError, UnsupportedAlgorithm):
            raise VerificationError(f"the key {self.name!r} is damaged") from None
        raise VerificationError(f"the key {self.name!r} is not a witness's: its type is neither 4 nor 6")

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{to_base64(self.material)}"


class Cosigner:
    def __init__(self, name: str, private: ed25519.Ed25519PrivateKey) -> None:
        check_name(name)
        self._private = private
        self.key = WitnessKey(name, _ED25519 + private.public_key().public_bytes_raw())

    def cosign(self, signed: str, when: datetime) -> str:
        """A signature line, to append to the checkpoint."""
        seconds = int(when.timestamp())
        signature = self._private.sign(self.key.message(signed, seconds))
        return signature_line(self.key.name, self.key.id + seconds.to_bytes(8) + signature)

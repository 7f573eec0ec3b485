"""The `add-checkpoint` call of c2sp.org/tlog-witness."""

import re
from dataclasses import dataclass
from typing import Self

from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.errors import VerificationError
from stockade_evidence.merkle import HASH_SIZE
from stockade_evidence.note import Note, VerifierKey, from_base64, to_base64
from stockade_evidence.witnessing.cosignature import signature_line

PATH = "/add-checkpoint"
SIZE_TYPE = "text/x.tlog.size"
MAX_BODY_BYTES = 64 << 10
MAX_PROOF_HASHES = 63

_SIZE = re.compile(r"0|[1-9][0-9]{0,17}")


def parse_size(text: str) -> int:
    if not _SIZE.fullmatch(text):
        raise VerificationError(f"{text[:30]!r} is not a tree's size")
    return int(text)


def key_for_witnesses(origin: str, keys: tuple[VerifierKey, ...]) -> VerifierKey:
    """Witnesses read Ed25519, and some demand a key that is named after its log."""
    return next(VerifierKey(origin, key.material) for key in keys if key.algorithm == "Ed25519")


def for_witnesses(signed: str, keys: tuple[VerifierKey, ...]) -> str:
    """Adds the signature under that name too. An Ed25519 signature does not cover its key's name."""
    named = key_for_witnesses(Checkpoint.of(signed).origin, keys)
    own = next(key for key in keys if key.material == named.material)
    signature = next(each[4:] for _, each in Note.parse(signed).signatures if each[:4] == own.id)
    return signed + signature_line(named.name, named.id + signature)


@dataclass(frozen=True)
class AddCheckpoint:
    old_size: int
    proof: tuple[bytes, ...]
    signed: str

    @classmethod
    def parse(cls, body: str) -> Self:
        head, _, signed = body.partition("\n\n")
        first, *lines = head.split("\n")
        if not first.startswith("old ") or len(lines) > MAX_PROOF_HASHES:
            raise VerificationError(f"it is not `old SIZE`, up to {MAX_PROOF_HASHES} hashes and a checkpoint")
        proof = tuple(from_base64(line, "a proof's hash") for line in lines)
        if any(len(digest) != HASH_SIZE for digest in proof):
            raise VerificationError("a proof's hash has the wrong length")
        Checkpoint.of(signed)
        return cls(parse_size(first.removeprefix("old ")), proof, signed)

    def __str__(self) -> str:
        return "\n".join([f"old {self.old_size}", *map(to_base64, self.proof), "", self.signed])

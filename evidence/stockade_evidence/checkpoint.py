"""C2SP checkpoints (c2sp.org/tlog-checkpoint) and offline proofs (c2sp.org/tlog-proof)."""

import re
from dataclasses import dataclass
from typing import Self

from stockade_evidence.errors import VerificationError
from stockade_evidence.merkle import HASH_SIZE, verify_inclusion
from stockade_evidence.note import Note, from_base64, to_base64

_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")
_PROOF_FORMAT = "c2sp.org/tlog-proof@v1"


@dataclass(frozen=True)
class Checkpoint:
    """A log's name, size and root hash at one moment."""

    origin: str
    size: int
    root: bytes

    @classmethod
    def of(cls, note: str) -> Self:
        """What a signed checkpoint claims. This checks no signature."""
        lines = Note.parse(note).text.split("\n")
        if len(lines) < 4 or not lines[0] or not _NUMBER.fullmatch(lines[1]):
            raise VerificationError("this is not a checkpoint: an origin, a size and a root hash")
        root = from_base64(lines[2], "the checkpoint's root hash")
        if len(root) != HASH_SIZE:
            raise VerificationError("the checkpoint's root hash has the wrong length")
        return cls(lines[0], int(lines[1]), root)

    @property
    def text(self) -> str:
        return f"{self.origin}\n{self.size}\n{to_base64(self.root)}\n"


@dataclass(frozen=True)
class InclusionProof:
    """Ties one entry to a signed checkpoint."""

    index: int
    hashes: tuple[bytes, ...]
    checkpoint: str

    @classmethod
    def parse(cls, text: str) -> Self:
        head, _, checkpoint = text.partition("\n\n")
        lines = head.split("\n")
        if len(lines) > 1 and lines[1].startswith("extra "):
            del lines[1]
        if len(lines) < 2 or lines[0] != _PROOF_FORMAT:
            raise VerificationError(f"this is not a {_PROOF_FORMAT} proof")
        word, _, index = lines[1].partition(" ")
        if word != "index" or not _NUMBER.fullmatch(index):
            raise VerificationError("the proof names no index")
        return cls(int(index), tuple(from_base64(line, "a proof's hash") for line in lines[2:]), checkpoint)

    def verify(self, leaf: bytes) -> None:
        """Raise unless the leaf is under the checkpoint, whose signature is the caller's to check."""
        claimed = Checkpoint.of(self.checkpoint)
        verify_inclusion(leaf, self.index, claimed.size, self.hashes, claimed.root)

    def __str__(self) -> str:
        hashes = "".join(to_base64(digest) + "\n" for digest in self.hashes)
        return f"{_PROOF_FORMAT}\nindex {self.index}\n{hashes}\n{self.checkpoint}"

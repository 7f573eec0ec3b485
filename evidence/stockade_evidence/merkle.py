"""The Merkle tree of RFC 9162: hashing, building proofs and checking them."""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from stockade_evidence.errors import VerificationError

HASH_SIZE = 32
EMPTY_ROOT = sha256(b"").digest()


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\x00" + entry).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


class Node(NamedTuple):
    """The complete subtree over the 2**level leaves that start at position * 2**level."""

    level: int
    position: int

    @property
    def leaves(self) -> range:
        return range(self.position << self.level, (self.position + 1) << self.level)


def cover(leaves: range) -> list[Node]:
    """The complete subtrees, left to right, that make up a range of leaves."""
    nodes = []
    start = leaves.start
    while start < leaves.stop:
        level = (leaves.stop - start).bit_length() - 1
        if start:
            level = min(level, (start & -start).bit_length() - 1)
        nodes.append(Node(level, start >> level))
        start += 1 << level
    return nodes


def fold(hashes: Sequence[bytes]) -> bytes:
    """The hash of a subtree, from the hashes of its `cover`."""
    if not hashes:
        return EMPTY_ROOT
    result = hashes[-1]
    for left in reversed(hashes[:-1]):
        result = node_hash(left, result)
    return result


class Frontier:
    """The right edge of a tree: all that is needed to append to it and to know its root."""

    def __init__(self, size: int = 0, packed: bytes = b"") -> None:
        if len(packed) != size.bit_count() * HASH_SIZE:
            raise VerificationError(f"{len(packed)} bytes are not the edge of a tree of {size} leaves")
        self.size = size
        self._hashes = [packed[at : at + HASH_SIZE] for at in range(0, len(packed), HASH_SIZE)]

    def append(self, leaf: bytes) -> list[bytes]:
        """Add a leaf hash. Returns the hashes of the subtrees that it completes, by level from 0."""
        completed = [leaf]
        position = self.size
        while position & 1:
            completed.append(node_hash(self._hashes.pop(), completed[-1]))
            position >>= 1
        self._hashes.append(completed[-1])
        self.size += 1
        return completed

    def append_subtree(self, level: int, digest: bytes) -> None:
        """Add 2**level leaves of which only the hash is known."""
        if not 0 <= level < 64 or self.size % (1 << level) or len(digest) != HASH_SIZE:
            raise VerificationError(f"no subtree of level {level} starts at leaf {self.size}")
        position = self.size >> level
        while position & 1:
            digest = node_hash(self._hashes.pop(), digest)
            position >>= 1
        self._hashes.append(digest)
        self.size += 1 << level

    def root(self) -> bytes:
        return fold(self._hashes)

    def pack(self) -> bytes:
        return b"".join(self._hashes)


def _split(start: int, stop: int) -> int:
    return start + (1 << ((stop - start - 1).bit_length() - 1))


def inclusion_path(index: int, size: int) -> list[range]:
    """The subtrees whose hashes prove leaf `index`, from its sibling upward."""
    if not 0 <= index < size:
        raise VerificationError(f"a tree of {size} leaves has no leaf {index}")
    path = []
    start, stop = 0, size
    while stop - start > 1:
        middle = _split(start, stop)
        if index < middle:
            path.append(range(middle, stop))
            stop = middle
        else:
            path.append(range(start, middle))
            start = middle
    return path[::-1]


def consistency_path(old_size: int, new_size: int) -> list[range]:
    """The subtrees whose hashes prove that the newer tree extends the older."""
    if not 0 < old_size <= new_size:
        raise VerificationError(f"no proof leads from a tree of {old_size} leaves to one of {new_size}")
    path = []
    start, stop = 0, new_size
    while stop != old_size:
        middle = _split(start, stop)
        if old_size <= middle:
            path.append(range(middle, stop))
            stop = middle
        else:
            path.append(range(start, middle))
            start = middle
    if start:
        path.append(range(start, stop))
    return path[::-1]


def verify_inclusion(leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> None:
    """Raise unless `leaf` is the hash of leaf `index` in the tree with this size and root."""
    path = inclusion_path(index, size)
    _check_shape([leaf, *proof], len(path) + 1)
    result = leaf
    for subtree, sibling in zip(path, proof, strict=True):
        result = node_hash(sibling, result) if subtree.start < index else node_hash(result, sibling)
    if result != root:
        raise VerificationError(f"the proof of entry {index} does not lead to the checkpoint's root")


def verify_consistency(
    old_size: int, new_size: int, proof: Sequence[bytes], old_root: bytes, new_root: bytes
) -> None:
    """Raise unless the newer tree starts with every leaf of the older, unchanged."""
    path = consistency_path(old_size, new_size)
    _check_shape(proof, len(path))
    old = new = old_root
    for subtree, digest in zip(path, proof, strict=True):
        if subtree.stop == old_size:
            old = new = digest
        elif subtree.stop < old_size:
            old, new = node_hash(digest, old), node_hash(digest, new)
        else:
            new = node_hash(new, digest)
    if old != old_root or new != new_root:
        raise VerificationError(f"the tree of {new_size} entries does not extend the one of {old_size}")


def _check_shape(hashes: Sequence[bytes], count: int) -> None:
    if len(hashes) != count or any(len(digest) != HASH_SIZE for digest in hashes):
        raise VerificationError("the proof has the wrong number or size of hashes")

"""Authenticated encryption of one value, bound to its owner and position."""

import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from stockade_services.errors import Corrupt

KEY_BYTES = 32
_VERSION = b"\x01"
_NONCE_BYTES = 12
_TAG_BYTES = 16


def new_key() -> bytes:
    return os.urandom(KEY_BYTES)


def seal(key: bytes, plaintext: bytes, *context: str) -> bytes:
    """Encrypt so that it opens only under the same context, such as `("secret", org_id, name)`."""
    nonce = os.urandom(_NONCE_BYTES)
    return _VERSION + nonce + AESGCM(key).encrypt(nonce, plaintext, _associated(context))


def unseal(key: bytes, sealed: bytes, *context: str) -> bytes:
    """Undo `seal`, or raise Corrupt."""
    nonce, ciphertext = sealed[1 : 1 + _NONCE_BYTES], memoryview(sealed)[1 + _NONCE_BYTES :]
    try:
        if sealed[:1] != _VERSION or len(ciphertext) < _TAG_BYTES:
            raise InvalidTag
        return AESGCM(key).decrypt(nonce, ciphertext, _associated(context))
    except InvalidTag:
        raise Corrupt(
            f"The sealed data ({' '.join(context)}) failed authentication: "
            "it was changed or moved, or this is not its key."
        ) from None


def _associated(context: tuple[str, ...]) -> bytes:
    # Lengths keep ("ab", "c") apart from ("a", "bc").
    parts = [part.encode() for part in context]
    return _VERSION + b"".join(len(part).to_bytes(4, "big") + part for part in parts)

"""Keeps auditd's secrets unreadable to whoever has only its database."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from stockade_services.config import ConfigError
from stockade_services.errors import Corrupt

_FORMAT = b"\x01"
_KEY_SIZE = 32
_NONCE_SIZE = 12


class Seal:
    """AES-256-GCM under a key file, which is made if it is missing. `context` names the secret's row."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            if not path.exists():
                _create_key(path)
            key = path.read_bytes()
        except OSError as error:
            raise ConfigError(f"auditd's seal key {path} cannot be used: {error.strerror}.") from None
        if len(key) != _KEY_SIZE:
            raise ConfigError(f"auditd's seal key {path} must be {_KEY_SIZE} random bytes.")
        self._cipher = AESGCM(key)

    def close(self, secret: bytes, context: str) -> bytes:
        nonce = os.urandom(_NONCE_SIZE)
        return _FORMAT + nonce + self._cipher.encrypt(nonce, secret, _FORMAT + context.encode())

    def open(self, sealed: bytes, context: str) -> bytes:
        version, nonce, ciphertext = sealed[:1], sealed[1 : 1 + _NONCE_SIZE], sealed[1 + _NONCE_SIZE :]
        try:
            return self._cipher.decrypt(nonce, ciphertext, version + context.encode())
        except (InvalidTag, ValueError):
            raise Corrupt(
                f"{self._path} does not open the {context} in auditd's database. "
                "Give auditd the seal key that this database was first used with."
            ) from None


def _create_key(path: Path) -> None:
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
        draft.write(os.urandom(_KEY_SIZE))
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):  # Another process was first, and its key stands.
            os.link(draft.name, path)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)

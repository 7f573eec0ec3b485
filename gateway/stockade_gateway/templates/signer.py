"""The key that the registry signs generations with."""

import os
import tempfile
from pathlib import Path

from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from stockade_gateway.templates.settings import Settings
from stockade_guest.images.manifest import Manifest
from stockade_guest.images.signing import TRUSTED_KEYS_FILE, sign_generation
from stockade_services.config import ConfigError
from stockade_services.home import Home


class Signer:
    def __init__(self, settings: Settings, home: Home) -> None:
        path = settings.signing_key_file
        if path is None:
            path = home.state("gateway") / "image-signing.key"
            if not path.exists():
                new = Ed25519PrivateKey.generate()
                _write(path, new.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()))
        self._key = _load(path)
        self._publish(home.path / TRUSTED_KEYS_FILE)

    def _publish(self, path: Path) -> None:
        """Add the public key to those that this home's hostd trusts. Earlier keys stay, for their images."""
        public = self._key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
        trusted = path.read_bytes() if path.exists() else b""
        if public not in trusted:
            _write(path, trusted + public, 0o644)

    def sign(self, manifest: Manifest) -> bytes:
        return sign_generation(manifest, self._key)


def _load(path: Path) -> Ed25519PrivateKey:
    try:
        key = pem.load_pem_private_key(path.read_bytes(), password=None)
    except (OSError, ValueError, TypeError) as error:
        raise ConfigError(f"The image signing key {path} cannot be read: {error}") from None
    if not isinstance(key, Ed25519PrivateKey):
        raise ConfigError(f"{path} is not an Ed25519 key. `openssl genpkey -algorithm ed25519` makes one.")
    return key


def _write(path: Path, content: bytes, mode: int = 0o600) -> None:
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
        file.flush()
        os.fchmod(file.fileno(), mode)
        os.fsync(file.fileno())
    os.replace(file.name, path)

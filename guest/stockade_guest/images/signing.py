"""Ed25519 signatures over manifests. The registry signs; a host runs nothing that it cannot verify."""

import re
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from stockade_guest.images.manifest import FileDigest, Manifest

TRUSTED_KEYS_FILE = "image-keys.pem"
_CONTEXT = b"stockade generation manifest\0"
_PEM = re.compile(rb"-----BEGIN PUBLIC KEY-----[^-]+-----END PUBLIC KEY-----")


class UntrustedImage(Exception):
    """A generation is not what the registry signed."""


def sign_generation(manifest: Manifest, key: Ed25519PrivateKey) -> bytes:
    return key.sign(_CONTEXT + manifest.encode())


def verify_generation(manifest: bytes, signature: bytes, trusted_keys: Path) -> Manifest:
    """Return the manifest if any key in the PEM file `trusted_keys` signed it."""
    try:
        keys = [load_pem_public_key(block) for block in _PEM.findall(trusted_keys.read_bytes())]
    except (OSError, ValueError) as error:
        raise UntrustedImage(f"The trusted image keys in {trusted_keys} cannot be read: {error}") from error
    for key in keys:
        if isinstance(key, Ed25519PublicKey):
            with suppress(InvalidSignature):
                key.verify(signature, _CONTEXT + manifest)
                return _decode(manifest)
    raise UntrustedImage("The image's manifest is not signed by a trusted key.")


def verify_rootfs(manifest: Manifest, path: Path) -> None:
    if FileDigest.of(path) != manifest.rootfs:
        raise UntrustedImage(
            f"The root filesystem of generation {manifest.generation} does not match its signed digest."
        )


def _decode(manifest: bytes) -> Manifest:
    try:
        return Manifest.decode(manifest)
    except ValueError as error:
        raise UntrustedImage("The image's manifest is in a format that this version cannot read.") from error

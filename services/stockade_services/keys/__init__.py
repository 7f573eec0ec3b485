"""Sealing with AES-256-GCM, and the root keys at the top of the hierarchy: root, org, data."""

from stockade_services.keys.root import FileRootKey, KmsRootKey, RootKey
from stockade_services.keys.sealing import KEY_BYTES, new_key, seal, unseal

__all__ = ["KEY_BYTES", "FileRootKey", "KmsRootKey", "RootKey", "new_key", "seal", "unseal"]

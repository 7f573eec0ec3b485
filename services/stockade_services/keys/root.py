"""The keys that wrap orgs' keys. Calls block."""

import fcntl
import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from stockade_services.aws import AwsAccess, aws_client
from stockade_services.errors import Conflict, Corrupt, StockadeError, Unavailable
from stockade_services.files import sync
from stockade_services.keys.sealing import new_key, seal, unseal

if TYPE_CHECKING:
    from mypy_boto3_kms import KMSClient

_FINGERPRINT_BYTES = 8
_KMS_ARN = re.compile(r"arn:aws[a-z-]*:kms:(?P<region>[a-z]{2,4}(-[a-z]+)+-[0-9]+):")
_KMS_REFUSALS = {
    "DisabledException": "is disabled",
    "KMSInvalidStateException": "is not usable in its present state",
    "NotFoundException": "does not exist",
    "AccessDeniedException": "does not allow Stockade to use it",
    "InvalidKeyUsageException": "is not a symmetric encryption key",
    "ValidationException": "is not a valid key id",
}


class KeyRefused(Conflict):
    """The root key is there to be asked, and will not wrap or unwrap."""

    default_code = "key_refused"


class RootKey(Protocol):
    @property
    def kind(self) -> str:
        """Either "file" or "kms"."""

    @property
    def key_id(self) -> str:
        """Names the key that `wrap` uses now. It is no secret."""

    def wrap(self, key: bytes, org_id: str) -> bytes: ...

    def unwrap(self, wrapped: bytes, org_id: str) -> bytes: ...


class FileRootKey:
    """A 0600 file with the current key first and, during a rotation, older ones after it."""

    kind = "file"

    def __init__(self, path: Path) -> None:
        self._path = path

    @property
    def key_id(self) -> str:
        return _fingerprint(self._current()).hex()

    def wrap(self, key: bytes, org_id: str) -> bytes:
        root = self._current()
        return _fingerprint(root) + seal(root, key, "org-key", org_id)

    def unwrap(self, wrapped: bytes, org_id: str) -> bytes:
        fingerprint, sealed = wrapped[:_FINGERPRINT_BYTES], wrapped[_FINGERPRINT_BYTES:]
        for root in self._read():
            if _fingerprint(root) == fingerprint:
                return unseal(root, sealed, "org-key", org_id)
        raise KeyRefused(f"The root key {fingerprint.hex()} is not in {self._path}. Restore that file.")

    def rotate(self) -> None:
        """Wrap with a new key from now on. The older ones still unwrap."""
        with self._locked():
            self._write([new_key(), *self._read()])

    def retire(self, in_use: set[str]) -> None:
        """Forget each older key whose id is not given."""
        with self._locked():
            keys = self._read()
            self._write(keys[:1] + [key for key in keys[1:] if _fingerprint(key).hex() in in_use])

    def _current(self) -> bytes:
        if not self._path.exists():
            with self._locked():
                if not self._path.exists():
                    self._write([new_key()])
        return self._read()[0]

    def _read(self) -> list[bytes]:
        if not self._path.exists():
            return []
        if self._path.stat().st_mode & 0o077:
            raise KeyRefused(f"Other users can reach the root key. Run: chmod 600 {self._path}")
        try:
            document = json.loads(self._path.read_bytes())
            keys = [bytes.fromhex(key) for key in document["keys"]]
            if document["version"] != 1 or {len(key) for key in keys} != {32}:
                raise ValueError
        except (ValueError, KeyError, TypeError):
            raise KeyRefused(f"{self._path} is not a root key file of version 1. Restore it.") from None
        return keys

    def _write(self, keys: list[bytes]) -> None:
        if os.statvfs(self._path.parent).f_flag & os.ST_RDONLY:
            raise KeyRefused(
                f"No root key can be written to {self._path}, which is on a read-only mount. "
                "Provide the file there, or keep the root key in KMS, where it can be rotated."
            )
        draft = self._path.with_name(f"{self._path.name}.new")
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            json.dump({"version": 1, "keys": [key.hex() for key in keys]}, file)
        sync(draft)
        draft.replace(self._path)
        sync(self._path.parent)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        fd = os.open(self._path.parent, os.O_RDONLY)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX)
            yield
        finally:
            os.close(fd)


class KmsRootKey:
    """A symmetric KMS key: the platform's, or one that a customer manages."""

    kind = "kms"

    def __init__(self, key_id: str, access: AwsAccess) -> None:
        self.key_id = key_id
        # A key can be used only in its own region. A customer's may be in any.
        if not access.endpoint and (arn := _KMS_ARN.match(key_id)):
            access = access.model_copy(update={"region": arn["region"]})
        self._client: KMSClient = aws_client("kms", access)

    def wrap(self, key: bytes, org_id: str) -> bytes:
        with self._translated():
            answer = self._client.encrypt(
                KeyId=self.key_id, Plaintext=key, EncryptionContext={"stockade:org": org_id}
            )
        return answer["CiphertextBlob"]

    def unwrap(self, wrapped: bytes, org_id: str) -> bytes:
        # The ciphertext names its key. Giving our id too would fail once an alias points elsewhere.
        with self._translated():
            answer = self._client.decrypt(CiphertextBlob=wrapped, EncryptionContext={"stockade:org": org_id})
        return answer["Plaintext"]

    @contextmanager
    def _translated(self) -> Iterator[None]:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except ClientError as error:
            raise self._explain(error.response.get("Error", {}).get("Code", "")) from error
        except BotoCoreError as error:
            raise Unavailable(f"KMS cannot be reached ({type(error).__name__}). Retry later.") from error

    def _explain(self, code: str) -> StockadeError:
        if code in _KMS_REFUSALS:
            return KeyRefused(
                f"The KMS key {self.key_id} {_KMS_REFUSALS[code]}. "
                "Nothing can be sealed or opened under it until that is put right."
            )
        if code == "InvalidCiphertextException":
            return Corrupt(f"KMS does not accept the org's key as wrapped by {self.key_id}: it was changed.")
        return Unavailable(f"KMS answered {code} for the key {self.key_id}. Retry later.")


def _fingerprint(key: bytes) -> bytes:
    return hashlib.sha256(b"stockade root key id\0" + key).digest()[:_FINGERPRINT_BYTES]

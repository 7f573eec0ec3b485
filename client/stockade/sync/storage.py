# Generated from ../aio/storage.py by `make generate`. Do not edit.
"""Volumes, the receipts of deletions, and the keys under which an org's content rests."""

import builtins
import time

from stockade import errors
from stockade.resources.storage import EncryptionInfo, Receipt, RootRotation, Volume
from stockade.sync.transport import Transport, segment


class Volumes:
    """Disks that outlive sandboxes. Each has one writer, or any number of readers."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def create(self, name: str, size_mb: int = 1024) -> Volume:
        body = {"name": name, "size_mb": size_mb}
        return Volume.model_validate(self._transport.json("POST", "/v1/volumes", json=body))

    def list(self) -> builtins.list[Volume]:
        return [Volume.model_validate(item) for item in self._transport.json("GET", "/v1/volumes")]

    def get(self, name: str) -> Volume:
        return Volume.model_validate(self._transport.json("GET", f"/v1/volumes/{segment(name)}"))

    def attach(
        self, name: str, sandbox_id: str, *, mount_path: str | None = None, read_only: bool = False
    ) -> Volume:
        """Without `mount_path` the guest gets only a block device."""
        body = {"name": name, "mount_path": mount_path, "read_only": read_only}
        path = f"/v1/sandboxes/{segment(sandbox_id)}/volumes"
        return Volume.model_validate(self._transport.json("POST", path, json=body))

    def detach(self, name: str, sandbox_id: str, *, force: bool = False) -> Volume:
        """Returns once what was written is stored. `force` gives that up, for a host that is gone."""
        path = f"/v1/sandboxes/{segment(sandbox_id)}/volumes/{segment(name)}"
        return Volume.model_validate(self._transport.json("DELETE", path, params={"force": force}))

    def delete(self, name: str) -> str:
        """Returns the id of the deletion's receipt."""
        response = self._transport.request("DELETE", f"/v1/volumes/{segment(name)}")
        return str(response.headers["Deletion-Id"])


class Deletions:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def get(self, deletion_id: str) -> Receipt:
        return Receipt.model_validate(self._transport.json("GET", f"/v1/deletions/{segment(deletion_id)}"))

    def list(self, *, resource: str | None = None, status: str | None = None) -> builtins.list[Receipt]:
        """`resource` is the id of what was deleted, and `status` is "pending" or "complete"."""
        params = {"resource": resource, "status": status}
        items = self._transport.json("GET", "/v1/deletions", params=params)
        return [Receipt.model_validate(item) for item in items]

    def wait(self, deletion_id: str, timeout: float = 300) -> Receipt:
        """The receipt once it is complete. The deletion goes on whether or not this times out."""
        deadline = time.monotonic() + timeout
        while (receipt := self.get(deletion_id)).status != "complete":
            if time.monotonic() >= deadline:
                message = f"{deletion_id} is still pending after {timeout:g} s. {receipt.waiting_for or ''}"
                raise errors.StockadeError(message.strip(), code="deletion_pending")
            time.sleep(0.2)
        return receipt

    def terminate_org(self, org: str) -> Receipt:
        """As an operator, destroy an org's key and delete all its content. Its audit log stays."""
        return Receipt.model_validate(self._transport.json("DELETE", f"/v1/orgs/{segment(org)}"))


class Encryption:
    """Needs the `admin` scope."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def get(self) -> EncryptionInfo:
        return EncryptionInfo.model_validate(self._transport.json("GET", "/v1/encryption"))

    def use_kms_key(self, kms_key_id: str) -> EncryptionInfo:
        """Put the org's content under a KMS key of its own."""
        body = {"kms_key_id": kms_key_id}
        return EncryptionInfo.model_validate(self._transport.json("PUT", "/v1/encryption/kms-key", json=body))

    def use_platform_key(self) -> EncryptionInfo:
        return EncryptionInfo.model_validate(self._transport.json("DELETE", "/v1/encryption/kms-key"))

    def rotate(self) -> EncryptionInfo:
        """Replace the org's key. Data keys are re-wrapped, and no object is rewritten."""
        return EncryptionInfo.model_validate(self._transport.json("POST", "/v1/encryption/rotate"))

    def rotate_root(self) -> RootRotation:
        """As an operator, re-wrap every org's key under a new root key."""
        return RootRotation.model_validate(self._transport.json("POST", "/v1/encryption/rotate-root"))

"""Leases as files, for the next netd. They hold secrets, so they live on a tmpfs of their own."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from stockade_netd import syscalls
from stockade_services.config import ConfigError


class StoredLease(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    version: Literal[1] = 1
    slot: int
    subnet: str
    request: bytes
    """The LeaseRequest, with the policy now in force."""
    digest: str
    """Of the firewall's table, so that a change made while netd was down is noticed."""


class LeaseStore:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.hub_digest = directory / "hub.sha256"

    def open(self) -> None:
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._directory.is_mount():
            syscalls.mount_tmpfs(self._directory)

    def load(self) -> Iterator[tuple[str, StoredLease]]:
        for path in sorted(self._directory.glob("*.json")):
            try:
                yield path.stem, StoredLease.model_validate_json(path.read_bytes())
            except ValueError:
                raise ConfigError(
                    f"{path} is not a lease that this netd can read. Run the netd that wrote it, "
                    "or remove the file to cut that sandbox off the network."
                ) from None

    def save(self, sandbox_id: str, lease: StoredLease) -> None:
        draft = self._directory / "draft"
        draft.write_text(lease.model_dump_json())
        draft.replace(self._directory / f"{sandbox_id}.json")

    def remove(self, sandbox_id: str) -> None:
        (self._directory / f"{sandbox_id}.json").unlink(missing_ok=True)

    def destroy(self) -> None:
        if self._directory.is_mount():
            syscalls.unmount(self._directory)
        if self._directory.exists():
            self._directory.rmdir()

"""What the gateway says about volumes, deletions and keys."""

from datetime import datetime

from stockade.models import Model


class Attachment(Model):
    sandbox_id: str
    read_only: bool
    mount_path: str | None = None
    device: str | None = None
    state: str


class Volume(Model):
    id: str
    name: str
    size_mb: int
    stored_bytes: int
    stored_at: datetime | None = None
    epoch: int
    created_at: datetime
    attachments: list[Attachment]


class DeletedResource(Model):
    type: str
    id: str


class Artifact(Model):
    type: str
    of: str
    id: str
    removed_at: datetime | None = None
    how: str | None = None


class Receipt(Model):
    id: str
    status: str
    resource: DeletedResource
    created_at: datetime
    completed_at: datetime | None = None
    artifacts: list[Artifact]
    living_forks: list[str]
    kept_snapshots: list[str]
    recoverable_until: datetime | None = None
    waiting_for: str | None = None


class EncryptionInfo(Model):
    cipher: str
    root_kind: str
    root_key_id: str
    customer_managed: bool
    org_key_version: int
    org_key_created_at: datetime
    data_keys: int


class RootRotation(Model):
    root_kind: str
    root_key_id: str
    org_keys_rewrapped: int

"""What the gateway tells the log about volumes. A host records each attach and detach."""

from stockade_gateway.core.events import Event


class VolumeCreated(Event, name="volume.created", action="volume.create", about="volume"):
    name: str
    size_mb: int
    sealed: bool = True


class VolumeStored(Event, name="volume.stored", action="volume.store", about="volume"):
    sandbox_id: str
    epoch: int
    stored_bytes: int
    checkpoint: int | None = None
    base_version: str | None = None


class VolumeFenced(Event, name="volume.fenced", action="volume.fence", about="volume"):
    sandbox_id: str
    epoch: int


class VolumeDeleted(Event, name="volume.deleted", action="volume.delete", about="volume"):
    deletion_id: str

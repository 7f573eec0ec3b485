"""What a sandbox is restored from: its image's bake, a stored snapshot, or a capture of its parent."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from stockade_hostd.copies.capture import Capture
from stockade_hostd.host import sparse, workspaces
from stockade_hostd.images.bakes import Bake, Bakes, compatibility
from stockade_hostd.images.generations import TRANSFER_SECONDS, Image, Images
from stockade_hostd.peers import Snapshotd
from stockade_hostd.state.records import VolumeRecord
from stockade_hostd.steps import in_thread, together
from stockade_hostd.vmm.protocol import MemoryPatch, RestoreSource, VmmIdentity, Workspace
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_protos.host.v1.host_pb2 import CreateSandboxRequest
from stockade_protos.snapshot.v1 import store_pb2
from stockade_services.errors import Conflict, InvalidArgument, NotFound, NotSupported


class SnapshotNote(BaseModel):
    """What hostd seals into a snapshot beside its files."""

    format: Literal[1] = 1
    compatibility: str
    bake: Bake
    sandbox_id: str
    created_at: float
    from_snapshot: str
    parent_id: str
    volumes: list[VolumeRecord]


@dataclass(frozen=True)
class Origin:
    image: Image
    bake: Bake
    # At most one of these two. A capture is of a machine that was itself restored from the bake.
    bundle: store_pb2.Access | None = field(default=None, repr=False)
    capture: Capture | None = None
    # For the record.
    from_snapshot: str = ""
    parent_id: str = ""
    # Set for a wake: what the sandbox was when it hibernated.
    woken: SnapshotNote | None = None

    @property
    def served(self) -> bool:
        return self.bundle is not None or self.bake.directory is None


@dataclass(frozen=True)
class MachineFiles:
    rootfs: Path
    agent: Path
    source: RestoreSource


class Origins:
    def __init__(self, identity: VmmIdentity, images: Images, bakes: Bakes, store: Snapshotd) -> None:
        self._compatibility = compatibility(identity)
        self._images = images
        self._bakes = bakes
        self._store = store

    async def resolve(self, request: CreateSandboxRequest) -> Origin:
        image = await self._images.verified(request.caller, request.image)
        if not request.HasField("snapshot"):
            if request.wake:
                raise InvalidArgument("A wake needs the sandbox's hibernated image.")
            return Origin(image, await self._bakes.current(request.caller, image))
        note = await self._note(request.caller, request.snapshot, image)
        bake = self._bakes.local(note.bake)
        if not request.wake:
            if note.volumes:
                raise Conflict("This image is of a sandbox with volumes, so it can only be woken.")
            if request.fork:
                return Origin(image, bake, request.snapshot, None, note.from_snapshot, note.sandbox_id)
            return Origin(image, bake, request.snapshot, from_snapshot=request.snapshot.ref.id)
        if note.sandbox_id != request.spec.id:
            raise InvalidArgument(f"That is not the hibernated image of sandbox {request.spec.id}.")
        return Origin(image, bake, request.snapshot, None, note.from_snapshot, note.parent_id, note)

    async def prepare_files(self, origin: Origin, workspace: Workspace) -> MachineFiles:
        """Gives the workspace its own scratch disk, and finds the files that it shares with others."""
        rootfs, (agent, source) = await together(
            self._images.rootfs(origin.image, workspace),
            self._from_bundle(origin, origin.bundle, workspace)
            if origin.bundle
            else self._from_bake(origin, workspace),
        )
        return MachineFiles(rootfs, agent, source)

    async def _from_bundle(
        self, origin: Origin, bundle: store_pb2.Access, workspace: Workspace
    ) -> tuple[Path, RestoreSource]:
        own, baked = await together(
            self._open(bundle, origin, workspace, copy_scratch=True),
            self._bake_files(origin, workspace, copy_scratch=False),
        )
        return baked["agent"], RestoreSource(own["state"], own["memory"], lazy=True)

    async def _from_bake(self, origin: Origin, workspace: Workspace) -> tuple[Path, RestoreSource]:
        capture, lazy = origin.capture, origin.bake.directory is None
        baked = await self._bake_files(origin, workspace, copy_scratch=capture is None)
        if capture is None:
            return baked["agent"], RestoreSource(baked["state"], baked["memory"], lazy)
        await in_thread(sparse.clone, capture.scratch, workspaces.scratch(workspace))
        patch = MemoryPatch(capture.memory, capture.changed)
        return baked["agent"], RestoreSource(capture.state, baked["memory"], lazy, patch)

    async def _bake_files(
        self, origin: Origin, workspace: Workspace, *, copy_scratch: bool
    ) -> dict[str, Path]:
        directory = origin.bake.directory
        if directory is None:
            return await self._open(
                origin.bake.access(origin.image.key), origin, workspace, copy_scratch=copy_scratch
            )
        if copy_scratch:
            await in_thread(sparse.clone, directory / "scratch", workspaces.scratch(workspace))
        return {name: directory / name for name in ("memory", "state", "agent")}

    async def _open(
        self, bundle: store_pb2.Access, origin: Origin, workspace: Workspace, *, copy_scratch: bool
    ) -> dict[str, Path]:
        request = store_pb2.OpenRequest(
            bundle=bundle,
            base_key=origin.image.key,
            holder=workspaces.holder(workspace),
            reader_uid=workspace.uid,
            copy_to={"scratch": str(workspaces.scratch(workspace))} if copy_scratch else {},
        )
        opened = await self._store.Open(request, timeout=TRANSFER_SECONDS)
        return {name: Path(path) for name, path in opened.paths.items()}

    async def _note(self, caller: Caller, snapshot: store_pb2.Access, image: Image) -> SnapshotNote:
        name = snapshot.ref.id
        if snapshot.ref.org_id != caller.tenant.org_id:
            raise NotFound(f"There is no snapshot {name}.")
        stored = await self._store.Stat(store_pb2.StatRequest(bundle=snapshot))
        try:
            note = SnapshotNote.model_validate_json(stored.bundle.metadata)
        except ValidationError:
            raise NotSupported(f"Snapshot {name} is in a format that this host cannot read.") from None
        if note.bake.generation != image.generation:
            raise InvalidArgument(f"Snapshot {name} does not descend from generation {image.generation}.")
        if note.compatibility != self._compatibility:
            raise Conflict(
                f"Snapshot {name} was taken with [{note.compatibility}], and this host has "
                f"[{self._compatibility}]. Restore it on a host like the first, or install that VMM here.",
                code="snapshot_incompatible",
            )
        return note

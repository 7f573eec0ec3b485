"""What a sandbox starts from: its image's bake, a stored snapshot, or a capture of its parent."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from stockade_hostd.copies.capture import Capture
from stockade_hostd.host import sparse, workspaces
from stockade_hostd.host.admission import Admission
from stockade_hostd.host.workspaces import Workspaces
from stockade_hostd.images.bakes import Bake, Bakes
from stockade_hostd.images.generations import TRANSFER_SECONDS, Image, Images
from stockade_hostd.images.sizes import Size
from stockade_hostd.peers import Snapshotd
from stockade_hostd.state.records import History, VolumeRecord
from stockade_hostd.steps import in_thread, together
from stockade_hostd.vmm import compatibility
from stockade_hostd.vmm.protocol import Driver, MemoryPatch, RestoreSource, VmmIdentity, Workspace
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_protos.host.v1.host_pb2 import CreateSandboxRequest
from stockade_protos.snapshot.v1 import store_pb2
from stockade_services.errors import Conflict, InvalidArgument, NotFound, NotSupported


class SnapshotNote(BaseModel):
    """What hostd seals into a snapshot beside its files. Format 2 is a snapshot with no memory."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    format: Literal[1, 2] = 1
    compatibility: str
    cpu_features: str = ""
    bake: Bake
    sandbox_id: str
    created_at: float
    from_snapshot: str
    parent_id: str
    volumes: list[VolumeRecord]
    # Why it has no memory, if it has none.
    memory_lost: str = ""
    sealed_env: bytes = b""
    history: History = History()
    # None in a snapshot from before sandboxes had sizes of their own. It has its image's.
    size: Size | None = None


@dataclass(frozen=True)
class Origin:
    image: Image
    bake: Bake
    # The VMM to run it with.
    vmm: VmmIdentity
    # At most one of these two. A capture is of a machine that was itself restored from the bake.
    bundle: store_pb2.Access | None = field(default=None, repr=False)
    capture: Capture | None = None
    # For the record.
    from_snapshot: str = ""
    parent_id: str = ""
    sealed_env: bytes = b""
    # Set for a wake: what the sandbox was when it hibernated.
    woken: SnapshotNote | None = None
    # Set to boot from the bundle's disk: why its memory is not restored.
    memory_lost: str = ""
    # The VMM, kernel or processor is not exactly the one that saved the bundle.
    patched: bool = False

    @property
    def served(self) -> bool:
        return (self.bundle is not None and not self.memory_lost) or self.bake.directory is None


@dataclass(frozen=True)
class MachineFiles:
    rootfs: Path
    agent: Path
    # None for a boot from disk.
    source: RestoreSource | None


class Origins:
    def __init__(
        self,
        driver: Driver,
        images: Images,
        bakes: Bakes,
        workspaces: Workspaces,
        admission: Admission,
        store: Snapshotd,
    ) -> None:
        self._current = driver.identity
        self._installed = (driver.identity, *driver.earlier)
        self._images = images
        self._bakes = bakes
        self._workspaces = workspaces
        self._admission = admission
        self._store = store
        # Snapshots from before a patch whose state the VMM has refused after all.
        self.refused: set[str] = set()

    async def resolve(self, request: CreateSandboxRequest) -> Origin:
        image = await self._images.verified(request.caller, request.image)
        if not request.HasField("snapshot"):
            if request.wake:
                raise InvalidArgument("A wake needs the sandbox's hibernated image.")
            if request.image.HasField("size"):
                image = image.sized(Size.model_validate(request.image.size, from_attributes=True))
            return Origin(
                image, await self._bakes.current(request.caller, image, bounded=True), self._current
            )
        note = await self._note(request.caller, request.snapshot, image)
        if request.wake and note.sandbox_id != request.spec.id:
            raise InvalidArgument(f"That is not the hibernated image of sandbox {request.spec.id}.")
        if note.volumes and not request.wake:
            raise Conflict("This image is of a sandbox with volumes, so it can only be woken.")
        origin = await self._memory_or_disk(request, image.sized(note.size), note)
        if request.wake:
            return replace(origin, from_snapshot=note.from_snapshot, parent_id=note.parent_id, woken=note)
        if request.fork:
            return replace(origin, from_snapshot=note.from_snapshot, parent_id=note.sandbox_id)
        return replace(origin, from_snapshot=request.snapshot.ref.id)

    def vmm_for_fork(self, parent: VmmIdentity | None) -> VmmIdentity:
        if vmm := compatibility.restorer(parent, self._installed):
            return vmm
        raise Conflict(
            f"The parent runs on [{compatibility.exact(parent) if parent else 'another kind of machine'}], "
            f"and a fork would run on [{compatibility.exact(self._current)}]. Hibernate and wake it first.",
            code="snapshot_incompatible",
        )

    async def prepare_files(self, origin: Origin, workspace: Workspace) -> MachineFiles:
        """Gives the workspace its own scratch disk, and finds the files that it shares with others."""
        rootfs, (agent, source) = await together(
            self._images.rootfs(origin.image, workspace),
            self._from_bundle(origin, origin.bundle, workspace)
            if origin.bundle
            else self._from_bake(origin, workspace),
        )
        return MachineFiles(rootfs, agent, source and replace(source, vmm_version=origin.vmm.version))

    async def _memory_or_disk(
        self, request: CreateSandboxRequest, image: Image, note: SnapshotNote
    ) -> Origin:
        saved, bundle = compatibility.parse(note.compatibility, note.cpu_features), request.snapshot
        vmm = self.vmm_for_fork(saved) if request.fork else compatibility.restorer(saved, self._installed)
        lost = note.memory_lost or ("not_kept" if request.disk_only else "")
        if vmm and not lost and bundle.ref.id not in self.refused:
            patched = compatibility.exact(vmm) != note.compatibility
            bake = self._bakes.local(note.bake)
            return Origin(image, bake, vmm, bundle, sealed_env=note.sealed_env, patched=patched)
        # It boots with today's kernel and agent, so its later snapshots are differences from today's bake.
        bake, lost = await self._bakes.current(request.caller, image), lost or "incompatible_host"
        return Origin(image, bake, self._current, bundle, sealed_env=note.sealed_env, memory_lost=lost)

    async def _from_bundle(
        self, origin: Origin, bundle: store_pb2.Access, workspace: Workspace
    ) -> tuple[Path, RestoreSource | None]:
        holder = workspaces.holder(workspace, "disk" if origin.memory_lost else "")
        own, baked = await together(
            self._open(bundle, origin, workspace, holder, copy_scratch=True),
            self._bake_files(origin, workspace, copy_scratch=False),
        )
        if origin.memory_lost:
            await self._workspaces.release_bundles(holder)
            return baked["agent"], None
        return baked["agent"], RestoreSource(own["state"], own["memory"], lazy=True)

    async def _from_bake(self, origin: Origin, workspace: Workspace) -> tuple[Path, RestoreSource | None]:
        capture, lazy = origin.capture, origin.bake.directory is None
        baked = await self._bake_files(origin, workspace, copy_scratch=capture is None)
        if capture is None:
            return baked["agent"], RestoreSource(baked["state"], baked["memory"], lazy)
        await in_thread(sparse.clone, capture.scratch, workspaces.scratch(workspace), capture.check_room)
        patch = MemoryPatch(capture.memory, capture.changed)
        return baked["agent"], RestoreSource(capture.state, baked["memory"], lazy, patch)

    async def _bake_files(
        self, origin: Origin, workspace: Workspace, *, copy_scratch: bool
    ) -> dict[str, Path]:
        directory = origin.bake.directory
        if directory is None:
            bundle, holder = origin.bake.access(origin.image.key), workspaces.holder(workspace)
            return await self._open(bundle, origin, workspace, holder, copy_scratch=copy_scratch)
        if copy_scratch:
            await in_thread(sparse.clone, directory / "scratch", workspaces.scratch(workspace))
        return {name: directory / name for name in ("memory", "state", "agent")}

    async def _open(
        self,
        bundle: store_pb2.Access,
        origin: Origin,
        workspace: Workspace,
        holder: str,
        *,
        copy_scratch: bool,
    ) -> dict[str, Path]:
        request = store_pb2.OpenRequest(
            bundle=bundle,
            base_key=origin.image.key,
            holder=holder,
            reader_uid=workspace.uid,
            copy_to={"scratch": str(workspaces.scratch(workspace))} if copy_scratch else {},
            keep_free_bytes=self._admission.reserved_disk_bytes,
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
        return note

"""Durable volumes while they are on this host: one plain file each, behind a machine's volume slot."""

import asyncio
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from stockade_hostd.host import sparse, workspaces
from stockade_hostd.host.admission import Admission
from stockade_hostd.host.layout import Layout
from stockade_hostd.host.workspaces import Workspaces
from stockade_hostd.images.generations import TRANSFER_SECONDS
from stockade_hostd.peers import Snapshotd
from stockade_hostd.state.records import VOLUME_DEVICES, VolumeRecord
from stockade_hostd.state.registry import Registry
from stockade_hostd.state.sandbox import Sandbox
from stockade_hostd.steps import in_thread, needing_space
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_protos.host.v1.host_pb2 import DetachVolumeRequest, DetachVolumeResponse, ParkedVolume, Volume
from stockade_protos.snapshot.v1 import store_pb2
from stockade_services.errors import AlreadyExists, Conflict, InvalidArgument, NotFound, StockadeError
from stockade_services.files import sync

_VOLUME_ID = re.compile(r"[A-Za-z0-9][\w-]{0,127}", re.ASCII)
_SMALLEST_BYTES, _LARGEST_BYTES = 1 << 20, 1 << 42
_GUEST_SECONDS = 60.0
_REPLAY = "/dev/.stockade-replay"
_BUSYBOX = "/.stockade/agent/busybox"


class Volumes:
    """Callers of `attach` hold the sandbox's lock, or are its start."""

    def __init__(
        self,
        layout: Layout,
        registry: Registry,
        workspaces: Workspaces,
        admission: Admission,
        store: Snapshotd,
    ) -> None:
        self._admission = admission
        self._root = layout.volumes
        self._registry = registry
        self._workspaces = workspaces
        self._store = store

    async def attach_all(
        self, sandbox: Sandbox, caller: Caller, volumes: Sequence[Volume], earlier: Sequence[VolumeRecord]
    ) -> None:
        """After a boot from disk, each is in the slot that it had `earlier`."""
        slots = {volume.id: volume.slot for volume in earlier}
        for volume in volumes:
            await self.attach(sandbox, caller, volume, slots.get(volume.id))

    async def attach(
        self, sandbox: Sandbox, caller: Caller, volume: Volume, slot: int | None = None
    ) -> VolumeRecord:
        check_volumes([volume])
        record = sandbox.record
        if record.state == "paused":
            raise sandbox.paused()
        if any(other.id == volume.id for other in record.volumes):
            raise AlreadyExists(f"Sandbox {sandbox.id} has volume {volume.id} already.")
        free = set(range(len(VOLUME_DEVICES))) - {other.slot for other in record.volumes if not other.parked}
        if not free:
            raise Conflict(
                f"A sandbox can have {len(VOLUME_DEVICES)} volumes at most.", code="too_many_volumes"
            )
        attached = VolumeRecord(
            id=volume.id, slot=min(free) if slot is None else slot, read_only=volume.read_only
        )
        try:
            path = await self._fetch(sandbox, volume)
            # Not before the copy is whole: after a crash, what the record names is stored as the volume.
            record.volumes.append(attached)
            await sandbox.machine.replace_disk(workspaces.volume_disk(attached.slot, path))
            await _mount(sandbox, attached, volume, path.stat().st_size)
        except BaseException:
            with suppress(StockadeError):
                await sandbox.machine.replace_disk(
                    workspaces.volume_disk(attached.slot, workspaces.placeholder(sandbox.workspace))
                )
            self._discard(sandbox, attached)
            raise
        details = {"read_only": volume.read_only, "version": volume.content.ref.version}
        about = ("volume", volume.id)
        await self._registry.commit(
            sandbox,
            sandbox.event("volume.attached", caller, action="volume.attach", details=details, about=about),
        )
        return attached

    async def bring_back(
        self, sandbox: Sandbox, volumes: Sequence[Volume], earlier: Sequence[VolumeRecord]
    ) -> dict[int, Path]:
        """For a wake: the guest still has them mounted, so each must be in its old slot before it runs."""
        by_id = {volume.id: volume for volume in volumes}
        sandbox.record.volumes = [volume.model_copy() for volume in earlier]
        return {volume.slot: await self._fetch(sandbox, by_id[volume.id]) for volume in earlier}

    async def park_all(self, sandbox: Sandbox) -> None:
        """The machine has gone. What it may have written waits to be stored; the rest is thrown away."""
        for volume in list(sandbox.record.volumes):
            if volume.read_only or sandbox.record.state == "creating":
                self._discard(sandbox, volume)
            else:
                await self._park(sandbox, volume)

    async def detach(self, request: DetachVolumeRequest) -> DetachVolumeResponse:
        caller, target = request.caller, request.store_as if request.HasField("store_as") else None
        if target:
            check_target(caller, target)
        sandbox = self._registry.find(request.sandbox_id)
        if sandbox and sandbox.record.org_id == caller.tenant.org_id:
            if sandbox.starting:
                await asyncio.wait([sandbox.starting])
            async with sandbox.lock:
                if sandbox.ending:
                    await asyncio.wait([sandbox.ending])
                if volume := next(
                    (own for own in sandbox.record.volumes if own.id == request.volume_id), None
                ):
                    return await self._detach(sandbox, caller, volume, target)
        if target:  # The answer to an earlier call may have been lost.
            with suppress(NotFound):
                bundle = (await self._store.Stat(store_pb2.StatRequest(bundle=target))).bundle
                return DetachVolumeResponse(stored=True, stored_bytes=bundle.stored_bytes)
        return DetachVolumeResponse()

    def parked(self) -> list[ParkedVolume]:
        return [
            ParkedVolume(volume_id=volume.id, sandbox_id=sandbox.id, org_id=sandbox.record.org_id)
            for sandbox in self._registry.all()
            for volume in sandbox.record.volumes
            if volume.parked
        ]

    def remove_unknown(self) -> None:
        """At start-up: removes the copies whose attachment never finished."""
        known = {
            self.path(sandbox, own.id) for sandbox in self._registry.all() for own in sandbox.record.volumes
        }
        for path in set(self._root.iterdir()) - known:
            path.unlink()

    async def _detach(
        self, sandbox: Sandbox, caller: Caller, volume: VolumeRecord, target: store_pb2.Access | None
    ) -> DetachVolumeResponse:
        if not volume.parked:
            await _unmount(sandbox, volume)
            await sandbox.machine.replace_disk(
                workspaces.volume_disk(volume.slot, workspaces.placeholder(sandbox.workspace))
            )
            await self._park(sandbox, volume)
            await self._registry.commit(sandbox)
        response = DetachVolumeResponse()
        if target and not volume.read_only:
            source = store_pb2.Source(name="disk", path=str(self.path(sandbox, volume.id)))
            request = store_pb2.SaveRequest(bundle=target, files=[source])
            saved = await self._store.Save(request, timeout=TRANSFER_SECONDS)
            response = DetachVolumeResponse(stored=True, stored_bytes=saved.bundle.stored_bytes)
        self._discard(sandbox, volume)
        details = {
            "read_only": volume.read_only,
            "stored": response.stored,
            "stored_bytes": response.stored_bytes,
            "version": target.ref.version if target and response.stored else "",
        }
        about = ("volume", volume.id)
        await self._registry.commit(
            sandbox,
            sandbox.event("volume.detached", caller, action="volume.detach", details=details, about=about),
        )
        return response

    async def _fetch(self, sandbox: Sandbox, volume: Volume) -> Path:
        path = self.path(sandbox, volume.id)
        with needing_space("attach a volume"):
            if volume.HasField("content"):
                await self._copy_out(sandbox, volume, path)
            else:
                self._admission.check_disk()
                await in_thread(_format, path, volume.size_bytes)
            if not volume.read_only:  # A guest's own flushes cover only what it writes.
                await in_thread(sync, path)
                await in_thread(sync, path.parent)
        return path

    async def _copy_out(self, sandbox: Sandbox, volume: Volume, path: Path) -> None:
        if volume.content.ref.org_id != sandbox.record.org_id:
            raise NotFound(f"There is no volume {volume.id}.")
        holder = workspaces.holder(sandbox.workspace, "volume")
        request = store_pb2.OpenRequest(
            bundle=volume.content,
            base_key=volume.content.key,
            holder=holder,
            copy_to={"disk": str(path)},
            keep_free_bytes=self._admission.reserved_disk_bytes,
        )
        try:
            await self._store.Open(request, timeout=TRANSFER_SECONDS)
        finally:
            await self._workspaces.release_bundles(holder)

    async def _park(self, sandbox: Sandbox, volume: VolumeRecord) -> None:
        with suppress(FileNotFoundError), self.path(sandbox, volume.id).open("rb") as file:
            os.fchown(file.fileno(), 0, 0)
            await in_thread(os.fsync, file.fileno())
        volume.parked = True

    def _discard(self, sandbox: Sandbox, volume: VolumeRecord) -> None:
        path = self.path(sandbox, volume.id)
        with suppress(FileNotFoundError):
            os.truncate(path, 0)  # A VMM that still has it open must not keep its content alive.
            path.unlink()
        sandbox.record.volumes = [other for other in sandbox.record.volumes if other is not volume]

    def path(self, sandbox: Sandbox, volume_id: str) -> Path:
        return self._root / f"{sandbox.id}.{volume_id}"


def check_target(caller: Caller, target: store_pb2.Access) -> None:
    if target.ref.kind != store_pb2.KIND_VOLUME or target.ref.org_id != caller.tenant.org_id:
        raise InvalidArgument("A volume is stored only as a sealed volume of the org that owns it.")


def check_volumes(
    volumes: Sequence[Volume], before_hibernation: Sequence[VolumeRecord] | None = None
) -> None:
    ids = {volume.id for volume in volumes}
    if len(volumes) > len(VOLUME_DEVICES) or len(ids) < len(volumes):
        raise InvalidArgument(f"A sandbox can have {len(VOLUME_DEVICES)} volumes at most, each of them once.")
    if before_hibernation is not None and ids != {volume.id for volume in before_hibernation}:
        raise Conflict("A sandbox wakes only with exactly the volumes that it had when it hibernated.")
    for volume in volumes:
        if not _VOLUME_ID.fullmatch(volume.id):
            raise InvalidArgument("A volume's id is up to 128 letters, digits, hyphens and underscores.")
        if not volume.HasField("content") and not _SMALLEST_BYTES <= volume.size_bytes <= _LARGEST_BYTES:
            raise InvalidArgument("A volume's size is between 1 MiB and 4 TiB.")
        if volume.mount_path and (not volume.mount_path.startswith("/") or "\0" in volume.mount_path):
            raise InvalidArgument("A volume's mount path is absolute.")


def _format(path: Path, size: int) -> None:
    """Makes a new filesystem. The host never reads one that a guest has written."""
    sparse.blank(path, size - size % 4096)
    options = "lazy_itable_init=1,lazy_journal_init=1,root_owner=0:0"
    command = ["mke2fs", "-q", "-F", "-t", "ext4", "-m", "0", "-O", "^resize_inode", "-E", options, str(path)]
    search = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])
    if subprocess.run(command, capture_output=True, env={"PATH": search}, timeout=300).returncode:
        raise StockadeError(
            "The host could not format the volume. Check its free space.", code="format_failed"
        )


async def _mount(sandbox: Sandbox, attached: VolumeRecord, volume: Volume, size: int) -> None:
    device = VOLUME_DEVICES[attached.slot]
    # What was stored after a crash or while in use has files that are only in its journal. The agent's
    # read-only mount would skip that, so the reader first replays it on its private copy.
    replay = (
        f"blockdev --setrw --flushbufs {device}; mkdir -p {_REPLAY}; "
        f"mount -t ext4 -o ro {device} {_REPLAY} && umount {_REPLAY}; rmdir {_REPLAY}; "
    )
    # The guest learns of the new capacity by an interrupt, a moment after the VMM.
    await _in_guest(
        sandbox,
        f"until grep -qx {size // 512} /sys/block/{Path(device).name}/size; do sleep 0.01; done; "
        f"{replay if attached.read_only else ''}"
        f"blockdev --{'setro' if attached.read_only and not volume.mount_path else 'setrw'} {device}",
        f"The guest did not take volume {volume.id}.",
    )
    if volume.mount_path:
        await sandbox.guest.mount_volume(device, volume.mount_path, attached.read_only)


async def _unmount(sandbox: Sandbox, volume: VolumeRecord) -> None:
    sandbox.require_live()
    if sandbox.record.state == "paused":
        raise sandbox.paused()
    device = VOLUME_DEVICES[volume.slot]
    await _in_guest(
        sandbox,
        f'while grep -q "^{device} " /proc/mounts; do umount {device} || exit; done; '
        f"blockdev --flushbufs {device}",
        f"Volume {volume.id} is in use in the sandbox. Stop what has it open, and try again.",
    )


async def _in_guest(sandbox: Sandbox, script: str, failure: str) -> None:
    """Runs in the agent's own BusyBox, since an image need not have these programs."""
    command = f"exec {_BUSYBOX} sh -c {shlex.quote(script)}"
    if (await sandbox.guest.run(command, timeout=_GUEST_SECONDS, user="root")).exit_code:
        raise Conflict(failure, code="volume_busy")

"""Storing a volume while it is in use: as a difference from the last whole copy, until that grows large."""

import hashlib
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

from stockade_hostd.copies.capture import Capture, new_capture
from stockade_hostd.copies.volumes import Volumes, check_target
from stockade_hostd.host import sparse
from stockade_hostd.host.admission import Admission
from stockade_hostd.host.layout import Layout
from stockade_hostd.images.generations import TRANSFER_SECONDS
from stockade_hostd.lifecycle.controls import correct_clock
from stockade_hostd.peers import Snapshotd
from stockade_hostd.state.registry import Registry
from stockade_hostd.state.sandbox import Sandbox
from stockade_hostd.steps import in_thread, needing_space
from stockade_hostd.vmm.pages import PAGE_BYTES
from stockade_protos.host.v1.host_pb2 import StoreVolumeRequest, StoreVolumeResponse
from stockade_protos.snapshot.v1 import store_pb2
from stockade_services.errors import NotFound

BLOCK_BYTES = 256 << 10
# The file's modification time is set to this at each copy, so that any write since then shows.
_UNTOUCHED = 0

Digests = dict[int, bytes]
"""Of each block of a file that is not a hole, by the block's number."""


@dataclass
class _Stored:
    """What this hostd has stored of a volume. A new hostd starts again with a whole copy."""

    latest: str = ""
    base: str = ""
    digests: Digests = field(default_factory=dict)


class Checkpoints:
    def __init__(
        self, layout: Layout, registry: Registry, volumes: Volumes, admission: Admission, store: Snapshotd
    ) -> None:
        self._layout = layout
        self._registry = registry
        self._volumes = volumes
        self._admission = admission
        self._store = store
        self._stored: WeakKeyDictionary[Sandbox, dict[str, _Stored]] = WeakKeyDictionary()

    async def store(self, request: StoreVolumeRequest) -> StoreVolumeResponse:
        """It is no use of the sandbox, which goes on getting idle."""
        check_target(request.caller, request.store_as)
        sandbox = await self._registry.started(request.caller, request.sandbox_id)
        _require_writer(sandbox, request.volume_id)
        with suppress(NotFound):
            return _reply((await self._store.Stat(store_pb2.StatRequest(bundle=request.store_as))).bundle)
        async with new_capture(self._layout, self._admission) as capture:
            return await self._store_new(sandbox, request, capture)

    async def _store_new(
        self, sandbox: Sandbox, request: StoreVolumeRequest, capture: Capture
    ) -> StoreVolumeResponse:
        path, remembered = (
            self._volumes.path(sandbox, request.volume_id),
            self._stored.setdefault(sandbox, {}),
        )
        before = remembered.get(request.volume_id, _Stored())
        if before.latest != request.latest_version:
            before = _Stored()
        try:
            async with sandbox.lock:
                _require_writer(sandbox, request.volume_id)
                await sandbox.sync()
                as_of = time.time_ns()
                if before.latest and path.stat().st_mtime_ns == _UNTOUCHED:
                    unchanged = StoreVolumeResponse()
                    unchanged.as_of.FromNanoseconds(as_of)
                    return unchanged
                with needing_space("store a volume"):
                    digests, changed = await self._copy(sandbox, path, capture, before.digests)
            save = store_pb2.SaveRequest(
                bundle=request.store_as,
                metadata=str(as_of).encode(),
                keep_free_bytes=self._admission.reserved_disk_bytes,
            )
            source, version = (
                save.files.add(name="disk", path=str(capture.scratch)),
                request.store_as.ref.version,
            )
            if before.base:
                save.base.CopyFrom(request.store_as)
                save.base.ref.version, source.base_file = before.base, "disk"
                pages = BLOCK_BYTES // PAGE_BYTES
                # A run of no pages says that none has changed, where no runs at all would not.
                source.changed_runs.extend([n for block in changed for n in (block * pages, pages)] or [0, 0])
            saved = await self._store.Save(save, timeout=TRANSFER_SECONDS)
        except BaseException:
            with suppress(FileNotFoundError):  # So that the next call does not take it for stored.
                os.utime(path)
            raise
        if not before.base:
            remembered[request.volume_id] = _Stored(version, version, digests)
        elif len(changed) * 2 <= len(digests):
            remembered[request.volume_id] = _Stored(version, before.base, before.digests)
        else:
            remembered[request.volume_id] = _Stored(version)
        return _reply(saved.bundle)

    async def _copy(
        self, sandbox: Sandbox, path: Path, capture: Capture, base: Digests
    ) -> tuple[Digests, list[int]]:
        """With reflinks the guest stands still for a moment, and without them while the volume is read."""
        await sandbox.machine.pause()
        try:
            os.utime(path, ns=(_UNTOUCHED, _UNTOUCHED))
            if not await in_thread(sparse.reflink, path, capture.scratch):
                return await in_thread(_compare, path, base, capture)
        finally:
            if sandbox.live and sandbox.record.state == "running":
                await sandbox.machine.resume()
                await correct_clock(sandbox)
        return await in_thread(_compare, capture.scratch, base)


def _require_writer(sandbox: Sandbox, volume_id: str) -> None:
    sandbox.require_live()
    if not any(own.id == volume_id and not (own.read_only or own.parked) for own in sandbox.record.volumes):
        raise NotFound(f"Sandbox {sandbox.id} does not write to volume {volume_id[:128]}.")


def _compare(path: Path, base: Digests, copy_to: Capture | None = None) -> tuple[Digests, list[int]]:
    """The file's digests and the blocks that differ from `base`, which are also copied if that is asked."""
    digests: Digests = {}
    with path.open("rb") as file, open(copy_to.scratch if copy_to else os.devnull, "r+b") as copy:
        for start, length in sparse.data_extents(file.fileno()):
            for block in range(start // BLOCK_BYTES, -(-(start + length) // BLOCK_BYTES)):
                if block not in digests:
                    data = os.pread(file.fileno(), BLOCK_BYTES, block * BLOCK_BYTES)
                    digests[block] = hashlib.sha256(data).digest()
                    if copy_to and digests[block] != base.get(block):
                        copy_to.check_room(len(data))
                        sparse.write_all(copy.fileno(), data, block * BLOCK_BYTES)
        if copy_to:
            copy.truncate(path.stat().st_size)
    return digests, sorted(block for block in {*digests, *base} if digests.get(block) != base.get(block))


def _reply(bundle: store_pb2.Bundle) -> StoreVolumeResponse:
    reply = StoreVolumeResponse(
        stored=True, stored_bytes=bundle.stored_bytes, base_version=bundle.base.version
    )
    reply.as_of.FromNanoseconds(int(bundle.metadata))
    return reply

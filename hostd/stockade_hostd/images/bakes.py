"""The bakes on this host: one boot of each generation, for this VMM, CPU, kernel and agent."""

import asyncio
import hashlib
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from stockade_guest.images import BootArtifacts, ImageBuildError, boot_artifacts
from stockade_guest.images.cache import Entry
from stockade_hostd.host import sparse
from stockade_hostd.host.admission import Admission
from stockade_hostd.host.layout import Layout, remove_tree
from stockade_hostd.images.baker import Baker, Boot
from stockade_hostd.images.generations import TRANSFER_SECONDS, Image
from stockade_hostd.images.sizes import Size, SizeLimit
from stockade_hostd.peers import Snapshotd
from stockade_hostd.settings import HostdSettings
from stockade_hostd.state.database import Database
from stockade_hostd.steps import Stopwatch, in_thread, needing_space
from stockade_hostd.vmm import compatibility
from stockade_hostd.vmm.protocol import VmmIdentity
from stockade_protos.audit.v1.ingest_pb2 import Event, Isolation
from stockade_protos.common.v1.common_pb2 import Caller, Tenant
from stockade_protos.snapshot.v1 import store_pb2
from stockade_services import guest_network
from stockade_services.errors import StockadeError, Unavailable
from stockade_services.events import Status, new_event
from stockade_services.files import sync
from stockade_services.ids import new_id
from stockade_services.outbox import Outbox
from stockade_services.tasks import Tasks

# Raise it when a bake is made differently, such as with another kind of scratch disk.
_RECIPE = 3
FILES = ("memory", "state", "scratch", "agent")
_INDEX = "bake.json"
_BAKES_AT_ONCE = 2


class Bake(BaseModel):
    format: Literal[1] = 1
    id: str
    generation: str
    org_id: str
    guest_kernel: str
    # None for the image's own.
    size: Size | None = None
    # Where its files are, if this host has them in plaintext. It never has those of an org's own image.
    directory: Path | None = Field(default=None, exclude=True)

    def access(self, image_key: bytes) -> store_pb2.Access:
        ref = store_pb2.Ref(kind=store_pb2.KIND_BAKE, org_id=self.org_id, id=self.generation, version=self.id)
        return store_pb2.Access(ref=ref, key=image_key)


class Bakes:
    def __init__(
        self,
        settings: HostdSettings,
        layout: Layout,
        identity: VmmIdentity,
        baker: Baker,
        admission: Admission,
        database: Database,
        store: Snapshotd,
        outbox: Outbox,
        tasks: Tasks,
    ) -> None:
        self._share = settings.share_bakes
        self._root = layout.images
        self._host_id = layout.host_id()
        self._identity = identity
        self._baker = baker
        self._admission = admission
        self._database = database
        self._store = store
        self._outbox = outbox
        self._tasks = tasks
        self._artifacts: BootArtifacts | None = None
        self._baking: dict[Path, tuple[asyncio.Task[None], Size | None]] = {}
        self._storing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._limit = SizeLimit(settings.max_sized_bakes)
        self._turns = asyncio.Semaphore(_BAKES_AT_ONCE)
        self._bakes = {
            index.parent: _load(index.parent) for index in self._root.glob(f"*/{'?' * 16}/{_INDEX}")
        }

    async def current(self, caller: Caller, image: Image, *, bounded: bool = False) -> Bake:
        """The bake that new sandboxes start from. Callers share one boot, which outlasts them."""
        artifacts = await self.boot_artifacts()
        place = image.directory / self._key(artifacts, image.size)
        if bounded and image.private and image.size:
            self._limit.check_room(image.manifest.template, place, self._sizes(image))
        if place not in self._bakes:
            if place not in self._baking:
                if bounded and image.size:
                    self._limit.check_queue(sum(size is not None for _, size in self._baking.values()))
                task = self._tasks.spawn(self._make(caller, image, artifacts, place), name="bake")
                task.add_done_callback(lambda _: self._baking.pop(place))
                self._baking[place] = task, image.size
            await asyncio.shield(self._baking[place][0])
        self._limit.note_use(place)
        return self._bakes[place]

    def local(self, bake: Bake) -> Bake:
        """The same bake, with its directory if this host has one."""
        for place, own in self._bakes.items():
            if own.id == bake.id:
                self._limit.note_use(place)
                return own
        return bake

    def has(self, bake: Bake) -> bool:
        return any(own.id == bake.id for own in self._bakes.values())

    def generations(self) -> list[str]:
        key = self._key(self._artifacts) if self._artifacts else None
        return sorted(bake.generation for place, bake in self._bakes.items() if place.name == key)

    async def ensure_stored(self, bake: Bake) -> None:
        """Official bakes go to object storage only when a snapshot comes to depend on one."""
        if bake.directory:
            files = [store_pb2.Source(name=name, path=str(bake.directory / name)) for name in FILES]
            request = store_pb2.SaveRequest(bundle=bake.access(b""), files=files)
            async with self._storing[bake.id]:  # Snapshots that come together would each upload it.
                await self._store.Save(request, timeout=TRANSFER_SECONDS)

    async def settled(self, generation: str) -> None:
        if unfinished := [
            task for place, (task, _) in self._baking.items() if place.parent.name == generation
        ]:
            await asyncio.wait(unfinished)

    def drop(self, generation: str) -> None:
        self._bakes = {place: bake for place, bake in self._bakes.items() if bake.generation != generation}

    async def drop_superseded(self, in_use: Callable[[], set[str]]) -> None:
        """Removes bakes for an earlier VMM, kernel or agent, once no sandbox here runs on them."""
        artifacts = await self.boot_artifacts()
        for place, bake in list(self._bakes.items()):
            if place.name != self._key(artifacts, bake.size) and bake.id not in in_use():
                self._bakes.pop(place, None)
                await in_thread(remove_tree, place)

    async def drop_surplus(self, in_use: set[str]) -> None:
        """Removes official bakes in the sizes used longest ago. Snapshots have stored theirs."""
        idle = [
            place
            for place, bake in self._bakes.items()
            if bake.size and bake.directory and bake.id not in in_use
        ]
        # All are out of the way before the first wait, in which one could be asked for again.
        moved = [
            place.rename(place.with_suffix(f".{self._bakes.pop(place).id}"))
            for place in self._limit.take_surplus(idle)
        ]
        for place in moved:
            await in_thread(remove_tree, place)

    async def boot_artifacts(self) -> BootArtifacts:
        if self._artifacts is None:
            try:
                self._artifacts = await asyncio.to_thread(boot_artifacts)
            except ImageBuildError as error:
                raise Unavailable(f"The host has no guest kernel: {error}", code="no_guest_kernel") from error
        return self._artifacts

    def _sizes(self, image: Image) -> dict[Path, Size]:
        sizes = {place: bake.size for place, bake in self._bakes.items()}
        sizes |= {place: size for place, (_, size) in self._baking.items()}
        return {place: size for place, size in sizes.items() if size and place.parent == image.directory}

    def _key(self, artifacts: BootArtifacts, size: Size | None = None) -> str:
        made_with = f"{compatibility.exact(self._identity)} {artifacts.digest} {_RECIPE}{size or ''}"
        return hashlib.sha256(made_with.encode()).hexdigest()[:16]

    async def _make(self, caller: Caller, image: Image, artifacts: BootArtifacts, place: Path) -> None:
        # An official bake serves every org, so it is the platform's business and in no tenant's log.
        owner = Tenant(org_id=image.manifest.org_id)
        if caller.tenant.org_id == owner.org_id:
            owner = caller.tenant
        caller = Caller(tenant=owner, actor=caller.actor, request_id=caller.request_id)
        sharing = self._share and not image.private and not image.size
        shared = Entry("bake", image.generation, place.name) if sharing else None
        partial = place.with_suffix(".partial")
        try:
            with needing_space("bake an image"):
                await in_thread(_renew, partial)
                if shared and shared.exists():
                    await in_thread(_link_files, shared.path, partial)
                    reused = _load(partial).id
                    await self._outbox.post(self._event("bake.reused", caller, image, artifacts, reused))
                else:
                    async with self._limit.turn if image.size else nullcontext(), self._turns:
                        await self._bake(caller, image, artifacts, partial)
                    if shared:
                        with suppress(ImageBuildError):  # A read-only cache only costs the next home a boot.
                            await in_thread(shared.ensure, lambda out: _link_files(partial, out))
                partial.rename(place)
                # A sandbox that outlives a power cut must find its bake again.
                await in_thread(sync, place)
                await in_thread(sync, place.parent)
        finally:
            await in_thread(remove_tree, partial)
        self._bakes[place] = _load(place)

    async def _bake(self, caller: Caller, image: Image, artifacts: BootArtifacts, out: Path) -> None:
        self._admission.check(image.manifest.cpu, image.manifest.memory_mb)
        machine_id, watch = new_id("bake"), Stopwatch()

        def event(name: str, status: Status, reason: str = "", **details: object) -> Event:
            return self._event(name, caller, image, artifacts, machine_id, status, reason, details)

        interrupted = event("bake.failed", "failed", "interrupted")
        await self._database.add_job(machine_id, "post", interrupted.SerializeToString())
        try:
            await self._outbox.record(event("bake.started", "started"))
            async with self._baker.boot(machine_id, caller, image, artifacts) as boot:
                bake = await self._keep(boot, image, artifacts, out)
        except Exception as error:
            reason = error.code if isinstance(error, StockadeError) else "internal"
            await self._outbox.post(event("bake.failed", "failed", reason))
            await self._database.drop_job(machine_id)
            raise
        await self._outbox.post(event("bake.completed", "completed", bake=bake.id, boot_ms=watch.elapsed_ms))
        await self._database.drop_job(machine_id)

    async def _keep(self, boot: Boot, image: Image, artifacts: BootArtifacts, out: Path) -> Bake:
        bake = Bake(
            id="b" + await in_thread(_digest, boot.memory, boot.state),
            generation=image.generation,
            org_id=image.manifest.org_id,
            guest_kernel=artifacts.kernel_version,
            size=image.size,
        )
        sources = dict(zip(FILES, (boot.memory, boot.state, boot.scratch, artifacts.agent_disk), strict=True))
        if image.private:
            files = [store_pb2.Source(name=name, path=str(path)) for name, path in sources.items()]
            request = store_pb2.SaveRequest(bundle=bake.access(image.key), files=files)
            await self._store.Save(request, timeout=TRANSFER_SECONDS)
        else:
            await in_thread(sparse.share, sources.pop("agent"), out / "agent")
            for name, path in sources.items():
                await in_thread(sparse.compact, path, out / name)
                (out / name).chmod(0o444)
        with (out / _INDEX).open("w") as index:
            print(bake.model_dump_json(), file=index, flush=True)
            await in_thread(os.fsync, index.fileno())
        return bake

    def _event(
        self,
        name: str,
        caller: Caller,
        image: Image,
        artifacts: BootArtifacts,
        bake_id: str,
        status: Status = "completed",
        reason: str = "",
        details: dict[str, object] | None = None,
    ) -> Event:
        event = new_event(
            name,
            caller,
            action="template.bake",
            resource=("bake", bake_id),
            status=status,
            reason=reason,
            details={
                "vmm_version": self._identity.version,
                "boot_digest": artifacts.digest,
                "vcpus": image.manifest.cpu,
                "memory_mib": image.manifest.memory_mb,
                "disk_mib": image.manifest.disk_mb,
                **(details or {}),
            },
        )
        event.host = self._host_id
        event.image.template, event.image.generation = image.manifest.template, image.generation
        event.isolation.CopyFrom(
            Isolation(
                boundary=self._identity.boundary,
                guest_kernel=artifacts.kernel_version,
                network=guest_network.NETWORK_KIND,
                egress_policy="deny-all",
                shared_with_other_tenants=True,
            )
        )
        return event


def _load(directory: Path) -> Bake:
    bake = Bake.model_validate_json((directory / _INDEX).read_bytes())
    return bake if bake.org_id else bake.model_copy(update={"directory": directory})


def _renew(directory: Path) -> None:
    remove_tree(directory)
    directory.mkdir()


def _link_files(source: Path, target: Path) -> None:
    for name in (*FILES, _INDEX):
        sparse.share(source / name, target / name)


def _digest(*paths: Path) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            for start, length in sparse.data_extents(file.fileno()):
                digest.update(f"{start}+{length}".encode())
                for offset in range(start, start + length, 1 << 20):
                    digest.update(os.pread(file.fileno(), min(1 << 20, start + length - offset), offset))
    return digest.hexdigest()[:24]

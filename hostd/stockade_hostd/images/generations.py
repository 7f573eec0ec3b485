"""The template generations on this host. None is used until its signature and its content are verified."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from stockade_guest.images.manifest import Manifest
from stockade_guest.images.signing import TRUSTED_KEYS_FILE, UntrustedImage, verify_generation, verify_rootfs
from stockade_hostd.host import sparse
from stockade_hostd.host.layout import Layout, remove_tree
from stockade_hostd.host.workspaces import holder
from stockade_hostd.images.sizes import Size
from stockade_hostd.peers import Snapshotd
from stockade_hostd.settings import HostdSettings
from stockade_hostd.steps import in_thread, needing_space
from stockade_hostd.vmm.protocol import Workspace
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_protos.host.v1.host_pb2 import ImageRef
from stockade_protos.snapshot.v1 import store_pb2
from stockade_services.errors import NotFound, PermissionDenied
from stockade_services.events import new_event
from stockade_services.outbox import Outbox

TRANSFER_SECONDS = 3600.0


@dataclass(frozen=True)
class Image:
    manifest: Manifest
    generation: str
    directory: Path
    key: bytes = field(repr=False)
    # Set if `manifest` has another size than the signed one, whose name `generation` remains.
    size: Size | None = None

    def sized(self, size: Size | None) -> "Image":
        if size in (None, Size.of(self.manifest)):
            return self
        return replace(self, manifest=self.manifest.model_copy(update=dict(size or {})), size=size)

    @property
    def private(self) -> bool:
        """An org's own image never lies on this host's disk in plaintext: snapshotd serves it."""
        return bool(self.manifest.org_id)

    @property
    def access(self) -> store_pb2.Access:
        ref = store_pb2.Ref(kind=store_pb2.KIND_GENERATION, org_id=self.manifest.org_id, id=self.generation)
        return store_pb2.Access(ref=ref, key=self.key)


class Images:
    def __init__(self, settings: HostdSettings, layout: Layout, store: Snapshotd, outbox: Outbox) -> None:
        self._trusted_keys = settings.trusted_keys or settings.home.path / TRUSTED_KEYS_FILE
        self._root = layout.images
        self._host_id = layout.host_id()
        self._store = store
        self._outbox = outbox
        self._arriving: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def verified(self, caller: Caller, ref: ImageRef) -> Image:
        generation = ""
        try:
            manifest = verify_generation(ref.manifest, ref.signature, self._trusted_keys)
            generation = manifest.generation
            if manifest.org_id and caller.tenant.org_id not in ("", manifest.org_id):
                raise NotFound("There is no such template.", code="template_not_found")
            image = Image(manifest, generation, self._root / generation, ref.data_key)
            if not (image.directory / "verified").exists():
                async with self._arriving[generation]:
                    await self._receive(image)
        except UntrustedImage as error:
            await self._record_rejection(caller, generation)
            raise PermissionDenied(f"{error} The host refuses it.", code="image_untrusted") from error
        return image

    async def rootfs(self, image: Image, workspace: Workspace) -> Path:
        """Readable by the workspace's VMM, until the workspace's bundles are released."""
        if not image.private:
            return image.directory / "rootfs"
        request = store_pb2.OpenRequest(
            bundle=image.access, holder=holder(workspace), reader_uid=workspace.uid
        )
        return Path((await self._store.Open(request, timeout=TRANSFER_SECONDS)).paths["rootfs"])

    async def remove(self, generation: str) -> None:
        async with self._arriving[generation]:
            (self._root / generation / "verified").unlink(missing_ok=True)
            await in_thread(remove_tree, self._root / generation)

    async def _receive(self, image: Image) -> None:
        if (image.directory / "verified").exists():
            return
        name = f"verify-{image.generation}"
        request = store_pb2.OpenRequest(bundle=image.access, holder=name)
        opened = await self._store.Open(request, timeout=TRANSFER_SECONDS)
        try:
            if "rootfs" not in opened.paths:
                raise UntrustedImage(f"Generation {image.generation} has no root filesystem.")
            with needing_space("keep an image"):
                await in_thread(_verify_and_keep, image, Path(opened.paths["rootfs"]))
        finally:
            await self._store.Release(store_pb2.ReleaseRequest(holder=name))

    async def _record_rejection(self, caller: Caller, generation: str) -> None:
        event = new_event(
            "template.rejected",
            caller,
            action="template.verify",
            resource=("generation", generation or "unverified"),
            status="denied",
            reason="digest_mismatch" if generation else "bad_signature",
        )
        event.host, event.image.generation = self._host_id, generation
        await self._outbox.post(event)


def _verify_and_keep(image: Image, rootfs: Path) -> None:
    remove_tree(image.directory)
    image.directory.mkdir()
    try:
        if not image.private:
            # What is checked is the file that guests will get, whatever later takes the place of the source.
            sparse.share(rootfs, image.directory / "rootfs")
            rootfs = image.directory / "rootfs"
        verify_rootfs(image.manifest, rootfs)
    except BaseException:
        remove_tree(image.directory)
        raise
    (image.directory / "verified").touch()

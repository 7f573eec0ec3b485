"""Keeps images, build inputs and cached steps in snapshotd, sealed when they are an org's."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from stockade_gateway.core.peers import Peers
from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.keys.keyring import Keyring
from stockade_protos.snapshot.v1 import store_pb2 as store
from stockade_protos.snapshot.v1.store_pb2_grpc import StoreServiceStub

_CHUNK = 1 << 20
_DEADLINE = 3600.0


def generation_ref(org_id: str, generation: str) -> store.Ref:
    return store.Ref(kind=store.KIND_GENERATION, org_id=org_id, id=generation)


def blob_ref(org_id: str, blob: str) -> store.Ref:
    return store.Ref(kind=store.KIND_BLOB, org_id=org_id, id=blob)


class ImageStorage:
    """An org's bundle is sealed with the data key that has the bundle's id."""

    def __init__(self, settings: GatewaySettings, peers: Peers, keyring: Keyring) -> None:
        self._keyring, self._store = keyring, StoreServiceStub(peers.channel("snapshotd"))
        self._is_local = settings.peer("snapshotd").startswith("unix:")

    async def put(self, ref: store.Ref, files: Mapping[str, Path]) -> None:
        key = await self._keyring.create(ref.org_id, ref.id) if ref.org_id else b""
        bundle = store.Access(ref=ref, key=key)
        if self._is_local:
            sources = [store.Source(name=name, path=str(path)) for name, path in files.items()]
            await self._store.Save(store.SaveRequest(bundle=bundle, files=sources), timeout=_DEADLINE)
        else:
            await self._store.Upload(_parts(bundle, files), timeout=_DEADLINE)

    async def get(self, ref: store.Ref, name: str, destination: Path) -> None:
        request = store.DownloadRequest(bundle=store.Access(ref=ref, key=await self.key(ref)), name=name)
        with destination.open("wb") as file:
            async for part in self._store.Download(request, timeout=_DEADLINE):
                await asyncio.to_thread(file.write, part.data)

    async def key(self, ref: store.Ref) -> bytes:
        return await self._keyring.open(ref.org_id, ref.id) if ref.org_id else b""


async def chunks(path: Path) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        while chunk := await asyncio.to_thread(file.read, _CHUNK):
            yield chunk


async def _parts(bundle: store.Access, files: Mapping[str, Path]) -> AsyncIterator[store.UploadRequest]:
    yield store.UploadRequest(bundle=bundle)
    for name, path in files.items():
        async for chunk in chunks(path):
            yield store.UploadRequest(name=name, data=chunk)
    yield store.UploadRequest(last=True)

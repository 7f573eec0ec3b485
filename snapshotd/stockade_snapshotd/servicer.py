"""StoreService: each call runs one use case in a thread."""

import asyncio
import contextvars
import os
import tempfile
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor
from contextlib import ExitStack
from pathlib import Path
from typing import IO, ParamSpec, TypeVar

from stockade_protos.snapshot.v1 import store_pb2 as pb
from stockade_protos.snapshot.v1.store_pb2_grpc import StoreServiceServicer
from stockade_services.errors import InvalidArgument, TooLarge
from stockade_services.files import full_disk_is_an_error
from stockade_services.serving import Context
from stockade_services.tasks import to_completion
from stockade_snapshotd.bundles import Bundles, check_files
from stockade_snapshotd.pages import write_sparse
from stockade_snapshotd.refs import check_access

P = ParamSpec("P")
T = TypeVar("T")
MAX_UPLOAD_BYTES = 256 << 30


class StoreServicer(StoreServiceServicer):
    def __init__(self, bundles: Bundles, threads: Executor, spool: Path) -> None:
        self._bundles = bundles
        self._threads = threads
        self._spool = spool

    async def Save(self, request: pb.SaveRequest, context: Context) -> pb.SaveResponse:
        return pb.SaveResponse(bundle=await self._run(self._bundles.save, request))

    async def Upload(self, parts: AsyncIterator[pb.UploadRequest], context: Context) -> pb.UploadResponse:
        request = pb.SaveRequest()
        files: dict[str, IO[bytes]] = {}
        received, complete = 0, False
        with ExitStack() as spooled, full_disk_is_an_error(self._spool):
            async for part in parts:
                if not request.HasField("bundle"):
                    check_access(part.bundle)
                    request = pb.SaveRequest(bundle=part.bundle, metadata=part.metadata)
                if (received := received + len(part.data)) > MAX_UPLOAD_BYTES:
                    raise TooLarge(f"An upload is at most {MAX_UPLOAD_BYTES >> 30} GiB.")
                if (part.name or part.data) and part.name not in files:
                    check_files([*files, part.name], request.metadata)
                    # It has no name, so it cannot outlive this call, even through a crash.
                    files[part.name] = spooled.enter_context(tempfile.TemporaryFile(dir=self._spool))
                if part.data:
                    await self._run(_append, files[part.name].fileno(), part.data)
                complete = part.last
            # gRPC ends the stream of a cancelled call just as it ends a complete one.
            if not complete:
                raise InvalidArgument("The upload ended before its last message, so nothing was stored.")
            for name, file in files.items():
                request.files.add(name=name, path=f"/proc/self/fd/{file.fileno()}")
            return pb.UploadResponse(bundle=await self._run(self._bundles.save, request))

    async def Stat(self, request: pb.StatRequest, context: Context) -> pb.StatResponse:
        return pb.StatResponse(bundle=await self._run(self._bundles.stat, request.bundle))

    async def Open(self, request: pb.OpenRequest, context: Context) -> pb.OpenResponse:
        bundle, paths = await self._run(self._bundles.open, request)
        return pb.OpenResponse(bundle=bundle, paths=paths)

    async def Download(
        self, request: pb.DownloadRequest, context: Context
    ) -> AsyncIterator[pb.DownloadResponse]:
        parts = self._bundles.stream(request.bundle, request.base_key, request.name)
        try:
            while data := await self._run(lambda: next(parts, b"")):
                yield pb.DownloadResponse(data=data)
        finally:
            parts.close()

    async def Release(self, request: pb.ReleaseRequest, context: Context) -> pb.ReleaseResponse:
        return pb.ReleaseResponse(fault=await self._run(self._bundles.pager.release, request.holder))

    async def Evict(self, request: pb.EvictRequest, context: Context) -> pb.EvictResponse:
        return pb.EvictResponse(files_removed=await self._run(self._bundles.evict, request.ref))

    async def Shred(self, request: pb.ShredRequest, context: Context) -> pb.ShredResponse:
        return pb.ShredResponse(objects_removed=await self._run(self._bundles.shred, request.ref))

    async def Status(self, request: pb.StatusRequest, context: Context) -> pb.StatusResponse:
        return pb.StatusResponse(
            store_kind=self._bundles.store.kind,
            store_location=self._bundles.store.location,
            cache_bytes=await self._run(self._bundles.cache.used_bytes),
            cache_budget_bytes=self._bundles.cache.budget,
            served=await self._run(self._bundles.pager.status),
        )

    async def DropCache(self, request: pb.DropCacheRequest, context: Context) -> pb.DropCacheResponse:
        await self._run(self._bundles.pager.close_idle)
        await self._run(self._bundles.cache.remove, "")
        return pb.DropCacheResponse()

    async def _run(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """A thread cannot be cancelled, so a cancelled call keeps its files open until the thread ends."""
        context = contextvars.copy_context()

        async def in_thread() -> T:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._threads, lambda: context.run(work, *args, **kwargs))

        return await to_completion(in_thread())


def _append(fd: int, data: bytes) -> None:
    size = os.fstat(fd).st_size
    write_sparse(fd, data, size)
    os.ftruncate(fd, size + len(data))

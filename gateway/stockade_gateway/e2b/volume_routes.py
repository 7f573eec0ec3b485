"""E2B's volumes, and the calls on their content."""

import posixpath
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from pydantic import Field

from stockade_gateway.core.principal import Principal
from stockade_gateway.e2b.face import Message, new_router
from stockade_gateway.e2b.file_routes import file_response
from stockade_gateway.e2b.tokens import Purpose, Tokens
from stockade_gateway.e2b.volume_content import Mounted, VolumeContent
from stockade_gateway.guests.files import Files
from stockade_gateway.http.limits import streams_body
from stockade_gateway.http.sse import Stream
from stockade_gateway.identity.dependencies import SandboxUser, offered_key, source_ip
from stockade_gateway.volumes.catalog import no_such_volume
from stockade_gateway.volumes.lifecycle import Volumes
from stockade_gateway.volumes.model import VolumeInfo
from stockade_gateway.volumes.requests import NewVolume
from stockade_protos.host.v1 import guest_pb2 as pb
from stockade_services.errors import AlreadyExists, InvalidArgument, NotFound

_TYPES = {pb.FILE_TYPE_FILE: "file", pb.FILE_TYPE_DIRECTORY: "directory"}


class Attributes(Message):
    uid: int | None = Field(None, ge=0, lt=1 << 31)
    gid: int | None = Field(None, ge=0, lt=1 << 31)
    mode: int | None = Field(None, ge=0, le=0o7777)


class Creation(Attributes):
    path: str
    force: bool = False


def routes(volumes: Volumes, content: VolumeContent, files: Files, tokens: Tokens) -> APIRouter:
    router = new_router()

    async def holder(request: Request, volume_id: str) -> Principal:
        token = offered_key(request) or ""
        if principal := await tokens.holder(volume_id, Purpose.VOLUME, token, source_ip(request)):
            return principal
        raise no_such_volume()

    Holder = Annotated[Principal, Depends(holder)]

    async def with_token(principal: Principal, row: VolumeInfo) -> dict[str, str]:
        token = await tokens.issue(principal, "volume", row.id)
        return {"volumeID": row.id, "name": row.name, "token": token(Purpose.VOLUME)}

    @router.post("/volumes", status_code=201)
    async def create(principal: SandboxUser, body: NewVolume) -> dict[str, str]:
        return await with_token(principal, await volumes.create(principal, body))

    @router.get("/volumes")
    async def list_volumes(principal: SandboxUser) -> list[dict[str, str]]:
        return [{"volumeID": row.id, "name": row.name} for row in await volumes.find(principal)]

    @router.get("/volumes/{volume_id}")
    async def describe(principal: SandboxUser, volume_id: str) -> dict[str, str]:
        return await with_token(principal, await volumes.get(principal, volume_id))

    @router.delete("/volumes/{volume_id}", status_code=204)
    async def destroy(principal: SandboxUser, volume_id: str) -> None:
        await volumes.delete(principal, volume_id)

    @router.get("/volumecontent/{volume_id}/path")
    async def stat(principal: Holder, volume_id: str, path: str) -> dict[str, object]:
        async with content.mounted(principal, volume_id, writing=False) as volume:
            return await _stat(volume, volume.inside(path))

    @router.patch("/volumecontent/{volume_id}/path")
    async def change(principal: Holder, volume_id: str, path: str, body: Attributes) -> dict[str, object]:
        async with content.mounted(principal, volume_id, writing=True) as volume:
            await _stat(volume, volume.inside(path))
            await volume.change(volume.inside(path), body.uid, body.gid, body.mode)
            return await _stat(volume, volume.inside(path))

    @router.delete("/volumecontent/{volume_id}/path", status_code=204)
    async def remove(principal: Holder, volume_id: str, path: str) -> None:
        async with content.mounted(principal, volume_id, writing=True) as volume:
            if volume.inside(path) == volume.root:
                raise InvalidArgument("A volume's root cannot be removed. Destroy the volume instead.")
            await files.remove(principal, volume.sandbox_id, volume.inside(path), recursive=True)

    @router.get("/volumecontent/{volume_id}/dir")
    async def list_directory(
        principal: Holder, volume_id: str, path: str, depth: Annotated[int, Query(ge=1, le=1000)] = 1
    ) -> list[dict[str, object]]:
        async with content.mounted(principal, volume_id, writing=False) as volume:
            found = await files.list_directory(principal, volume.sandbox_id, volume.inside(path), depth=depth)
            return [_entry(volume, entry) for entry in found]

    @router.post("/volumecontent/{volume_id}/dir", status_code=201)
    async def make_directory(
        principal: Holder, volume_id: str, query: Annotated[Creation, Query()]
    ) -> dict[str, object]:
        async with content.mounted(principal, volume_id, writing=True) as volume:
            path = volume.inside(query.path)
            if not query.force:
                await _stat(volume, posixpath.dirname(path))
                await _refuse_existing(volume, path)
            await files.make_directory(principal, volume.sandbox_id, path)
            await volume.change(path, query.uid, query.gid, query.mode)
            return await _stat(volume, path)

    @router.put("/volumecontent/{volume_id}/file", status_code=201)
    @streams_body
    async def write(
        principal: Holder, volume_id: str, request: Request, query: Annotated[Creation, Query()]
    ) -> dict[str, object]:
        async with content.mounted(principal, volume_id, writing=True) as volume:
            path = volume.inside(query.path)
            if not query.force:
                await _refuse_existing(volume, path)
            await files.write(principal, volume.sandbox_id, path, request.stream(), mode=query.mode)
            await volume.change(path, query.uid, query.gid, None)
            return await _stat(volume, path)

    @router.get("/volumecontent/{volume_id}/file")
    async def read(principal: Holder, volume_id: str, path: str) -> Stream:
        async def body() -> AsyncGenerator[bytes, None]:
            async with content.mounted(principal, volume_id, writing=False) as volume:
                _, pieces = await files.read(principal, volume.sandbox_id, volume.inside(path))
                async with aclosing(pieces):
                    yield b""
                    async for piece in pieces:
                        yield piece

        opened = body()
        await anext(opened)  # So that a missing file is a status, and not a cut stream.
        return file_response(path, opened)

    return router


async def _refuse_existing(volume: Mounted, path: str) -> None:
    try:
        await _stat(volume, path)
    except NotFound:
        return
    raise AlreadyExists(f"{volume.outside(path)} exists already. Pass force to go ahead.")


async def _stat(volume: Mounted, path: str) -> dict[str, object]:
    return _entry(volume, await volume.stat(path))


def _entry(volume: Mounted, entry: pb.FileEntry) -> dict[str, object]:
    return {
        "name": entry.name,
        "path": volume.outside(entry.path),
        "type": "symlink" if entry.symlink_target else _TYPES.get(entry.type, "unknown"),
        "size": entry.size,
        "mode": entry.mode,
        "uid": entry.uid,
        "gid": entry.gid,
        **dict.fromkeys(("atime", "mtime", "ctime"), entry.modified_at.ToJsonString()),
        **({"target": volume.outside(entry.symlink_target)} if entry.symlink_target else {}),
    }

"""/v1/sandboxes/{id}/fs."""

from contextlib import aclosing
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field

from stockade_gateway.core.bodies import Body
from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.guests.command_routes import RAW_BODY
from stockade_gateway.guests.commands import Path, User
from stockade_gateway.guests.files import Files
from stockade_gateway.guests.folders import Folders, Unpacked
from stockade_gateway.http.limits import streams_body
from stockade_gateway.http.sse import EVENT_STREAM, Frames, Stream, event_stream
from stockade_gateway.identity.dependencies import SandboxUser
from stockade_protos.host.v1 import guest_pb2

PathQuery = Annotated[
    str, Query(min_length=1, max_length=4096, description="A relative one starts at the working directory.")
]
UserQuery = Annotated[str, Query(max_length=256, description="By default, the template's user.")]
Bytes = Annotated[int, Query(ge=0, le=2**53)]
Kind = Literal["file", "directory", "symlink", "other"]

_KINDS: dict[int, Kind] = {guest_pb2.FILE_TYPE_FILE: "file", guest_pb2.FILE_TYPE_DIRECTORY: "directory"}


class Entry(BaseModel):
    name: str
    path: str
    type: Kind
    is_dir: bool = Field(description="Never true of a link, so that walking a tree cannot loop.")
    size: int
    mode: str = Field(examples=["0644"])
    mtime: int
    mtime_ns: int
    owner: str
    group: str
    symlink_target: str | None


class Entries(BaseModel):
    entries: list[Entry]


class Written(BaseModel):
    path: str
    bytes: int


class Move(Body):
    source: Path
    destination: Path
    user: User | None = None


def _entry(entry: guest_pb2.FileEntry) -> Entry:
    kind: Kind = "symlink" if entry.symlink_target else _KINDS.get(entry.type, "other")
    return Entry(
        name=entry.name,
        path=entry.path,
        type=kind,
        is_dir=kind == "directory",
        size=entry.size,
        mode=f"{entry.mode:04o}",
        mtime=entry.modified_at.seconds,
        mtime_ns=entry.modified_at.seconds * 10**9 + entry.modified_at.nanos,
        owner=entry.owner,
        group=entry.group,
        symlink_target=entry.symlink_target or None,
    )


def routes(files: Files, folders: Folders, settings: GatewaySettings) -> APIRouter:
    router = APIRouter(prefix="/v1/sandboxes/{sandbox_id}/fs", tags=["files"])

    @router.get("", response_class=Stream, responses={200: {"content": {"application/octet-stream": {}}}})
    async def read_file(
        principal: SandboxUser,
        sandbox_id: str,
        path: PathQuery,
        user: UserQuery = "",
        offset: Bytes = 0,
        length: Bytes = 0,
    ) -> Stream:
        """A `length` of 0 reads to the end. A failure midway cuts the connection."""
        _, content = await files.read(principal, sandbox_id, path, user, offset, length)
        return Stream(
            content, media_type="application/octet-stream", headers={"X-Content-Type-Options": "nosniff"}
        )

    @router.put("", openapi_extra=RAW_BODY)
    @streams_body
    async def write_file(
        principal: SandboxUser,
        request: Request,
        sandbox_id: str,
        path: PathQuery,
        user: UserQuery = "",
        mode: Annotated[str | None, Query(pattern="^[0-7]{3,4}$")] = None,
        mtime_ns: Annotated[int | None, Query(gt=-(2**63), lt=2**63)] = None,
    ) -> Written:
        """Makes its parents. The file changes only once the whole body has arrived."""
        bits = int(mode, 8) if mode else None
        entry = await files.write(
            principal, sandbox_id, path, request.stream(), user, bits, modified_ns=mtime_ns
        )
        return Written(path=entry.path, bytes=entry.size)

    @router.get("/archive", response_class=Stream, responses={200: {"content": {"application/x-tar": {}}}})
    async def read_folder(
        principal: SandboxUser, sandbox_id: str, path: PathQuery, user: UserQuery = ""
    ) -> Stream:
        """A directory's content as a tar archive. A failure midway cuts the connection."""
        return Stream(await folders.read(principal, sandbox_id, path, user), media_type="application/x-tar")

    @router.put("/archive", openapi_extra=RAW_BODY)
    @streams_body
    async def write_folder(
        principal: SandboxUser, request: Request, sandbox_id: str, path: PathQuery, user: UserQuery = ""
    ) -> Unpacked:
        """Merges an uncompressed tar archive into a directory, which it makes. Each file appears whole."""
        return await folders.write(principal, sandbox_id, path, request.stream(), user)

    @router.delete("", status_code=204)
    async def remove_file(
        principal: SandboxUser,
        sandbox_id: str,
        path: PathQuery,
        user: UserQuery = "",
        recursive: bool = False,
    ) -> None:
        await files.remove(principal, sandbox_id, path, user, recursive=recursive)

    @router.get("/stat")
    async def stat_file(
        principal: SandboxUser, sandbox_id: str, path: PathQuery, user: UserQuery = ""
    ) -> Entry:
        return _entry(await files.stat(principal, sandbox_id, path, user))

    @router.get("/dir")
    async def list_directory(
        principal: SandboxUser,
        sandbox_id: str,
        path: PathQuery = ".",
        user: UserQuery = "",
        depth: Annotated[int, Query(ge=1, le=1000)] = 1,
    ) -> Entries:
        entries = await files.list_directory(principal, sandbox_id, path, user, depth)
        return Entries(entries=[_entry(entry) for entry in entries])

    @router.post("/dir", status_code=201)
    async def make_directory(
        principal: SandboxUser, sandbox_id: str, path: PathQuery, user: UserQuery = ""
    ) -> Entry:
        """Makes its parents too. One that exists is no error."""
        return _entry(await files.make_directory(principal, sandbox_id, path, user))

    @router.post("/move")
    async def move_file(principal: SandboxUser, sandbox_id: str, body: Move, user: UserQuery = "") -> Entry:
        return _entry(
            await files.move(principal, sandbox_id, body.source, body.destination, body.user or user)
        )

    @router.get("/watch", response_class=Stream, responses=EVENT_STREAM)
    async def watch_directory(
        principal: SandboxUser,
        sandbox_id: str,
        path: PathQuery,
        user: UserQuery = "",
        recursive: bool = False,
    ) -> Stream:
        """Events: `start` once the watch is in place, then `change` with `type` and `name`."""
        changes = await files.watch(principal, sandbox_id, path, user, recursive=recursive)

        async def frames() -> Frames:
            async with aclosing(changes):
                yield "start", {}
                async for change in changes:
                    kind = guest_pb2.ChangeType.Name(change.type).removeprefix("CHANGE_TYPE_").lower()
                    yield "change", {"type": kind, "name": change.name}

        return event_stream(frames(), settings.keepalive_seconds)

    return router

"""E2B's filesystem.Filesystem service."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request
from pydantic import Field

from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.e2b import connect
from stockade_gateway.e2b.face import Message, new_router
from stockade_gateway.e2b.sessions import GuestSession, GuestSessions
from stockade_gateway.guests.files import Files
from stockade_gateway.http.sse import Stream
from stockade_protos.host.v1 import guest_pb2 as pb
from stockade_services.errors import AlreadyExists, NotFound

_TYPES = {pb.FILE_TYPE_FILE: "FILE_TYPE_FILE", pb.FILE_TYPE_DIRECTORY: "FILE_TYPE_DIRECTORY"}
_CHANGES = {
    pb.CHANGE_TYPE_CREATE: "EVENT_TYPE_CREATE",
    pb.CHANGE_TYPE_WRITE: "EVENT_TYPE_WRITE",
    pb.CHANGE_TYPE_REMOVE: "EVENT_TYPE_REMOVE",
    pb.CHANGE_TYPE_RENAME: "EVENT_TYPE_RENAME",
    pb.CHANGE_TYPE_CHMOD: "EVENT_TYPE_CHMOD",
}


class AtPath(Message):
    path: str = ""


class ListDir(AtPath):
    depth: int = Field(1, ge=0, lt=1 << 32)


class Move(Message):
    source: str
    destination: str


class Watch(AtPath):
    recursive: bool = False
    include_entry: bool = False
    allow_network_mounts: bool = False
    """It lifts a restriction that Stockade does not have."""

    def message(self, session: GuestSession) -> pb.Watch:
        return pb.Watch(
            path=self.path, user=session.user, recursive=self.recursive, include_entries=self.include_entry
        )


class Watcher(Message):
    watcher_id: str


def routes(sessions: GuestSessions, files: Files, settings: GatewaySettings) -> APIRouter:
    router = new_router(connect.ConnectRoute, "/filesystem.Filesystem")
    Session = Annotated[GuestSession, Depends(sessions.by_access_token)]

    @router.post("/Stat")
    async def stat(session: Session, body: AtPath) -> dict[str, object]:
        found = await files.stat(session.principal, session.sandbox_id, body.path, session.user)
        return {"entry": _entry(found)}

    @router.post("/ListDir")
    async def list_directory(session: Session, body: ListDir) -> dict[str, object]:
        found = await files.list_directory(
            session.principal, session.sandbox_id, body.path, session.user, body.depth
        )
        return {"entries": [_entry(entry) for entry in found]}

    @router.post("/MakeDir")
    async def make_directory(session: Session, body: AtPath) -> dict[str, object]:
        call = pb.MakeDirectoryRequest(**session.target, path=body.path, user=session.user)
        reply = await (await session.guest()).MakeDirectory(call)
        if not reply.created:
            raise AlreadyExists(f"The directory {reply.entry.path} exists already.")
        return {"entry": _entry(reply.entry)}

    @router.post("/Move")
    async def move(session: Session, body: Move) -> dict[str, object]:
        moved = await files.move(
            session.principal, session.sandbox_id, body.source, body.destination, session.user
        )
        return {"entry": _entry(moved)}

    @router.post("/Remove")
    async def remove(session: Session, body: AtPath) -> dict[str, object]:
        try:
            await files.remove(session.principal, session.sandbox_id, body.path, session.user, recursive=True)
        except NotFound as error:
            if error.code != "not_found_in_sandbox":
                raise
        return {}

    @router.post("/WatchDir")
    async def watch_directory(session: Session, request: Request) -> Stream:
        body = await connect.only_message(Watch, request)
        call = (await session.guest()).WatchDirectory(
            pb.WatchDirectoryRequest(**session.target, watch=body.message(session))
        )

        async def changes() -> connect.Replies:
            batches = aiter(call)
            try:
                await anext(batches, None)
                yield {"start": {}}
                async for batch in batches:
                    for change in batch.changes:
                        yield {"filesystem": _change(change)}
            finally:
                call.cancel()

        return connect.respond(changes(), {"keepalive": {}}, settings.keepalive_seconds)

    @router.post("/CreateWatcher")
    async def create_watcher(session: Session, body: Watch) -> dict[str, object]:
        call = pb.CreateWatchRequest(**session.target, watch=body.message(session))
        return {"watcherId": (await (await session.guest()).CreateWatch(call)).watch_id}

    @router.post("/GetWatcherEvents")
    async def poll_watcher(session: Session, body: Watcher) -> dict[str, object]:
        reply = await (await session.guest()).PollWatch(
            pb.PollWatchRequest(**session.target, watch_id=body.watcher_id)
        )
        return {"events": [_change(change) for change in reply.changes]}

    @router.post("/RemoveWatcher")
    async def remove_watcher(session: Session, body: Watcher) -> dict[str, object]:
        await (await session.guest()).RemoveWatch(
            pb.RemoveWatchRequest(**session.target, watch_id=body.watcher_id)
        )
        return {}

    return router


def _entry(entry: pb.FileEntry) -> dict[str, object]:
    is_link = bool(entry.symlink_target)
    return {
        "name": entry.name,
        "path": entry.path,
        # The SDKs drop an entry of no type without a word, so a socket or a device counts as a file.
        "type": _TYPES.get(entry.type, "FILE_TYPE_SYMLINK" if is_link else "FILE_TYPE_FILE"),
        "size": str(entry.size),
        "mode": entry.mode & 0o777,
        "permissions": entry.permissions,
        "owner": entry.owner,
        "group": entry.group,
        "modifiedTime": entry.modified_at.ToJsonString(),
        "metadata": dict(entry.metadata),
        **({"symlinkTarget": entry.symlink_target, "isSymlink": True} if is_link else {}),
    }


def _change(change: pb.FileChange) -> dict[str, object]:
    entry = {"entry": _entry(change.entry)} if change.HasField("entry") else {}
    return {"name": change.name, "type": _CHANGES.get(change.type, "EVENT_TYPE_UNSPECIFIED"), **entry}

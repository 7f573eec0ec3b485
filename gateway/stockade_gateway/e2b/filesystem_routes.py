"""E2B's filesystem.Filesystem service."""

from fastapi import Request
from pydantic import Field

from stockade_gateway.e2b import connect
from stockade_gateway.e2b.face import Message, new_router
from stockade_gateway.e2b.visits import Visit, Visitor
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

router = new_router(connect.ConnectRoute, "/filesystem.Filesystem")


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

    def message(self, visit: Visit) -> pb.Watch:
        return pb.Watch(
            path=self.path, user=visit.user, recursive=self.recursive, include_entries=self.include_entry
        )


class Watcher(Message):
    watcher_id: str


@router.post("/Stat")
async def stat(visit: Visitor, body: AtPath) -> dict[str, object]:
    found = await visit.gateway.use(Files).stat(visit.principal, visit.sandbox_id, body.path, visit.user)
    return {"entry": _entry(found)}


@router.post("/ListDir")
async def list_directory(visit: Visitor, body: ListDir) -> dict[str, object]:
    files = visit.gateway.use(Files)
    found = await files.list_directory(visit.principal, visit.sandbox_id, body.path, visit.user, body.depth)
    return {"entries": [_entry(entry) for entry in found]}


@router.post("/MakeDir")
async def make_directory(visit: Visitor, body: AtPath) -> dict[str, object]:
    call = pb.MakeDirectoryRequest(**visit.target, path=body.path, user=visit.user)
    reply = await (await visit.host()).guest.MakeDirectory(call)
    if not reply.created:
        raise AlreadyExists(f"The directory {reply.entry.path} exists already.")
    return {"entry": _entry(reply.entry)}


@router.post("/Move")
async def move(visit: Visitor, body: Move) -> dict[str, object]:
    files = visit.gateway.use(Files)
    moved = await files.move(visit.principal, visit.sandbox_id, body.source, body.destination, visit.user)
    return {"entry": _entry(moved)}


@router.post("/Remove")
async def remove(visit: Visitor, body: AtPath) -> dict[str, object]:
    try:
        await visit.gateway.use(Files).remove(
            visit.principal, visit.sandbox_id, body.path, visit.user, recursive=True
        )
    except NotFound as error:
        if error.code != "not_found_in_sandbox":
            raise
    return {}


@router.post("/WatchDir")
async def watch_directory(visit: Visitor, request: Request) -> Stream:
    body = await connect.only_message(Watch, request)
    call = (await visit.host()).guest.WatchDirectory(
        pb.WatchDirectoryRequest(**visit.target, watch=body.message(visit))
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

    return connect.respond(changes(), {"keepalive": {}}, visit.gateway.settings.keepalive_seconds)


@router.post("/CreateWatcher")
async def create_watcher(visit: Visitor, body: Watch) -> dict[str, object]:
    call = pb.CreateWatchRequest(**visit.target, watch=body.message(visit))
    return {"watcherId": (await (await visit.host()).guest.CreateWatch(call)).watch_id}


@router.post("/GetWatcherEvents")
async def poll_watcher(visit: Visitor, body: Watcher) -> dict[str, object]:
    reply = await (await visit.host()).guest.PollWatch(
        pb.PollWatchRequest(**visit.target, watch_id=body.watcher_id)
    )
    return {"events": [_change(change) for change in reply.changes]}


@router.post("/RemoveWatcher")
async def remove_watcher(visit: Visitor, body: Watcher) -> dict[str, object]:
    await (await visit.host()).guest.RemoveWatch(
        pb.RemoveWatchRequest(**visit.target, watch_id=body.watcher_id)
    )
    return {}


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

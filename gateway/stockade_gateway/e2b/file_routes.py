"""E2B's /files and /health, by token or by signed URL."""

import posixpath
from collections.abc import AsyncIterable
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Depends, Request

from stockade_gateway.e2b import uploads
from stockade_gateway.e2b.face import InsideRoute, new_router
from stockade_gateway.e2b.sessions import GuestSession, GuestSessions
from stockade_gateway.guests.files import Files
from stockade_gateway.http.limits import streams_body
from stockade_gateway.http.sse import Stream
from stockade_services.errors import InvalidArgument

_METADATA_HEADER = "x-metadata-"


def routes(sessions: GuestSessions, files: Files) -> APIRouter:
    router = new_router(InsideRoute)

    @router.get("/health", status_code=204)
    async def health(session: Annotated[GuestSession, Depends(sessions.by_access_token)]) -> None:
        await session.probe()

    @router.get("/files")
    async def download(request: Request, path: str, username: str = "") -> Stream:
        session = await sessions.by_token_or_signature(request, "read", path, username)
        entry, content = await files.read(session.principal, session.sandbox_id, path, username)
        return file_response(entry.name, content)

    @router.post("/files")
    @streams_body
    async def upload(request: Request, path: str = "", username: str = "") -> list[object]:
        session = await sessions.by_token_or_signature(request, "write", path, username)
        metadata = {
            name.removeprefix(_METADATA_HEADER): value
            for name, value in request.headers.items()
            if name.startswith(_METADATA_HEADER)
        }

        async def write(path: str, content: AsyncIterable[bytes]) -> dict[str, object]:
            if not path:
                raise InvalidArgument("Name the file, in the query's path or as the part's filename.")
            entry = await files.write(
                session.principal, session.sandbox_id, path, content, username, metadata=metadata
            )
            return {
                "name": entry.name,
                "path": entry.path,
                "type": "file",
                **({"metadata": dict(entry.metadata)} if entry.metadata else {}),
            }

        encoding = request.headers.get("content-encoding", "identity")
        content_type = request.headers.get("content-type", "")
        if encoding not in ("identity", "gzip"):
            raise InvalidArgument("An upload's Content-Encoding is gzip, or none.")
        body = uploads.gunzipped(request.stream()) if encoding == "gzip" else request.stream()
        if not content_type.lower().startswith("multipart/form-data"):
            return [await write(path, body)]
        # A signature covers the path in the query, so a part's own name counts only without one.
        written: list[object] = [
            await write(path or name, content)
            async for name, content in uploads.FormFiles(content_type, body)
        ]
        if not written:
            raise InvalidArgument('The upload has no part named "file".')
        return written

    return router


def file_response(name: str, content: AsyncIterable[bytes]) -> Stream:
    """A browser must never show a guest's file as a page of the API's origin."""
    filename = quote(posixpath.basename(name)[:255], safe="")
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{filename}",
        "X-Content-Type-Options": "nosniff",
    }
    return Stream(content, media_type="application/octet-stream", headers=headers)

"""E2B's /files and /health, by token or by signed URL."""

import posixpath
import time
from collections.abc import AsyncGenerator, AsyncIterable, Mapping
from typing import Literal
from urllib.parse import quote

from fastapi import Request

from stockade_gateway.e2b import uploads
from stockade_gateway.e2b.face import InsideRoute, new_router
from stockade_gateway.e2b.tokens import Purpose, Tokens
from stockade_gateway.e2b.visits import HEADERS, Visit, Visitor, enter, visit_by_token
from stockade_gateway.gateway import Gateway
from stockade_gateway.guests.files import CHUNK_BYTES, Files
from stockade_gateway.http.limits import streams_body
from stockade_gateway.http.sse import Stream
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.identity.dependencies import GatewayDep, source_ip
from stockade_protos.host.v1 import guest_pb2 as pb
from stockade_services.errors import InvalidArgument

_METADATA_HEADER = "x-metadata-"

router = new_router(InsideRoute)


@router.get("/health", status_code=204)
async def health(visit: Visitor) -> None:
    await (await visit.host()).guest.ListContexts(pb.ListContextsRequest(**visit.target))


@router.get("/files")
async def download(gateway: GatewayDep, request: Request, path: str, username: str = "") -> Stream:
    visit = await _admit(gateway, request, "read", path, username)
    entry, content = await gateway.use(Files).read(visit.principal, visit.sandbox_id, path, username)
    return file_response(entry.name, content)


@router.post("/files")
@streams_body
async def upload(gateway: GatewayDep, request: Request, path: str = "", username: str = "") -> list[object]:
    visit = await _admit(gateway, request, "write", path, username)
    metadata = {
        name.removeprefix(_METADATA_HEADER): value
        for name, value in request.headers.items()
        if name.startswith(_METADATA_HEADER)
    }
    encoding, content_type = (
        request.headers.get("content-encoding", "identity"),
        request.headers.get("content-type", ""),
    )
    if encoding not in ("identity", "gzip"):
        raise InvalidArgument("An upload's Content-Encoding is gzip, or none.")
    body = uploads.gunzipped(request.stream()) if encoding == "gzip" else request.stream()
    if not content_type.lower().startswith("multipart/form-data"):
        return [await _write(visit, path, username, metadata, body)]
    # A signature covers the path in the query, so a part's own name counts only without one.
    written: list[object] = [
        await _write(visit, path or name, username, metadata, content)
        async for name, content in uploads.FormFiles(content_type, body)
    ]
    if not written:
        raise InvalidArgument('The upload has no part named "file".')
    return written


def file_response(name: str, content: AsyncIterable[bytes]) -> Stream:
    """A browser must never show a guest's file as a page of the API's origin."""
    filename = quote(posixpath.basename(name)[:255], safe="")
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{filename}",
        "X-Content-Type-Options": "nosniff",
    }
    return Stream(content, media_type="application/octet-stream", headers=headers)


async def _admit(
    gateway: Gateway, request: Request, operation: Literal["read", "write"], path: str, user: str
) -> Visit:
    signature, expiry = (request.query_params.get(name) for name in ("signature", "signature_expiration"))
    if signature is None or HEADERS[Purpose.ACCESS] in request.headers:
        return await visit_by_token(gateway, request, Purpose.ACCESS)
    if expiry is not None and not (expiry.isascii() and expiry.isdigit() and len(expiry) < 20):
        raise InvalidArgument("signature_expiration is a time in whole seconds.")
    if ":" in user:  # The fields are joined by colons, so one here could be moved from the path.
        raise InvalidArgument("The username of a signed URL cannot hold a colon.")
    principal, sandbox_id = await gateway.use(Tokens).signer(
        signature,
        lambda token: ":".join([path, operation, user, token, *([] if expiry is None else [expiry])]),
        source_ip(request),
    )
    if expiry is not None and int(expiry) < time.time():
        await gateway.use(Authenticator).refuse(
            principal, "signature_expired", "signature is already expired"
        )
    return await enter(gateway, principal, sandbox_id)


async def _write(
    visit: Visit, path: str, user: str, metadata: Mapping[str, str], content: AsyncIterable[bytes]
) -> dict[str, object]:
    if not path:
        raise InvalidArgument("Name the file, in the query's path or as the part's filename.")

    async def parts() -> AsyncGenerator[pb.WriteFileRequest, None]:
        yield pb.WriteFileRequest(
            header=pb.WriteFileHeader(**visit.target, path=path, user=user, metadata=metadata)
        )
        async for piece in content:
            for start in range(0, len(piece), CHUNK_BYTES):
                yield pb.WriteFileRequest(data=piece[start : start + CHUNK_BYTES])
        yield pb.WriteFileRequest(commit=True)

    entry = (await (await visit.host()).guest.WriteFile(parts())).entry
    return {"name": entry.name, "path": entry.path, "type": "file", "metadata": dict(entry.metadata) or None}

"""Reads the form that asks for a build, in the shapes that Stockade's and PandaStack's SDKs send."""

import asyncio
import json
import shutil
import tarfile
import time
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from stockade.text import decode_text
from stockade_gateway.core.bodies import TOO_MANY_VALUES, has_too_many_values
from stockade_gateway.http.limits import MAX_BODY_BYTES
from stockade_gateway.templates.building.request import BuildRequest, Uploads
from stockade_services.errors import InvalidArgument, TooLarge

MAX_LOOSE_FILES = 2000
_JSON_FIELDS = ("build_args", "secrets", "egress")
_FILE = {"type": "string", "format": "binary"}


def form_schema() -> dict[str, Any]:
    schema = BuildRequest.model_json_schema()
    del schema["$defs"]
    for name in _JSON_FIELDS:
        schema["properties"][name] = {"type": "string", "description": "JSON, or for egress a policy's name."}
    schema["properties"]["rootfs"] = {**_FILE, "description": "An OCI, Docker or root filesystem archive."}
    schema["properties"]["context_archive"] = {**_FILE, "description": "The build context, as a tar archive."}
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}


class _Multipart(MultiPartParser):
    spool_max_size = 64 << 10


async def read_form(request: Request, directory: Path, max_bytes: int) -> tuple[BuildRequest, Uploads]:
    """With a Dockerfile, any other file is a file of the context, and its field's name is its path."""
    form = await _parse(request, max_bytes)
    try:
        fields = {name: _decoded(name, value) for name, value in form.multi_items() if isinstance(value, str)}
        files = {name: value for name, value in form.multi_items() if isinstance(value, UploadFile)}
        if "dockerfile" in files and "dockerfile" not in fields:
            try:
                fields["dockerfile"] = decode_text(await files.pop("dockerfile").read(MAX_BODY_BYTES))
            except ValueError as error:
                raise InvalidArgument(f"The Dockerfile cannot be read: {error}") from None
        asked = BuildRequest.parse(**fields)
        return asked, await asyncio.to_thread(_save, files, directory, asked.dockerfile is not None)
    finally:
        await form.close()


async def _parse(request: Request, max_bytes: int) -> FormData:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    limit = max_bytes if kind == "multipart/form-data" else MAX_BODY_BYTES
    too_large = TooLarge(f"This request can be {limit >> 20} MiB. Pull a larger image from a registry.")
    if int(request.headers.get("content-length") or 0) > limit:
        raise too_large

    async def body() -> AsyncGenerator[bytes, None]:
        received = 0
        async for chunk in request.stream():
            received += len(chunk)
            if received > limit:
                raise too_large
            yield chunk

    try:
        if kind == "multipart/form-data":
            return await _Multipart(request.headers, body(), max_files=MAX_LOOSE_FILES, max_fields=32).parse()
        if kind == "application/x-www-form-urlencoded":
            text = b"".join([chunk async for chunk in body()]).decode("latin-1")
            # In a thread, as megabytes of escapes take long to undo.
            return FormData([*await asyncio.to_thread(parse_qsl, text, True, max_num_fields=32)])
    except (MultiPartException, ValueError) as error:
        raise InvalidArgument(f"The form cannot be read: {getattr(error, 'message', error)}") from None
    raise InvalidArgument("Send a form: multipart/form-data or application/x-www-form-urlencoded.")


def _decoded(name: str, value: str) -> object:
    if name not in _JSON_FIELDS or (name == "egress" and not value.lstrip().startswith("{")):
        return value
    if has_too_many_values(value):
        raise InvalidArgument(TOO_MANY_VALUES)
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        raise InvalidArgument(f"{name} is not a JSON object.") from None


def _save(files: dict[str, UploadFile], directory: Path, has_dockerfile: bool) -> Uploads:
    path = directory / "upload"
    if not files:
        return Uploads()
    expected = "context_archive" if has_dockerfile else "rootfs"
    if files.keys() == {expected}:
        with path.open("wb") as copy:
            shutil.copyfileobj(files[expected].file, copy, 1 << 20)
        return Uploads(context=path) if has_dockerfile else Uploads(archive=path)
    if not has_dockerfile:
        raise InvalidArgument("Without a Dockerfile, the only file is an archive in the field `rootfs`.")
    with tarfile.open(path, "w") as context:
        for name, upload in files.items():
            # A form carries no modes, so scripts and programs are told by how they start.
            info = tarfile.TarInfo(name)
            info.mode = 0o755 if upload.file.read(4).startswith((b"#!", b"\x7fELF")) else 0o644
            info.size, info.mtime = upload.size or 0, int(time.time())
            upload.file.seek(0)
            context.addfile(info, upload.file)
    return Uploads(context=path)

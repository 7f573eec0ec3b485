"""The files of COPY steps. E2B's SDKs upload them ahead of the build, and perhaps to another gateway."""

import asyncio
import tarfile
import zlib
from collections.abc import AsyncIterable, Mapping
from datetime import timedelta
from pathlib import Path

from sqlalchemy import ColumnElement, delete, func, select, update

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.deletions.artifacts import bundle
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.e2b.tables import UploadRow
from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.templates.builds import Builds
from stockade_gateway.templates.settings import Settings
from stockade_gateway.templates.storage import ImageStorage, blob_ref
from stockade_protos.snapshot.v1.store_pb2 import KIND_BLOB
from stockade_services.errors import Conflict, Exhausted, InvalidArgument, TooLarge
from stockade_services.ids import new_id

_MAX_WAITING = 1000
_MAX_MEMBERS = 1_000_000
_KEPT_FOR = timedelta(hours=2)
_NAME = "files"


class TemplateFiles:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._limit = gateway.configured(Settings).max_upload_mb << 20

    async def expect(self, principal: Principal, template: str, files_hash: str) -> str:
        row = UploadRow(
            id=new_id("upl"), org_id=principal.org_id, template=template, files_hash=files_hash, stored=False
        )
        async with self._gateway.write() as session:
            if (
                await session.scalar(select(func.count()).where(UploadRow.org_id == row.org_id)) or 0
            ) >= _MAX_WAITING:
                raise Exhausted(f"An org can have {_MAX_WAITING} uploads that wait for a build.")
            row.created_at = now()
            session.add(row)
        return row.id

    async def store(self, principal: Principal, upload_id: str, body: AsyncIterable[bytes]) -> None:
        unused = (UploadRow.id == upload_id, UploadRow.stored.is_(False))
        with self._gateway.use(Builds).staging() as directory:
            with (directory / _NAME).open("wb") as file:
                async for piece in body:
                    if file.tell() + len(piece) > self._limit:
                        raise self._too_large()
                    await asyncio.to_thread(file.write, piece)
            async with self._gateway.read() as session:
                if not await session.scalar(select(UploadRow.id).where(*unused)):
                    raise Conflict("This upload has been made already, or is too old. Start the build again.")
            await self._gateway.use(ImageStorage).put(
                blob_ref(principal.org_id, upload_id), {_NAME: directory / _NAME}
            )
        async with self._gateway.write() as session:
            await session.execute(update(UploadRow).where(*unused).values(stored=True))

    async def gather(
        self, principal: Principal, template: str, hashes: Mapping[str, str], directory: Path
    ) -> Path:
        """One build context, with each upload in a directory of its own. The uploads are then shredded."""
        query = select(UploadRow).filter_by(org_id=principal.org_id, template=template, stored=True)
        async with self._gateway.read() as session:
            newest = {
                row.files_hash: row.id for row in await session.scalars(query.order_by(UploadRow.created_at))
            }
        if missing := [name for name, files_hash in hashes.items() if files_hash not in newest]:
            raise InvalidArgument(f"The files of {missing[0]} were not uploaded.")
        context, part = directory / "context", directory / "part"
        with tarfile.open(context, "w") as merged:
            for name, files_hash in hashes.items():
                await self._gateway.use(ImageStorage).get(
                    blob_ref(principal.org_id, newest[files_hash]), _NAME, part
                )
                await asyncio.to_thread(self._append, merged, part, name)
        await self._shred(principal, UploadRow.id.in_([newest[files_hash] for files_hash in hashes.values()]))
        return context

    async def sweep(self) -> None:
        stale = UploadRow.created_at < now() - _KEPT_FOR
        async with self._gateway.read() as session:
            orgs = (await session.scalars(select(UploadRow.org_id).where(stale).distinct())).all()
        for org_id in orgs:
            await self._shred(await self._gateway.use(Orgs).system(org_id), stale)

    async def forget_org(self, principal: Principal) -> None:
        """Its bundles and keys are shredded with the org's others."""
        async with self._gateway.write() as session:
            await session.execute(delete(UploadRow).filter_by(org_id=principal.org_id))

    async def _shred(self, principal: Principal, which: ColumnElement[bool]) -> None:
        taken = delete(UploadRow).where(which, UploadRow.org_id == principal.org_id).returning(UploadRow.id)
        async with self._gateway.write() as session:
            if ids := (await session.scalars(taken)).all():
                artifacts = [
                    one
                    for each in ids
                    for one in bundle(KIND_BLOB, each, label="build_input", key_owner=each)
                ]
                await self._gateway.use(Deletions).begin(
                    session, principal, resource=("build_input", ids[0]), artifacts=artifacts
                )

    def _append(self, merged: tarfile.TarFile, part: Path, directory: str) -> None:
        """Nothing is unpacked here. The build checks the names, as it does those of any context."""
        try:
            with tarfile.open(part) as upload:
                for count, member in enumerate(upload):
                    if merged.offset + member.size > self._limit or count > _MAX_MEMBERS:
                        raise self._too_large()
                    content = upload.extractfile(member) if member.isreg() else None
                    member.name, member.pax_headers = f"{directory}/{member.name}", {}
                    member.linkname = f"{directory}/{member.linkname}" if member.islnk() else member.linkname
                    merged.addfile(member, content)
        except (tarfile.TarError, EOFError, zlib.error):
            raise InvalidArgument(f"The upload for {directory} is not a whole tar archive.") from None

    def _too_large(self) -> TooLarge:
        return TooLarge(f"A build's files are at most {self._limit >> 20} MiB, in {_MAX_MEMBERS:,} entries.")

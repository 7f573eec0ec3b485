"""The files of COPY steps. E2B's SDKs upload them ahead of the build, and perhaps to another gateway."""

import asyncio
from collections.abc import AsyncIterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from sqlalchemy import ColumnElement, delete, func, select

from stockade_gateway.core.change import Change, Job
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.deletions.artifacts import bundle
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.e2b.events import FilesUploaded
from stockade_gateway.e2b.tables import GrantRow, UploadRow
from stockade_gateway.e2b.tokens import Purpose, Tokens, grant
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.identity.usage import Usage
from stockade_gateway.templates.building.reader import reading
from stockade_gateway.templates.builds import Builds
from stockade_gateway.templates.settings import Settings
from stockade_gateway.templates.storage import ImageStorage, blob_ref
from stockade_protos.snapshot.v1.store_pb2 import KIND_BLOB
from stockade_services.errors import Conflict, Exhausted, InvalidArgument, TooLarge
from stockade_services.ids import new_id

_MAX_WAITING = 1000
KEPT_FOR = timedelta(hours=2)
_NAME = "files"
_LABEL = "build_input"


class ExpireUpload(Job, name="expire_e2b_upload"):
    upload_id: str


@dataclass
class TemplateFiles:
    _store: Store
    _orgs: Orgs
    _tokens: Tokens
    _deletions: Deletions
    _storage: ImageStorage
    _builds: Builds
    _settings: Settings
    _usage: Usage

    def __post_init__(self) -> None:
        self._readers = asyncio.Semaphore(self._settings.concurrent_builds)

    @property
    def _limit(self) -> int:
        return self._settings.max_upload_mb << 20

    async def expect(self, principal: Principal, template: str, files_hash: str) -> tuple[str, str]:
        """The id of a new upload, and the token that makes it."""
        row = UploadRow(id=new_id("upl"), org_id=principal.org_id, template=template, files_hash=files_hash)
        token = await self._tokens.of(principal, row.id)
        waiting = select(func.count()).where(UploadRow.org_id == row.org_id)
        async with self._store.change(principal, lock=f"uploads {row.org_id}") as change:
            if (await change.execute(waiting)).scalar_one() >= _MAX_WAITING:
                raise Exhausted(f"An org can have {_MAX_WAITING} uploads that wait for a build.")
            await self._usage.require_storage(change, row.org_id)
            row.stored, row.created_at = False, change.now
            change.add(row)
            await grant(change, _LABEL, row.id)
            change.enqueue(ExpireUpload(upload_id=row.id), at=change.now + KEPT_FOR)
        return row.id, token(Purpose.UPLOAD)

    async def store(self, principal: Principal, upload_id: str, body: AsyncIterable[bytes]) -> None:
        used = Conflict("This upload has been made already, or is too old. Start the build again.")
        with self._builds.staging() as directory:
            with (directory / _NAME).open("wb") as file:
                async for piece in body:
                    if file.tell() + len(piece) > self._limit:
                        raise self._too_large()
                    await asyncio.to_thread(file.write, piece)
                uploaded = FilesUploaded(upload_id, size_bytes=file.tell())
            row = await self._store.look_up(lambda session: session.get(UploadRow, upload_id))
            if row is None or row.stored:
                raise used
            await self._storage.put(blob_ref(principal.org_id, upload_id), {_NAME: directory / _NAME})
        async with self._store.change(principal) as change:
            if row := await change.get(UploadRow, upload_id, with_for_update=True):
                row.stored = True
                change.record(uploaded)
                return
            await self._delete_bundles(change, [upload_id])  # It expired while it was being stored.
        raise used

    async def gather(
        self, principal: Principal, template: str, hashes: Mapping[str, str], directory: Path
    ) -> Path:
        """One build context, with each upload in a directory of its own. The uploads are then shredded."""
        query = select(UploadRow).filter_by(org_id=principal.org_id, template=template, stored=True)
        async with self._store.read() as session:
            newest = {
                row.files_hash: row.id for row in await session.scalars(query.order_by(UploadRow.created_at))
            }
        if missing := [name for name, files_hash in hashes.items() if files_hash not in newest]:
            raise InvalidArgument(f"The files of {missing[0]} were not uploaded.")
        context, part = directory / "context", directory / "part"
        async with self._readers, reading(directory, self._settings) as reader:
            for name, files_hash in hashes.items():
                await self._storage.get(blob_ref(principal.org_id, newest[files_hash]), _NAME, part)
                await reader.append(context, part, name, self._limit)
            await reader.flush()
        await self.shred(principal, UploadRow.id.in_([newest[files_hash] for files_hash in hashes.values()]))
        return context

    async def expire(self, job: ExpireUpload) -> None:
        if row := await self._store.look_up(lambda session: session.get(UploadRow, job.upload_id)):
            await self.shred(await self._orgs.system(row.org_id), UploadRow.id == row.id)

    async def shred(self, principal: Principal, *which: ColumnElement[bool]) -> None:
        """By default, all of the org's uploads."""
        taken = delete(UploadRow).where(UploadRow.org_id == principal.org_id, *which).returning(UploadRow.id)
        async with self._store.change(principal) as change:
            if ids := (await change.scalars(taken)).all():
                await change.execute(delete(GrantRow).where(GrantRow.resource_id.in_(ids)))
                await self._delete_bundles(change, ids)

    async def _delete_bundles(self, change: Change, ids: Sequence[str]) -> None:
        artifacts = []
        for each in ids:
            change.cancel(ExpireUpload(upload_id=each))
            artifacts += bundle(KIND_BLOB, each, label=_LABEL, key_owner=each, hosts=())
        await self._deletions.begin(change, change.actor, resource=(_LABEL, ids[0]), artifacts=artifacts)

    def _too_large(self) -> TooLarge:
        return TooLarge(f"A build's files are at most {self._limit >> 20} MiB.")

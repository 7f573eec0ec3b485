"""The layers of steps that have succeeded, sealed, and private to one template of one org."""

from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select

from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.templates.storage import ImageStorage, blob_ref
from stockade_gateway.templates.tables import CachedStepRow
from stockade_services.errors import Corrupt, NotFound
from stockade_services.ids import new_id


@dataclass
class StepCache:
    _store: Store
    _storage: ImageStorage
    _org_id: str
    _template: str

    async def get(self, key: str, destination: Path) -> bool:
        own = (CachedStepRow.org_id == self._org_id, CachedStepRow.template == self._template)
        query = select(CachedStepRow).where(*own, CachedStepRow.key == key)
        async with self._store.change() as change:
            row = await change.scalar(query.order_by(CachedStepRow.created_at.desc()).limit(1))
            if row is None:
                return False
            row.used_at = now()
        try:
            await self._storage.get(blob_ref(self._org_id, row.id), "layer", destination)
        except (NotFound, Corrupt):
            return False
        return True

    async def put(self, key: str, layer: Path) -> None:
        # The row comes first, so that a crash leaves no blob that nothing would delete.
        row = CachedStepRow(
            id=new_id("step"),
            org_id=self._org_id,
            template=self._template,
            key=key,
            stored_bytes=layer.stat().st_size,
            created_at=now(),
            used_at=now(),
        )
        async with self._store.change() as change:
            change.add(row)
        await self._storage.put(blob_ref(self._org_id, row.id), {"layer": layer})

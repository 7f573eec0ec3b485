"""Takes a built image into the registry: stores, signs, records and scans it, then applies the policy."""

import asyncio
import base64
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from sqlalchemy import select

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.templates.approvals import Approvals
from stockade_gateway.templates.events import Registered, Tagged
from stockade_gateway.templates.jobs import RollOut
from stockade_gateway.templates.model import DEFAULT_TAG, State
from stockade_gateway.templates.registry import Registry, registry_lock
from stockade_gateway.templates.rollout import Rollout
from stockade_gateway.templates.scans import Scans
from stockade_gateway.templates.signer import Signer
from stockade_gateway.templates.storage import ImageStorage, generation_ref
from stockade_gateway.templates.tables import GenerationRow
from stockade_gateway.templates.tags import Offer, give_tags, set_tags
from stockade_guest.images import OfficialImage, cached_official_images
from stockade_guest.images.debian import SUITE
from stockade_guest.images.manifest import Manifest
from stockade_guest.images.official import BUILDER, builder_image
from stockade_guest.images.packages import Inventory
from stockade_services.errors import Conflict, Unavailable


@dataclass(frozen=True)
class BuiltImage:
    manifest: Manifest
    rootfs: Path
    inventory: Inventory
    record: dict[str, object]
    """How it was built. It goes into the audit log, so it holds digests and never commands."""
    built_at: datetime = field(default_factory=now)
    rebuild: str = "never"
    inputs: Mapping[str, Path] = field(default_factory=dict)
    """Stored beside the root filesystem, to build it again."""


def built_official(image: OfficialImage, inventory: Inventory) -> BuiltImage:
    if image.manifest.template == BUILDER:
        return BuiltImage(image.manifest, image.rootfs, inventory, {"source": "official"}, image.built_at)
    record: dict[str, object] = {"source": "official", "suite": SUITE}
    return BuiltImage(image.manifest, image.rootfs, inventory, record, image.built_at, "automatic")


@dataclass
class Intake:
    _store: Store
    _registry: Registry
    _storage: ImageStorage
    _signer: Signer
    _scans: Scans
    _approvals: Approvals
    _rollout: Rollout

    async def offer_officials(self) -> None:
        if self._registry.starting:
            await self._approvals.apply_install_policy()
        await _eagerly(self._register_cached_officials)
        await _eagerly(self._rollout.keep_warm)

    async def _register_cached_officials(self) -> None:
        """Take in what `make setup` and `stockade up` built on this machine, unless it is known."""
        images = await asyncio.to_thread(lambda: [*cached_official_images(), builder_image()])
        known = {row.id for row in await self._registry.find(GenerationRow.org_id == "")}
        for image in images:
            if image.manifest.generation not in known:
                inventory = await asyncio.to_thread(image.inventory)
                row = await self.register(Principal.system(), built_official(image, inventory))
                async with self._store.change() as change:
                    change.enqueue(
                        RollOut(generation=row.id)
                    )  # Nobody waits for it, so it has no head start.
        self._registry.starting = False

    async def register(
        self, principal: Principal, image: BuiltImage, *, hold: bool = False, offer: Offer | None = None
    ) -> GenerationRow:
        """Content that is already an approved generation stays that generation, and gains the tags."""
        offer = offer or Offer()
        manifest, existing = await self._edition(image.manifest)
        if existing and existing.state == State.REVOKED:
            raise Conflict(f"The result is identical to the revoked generation {existing.id}.")
        if (
            existing
            and "never" not in (existing.rebuild, image.rebuild)
            and existing.rebuild != image.rebuild
        ):
            async with self._store.change() as change:
                (await change.get_one(GenerationRow, existing.id)).rebuild = image.rebuild
        if existing and hold:
            return existing
        if existing and existing.state == State.APPROVED:
            async with self._store.change(principal, lock=registry_lock(existing.org_id)) as change:
                row = await change.get_one(GenerationRow, existing.id)
                if row.state == State.APPROVED:
                    row.max_cpu, row.max_memory_mb = offer.max_cpu, offer.max_memory_mb
                    await give_tags(change, row, offer.tags)
                    return row
        if existing is None:
            ref = generation_ref(manifest.org_id, manifest.generation)
            await self._storage.put(ref, {"rootfs": image.rootfs, **image.inputs})
        await self._scans.scan([await self._add(principal, manifest, image, hold, offer)])
        return await self._registry.generation(principal, manifest.generation)

    async def _edition(self, manifest: Manifest) -> tuple[Manifest, GenerationRow | None]:
        """A deleted generation never comes back, as its key is shredded: the same content gets a new id."""
        while rows := await self._registry.find(GenerationRow.id == manifest.generation):
            if not (rows[0].deleted_at or rows[0].removed_at) or rows[0].state == State.REVOKED:
                return manifest, rows[0]
            manifest = manifest.model_copy(update={"edition": manifest.edition + 1})
        return manifest, None

    async def _add(
        self, principal: Principal, manifest: Manifest, image: BuiltImage, hold: bool, offer: Offer
    ) -> GenerationRow:
        of_template = (GenerationRow.org_id == manifest.org_id, GenerationRow.template == manifest.template)
        async with self._store.change(principal, lock=registry_lock(manifest.org_id)) as change:
            policy = await self._approvals.policy_within(change, manifest.org_id)
            automatic = policy.approval == "automatic" and not hold
            # An older generation that the policy still blocks must not overtake this one later.
            waiting = select(GenerationRow).where(*of_template).filter_by(awaits_policy=True)
            for older in await change.scalars(waiting.where(GenerationRow.id != manifest.generation)):
                if kept := set(older.tags).difference(offer.tags):
                    set_tags(change, older, kept)
                else:
                    older.awaits_policy = False
            if row := await change.get(GenerationRow, manifest.generation):
                set_tags(change, row, [*offer.tags, *(() if row.state == State.RETIRED else row.tags)])
                row.max_cpu, row.max_memory_mb = offer.max_cpu, offer.max_memory_mb
                row.awaits_policy = automatic and row.state in (State.PENDING, State.RETIRED)
                return row
            row = GenerationRow(
                id=manifest.generation,
                stored_bytes=manifest.rootfs.size
                + sum(path.stat().st_size for path in image.inputs.values()),
                org_id=manifest.org_id,
                template=manifest.template,
                manifest=manifest.encode(),
                signature=self._signer.sign(manifest),
                build_record=image.record,
                inventory=image.inventory.model_dump(),
                built_at=image.built_at,
                created_at=now(),
                state=State.PENDING,
                state_reason="" if automatic else "It awaits approval by a person.",
                state_by=principal.subject,
                state_at=now(),
                awaits_policy=automatic,
                scan_status="not_scanned",
                scan_note="",
                rebuild=image.rebuild,
                hosts=[],
                tags=sorted(set(offer.tags)),
                max_cpu=offer.max_cpu,
                max_memory_mb=offer.max_memory_mb,
            )
            change.add(row)
            registered = Registered.of(
                row,
                **manifest.model_dump(include={"cpu", "memory_mb", "disk_mb"}),
                official=not row.org_id,
                digest=manifest.digest,
                rootfs_sha256=manifest.rootfs.sha256,
                size_bytes=manifest.rootfs.size,
                signature=base64.b64encode(row.signature).decode(),
                built_at=row.built_at,
                os=f"{image.inventory.os} {image.inventory.os_version}".strip(),
                packages=len(image.inventory.packages),
                build=image.record,
            )
            change.record(registered)
            if row.tags != [DEFAULT_TAG]:
                change.record(Tagged.of(row, tags=row.tags))
        return row


async def _eagerly(step: Callable[[], Awaitable[None]]) -> None:
    """`stockade up` waits for these steps, while the peers that they need are still starting."""
    for _ in range(25):
        with suppress(Unavailable):
            return await step()
        await asyncio.sleep(0.2)
    return await step()

"""Takes a built image into the registry: stores, signs, records and scans it, then applies the policy."""

import asyncio
import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from sqlalchemy import update

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.gateway import Gateway
from stockade_gateway.templates.approvals import Approvals
from stockade_gateway.templates.model import State
from stockade_gateway.templates.registry import Registry
from stockade_gateway.templates.scans import Scans
from stockade_gateway.templates.signer import Signer
from stockade_gateway.templates.storage import ImageStorage, generation_ref
from stockade_gateway.templates.tables import GenerationRow
from stockade_guest.images import OfficialImage, cached_official_images
from stockade_guest.images.debian import SUITE
from stockade_guest.images.manifest import Manifest
from stockade_guest.images.official import BUILDER, builder_image
from stockade_guest.images.packages import Inventory
from stockade_services.errors import Conflict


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


class Intake:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._registry = gateway.use(Registry)

    async def register_cached_officials(self) -> None:
        """Take in what `make setup` and `stockade up` built on this machine, unless it is known."""
        images = await asyncio.to_thread(lambda: [*cached_official_images(), builder_image()])
        known = {row.id for row in await self._registry.find(GenerationRow.org_id == "")}
        for image in images:
            if image.manifest.generation not in known:
                inventory = await asyncio.to_thread(image.inventory)
                await self.register(Principal.system(), built_official(image, inventory))
        self._registry.starting = False

    async def register(self, principal: Principal, image: BuiltImage, *, hold: bool = False) -> GenerationRow:
        """Content that is already the approved generation stays that generation."""
        manifest, existing = await self._edition(image.manifest)
        if existing and existing.state == State.REVOKED:
            raise Conflict(f"The result is identical to the revoked generation {existing.id}.")
        if (
            existing
            and "never" not in (existing.rebuild, image.rebuild)
            and existing.rebuild != image.rebuild
        ):
            async with self._gateway.write() as session:
                (await session.get_one(GenerationRow, existing.id)).rebuild = image.rebuild
        if existing and (existing.state == State.APPROVED or hold):
            return existing
        policy = await self._gateway.use(Approvals).policy(manifest.org_id)
        automatic = policy.approval == "automatic" and not hold
        if existing is None:
            files = {"rootfs": image.rootfs, **image.inputs}
            await self._gateway.use(ImageStorage).put(
                generation_ref(manifest.org_id, manifest.generation), files
            )
        row = await self._add(principal, manifest, image, automatic)
        await self._gateway.use(Scans).scan([row])
        await self._gateway.use(Approvals).apply_policy(row)
        return await self._registry.generation(principal, row.id)  # The upkeep loop may have come first.

    async def _edition(self, manifest: Manifest) -> tuple[Manifest, GenerationRow | None]:
        """A deleted generation never comes back, as its key is shredded: the same content gets a new id."""
        while rows := await self._registry.find(GenerationRow.id == manifest.generation):
            if not (rows[0].deleted_at or rows[0].removed_at) or rows[0].state == State.REVOKED:
                return manifest, rows[0]
            manifest = manifest.model_copy(update={"edition": manifest.edition + 1})
        return manifest, None

    async def _add(
        self, principal: Principal, manifest: Manifest, image: BuiltImage, automatic: bool
    ) -> GenerationRow:
        of_template = (GenerationRow.org_id == manifest.org_id, GenerationRow.template == manifest.template)
        async with self._gateway.write(lock="generations") as session:
            # An older generation that the policy still blocks must not overtake this one later.
            await session.execute(update(GenerationRow).where(*of_template).values(awaits_policy=False))
            if row := await session.get(GenerationRow, manifest.generation):
                row.awaits_policy = automatic and row.state in (State.PENDING, State.RETIRED)
                return row
            row = GenerationRow(
                id=manifest.generation,
                org_id=manifest.org_id,
                template=manifest.template,
                manifest=manifest.encode(),
                signature=self._gateway.use(Signer).sign(manifest),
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
            )
            session.add(row)
            await self._gateway.post(
                principal,
                "template.registered",
                resource=("generation", row.id),
                details={
                    **manifest.model_dump(include={"template", "cpu", "memory_mb", "disk_mb"}),
                    "generation": row.id,
                    "official": not row.org_id,
                    "digest": manifest.digest,
                    "rootfs_sha256": manifest.rootfs.sha256,
                    "size_bytes": manifest.rootfs.size,
                    "signature": base64.b64encode(row.signature).decode(),
                    "built_at": row.built_at.isoformat(),
                    "os": f"{image.inventory.os} {image.inventory.os_version}".strip(),
                    "packages": len(image.inventory.packages),
                    "build": image.record,
                },
            )
        return row

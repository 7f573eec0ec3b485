"""How the API describes templates, generations, findings and builds."""

import base64
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import Field, WithJsonSchema

from stockade_gateway.core.bodies import View
from stockade_gateway.templates.model import FindingInfo, FindingStatus, GenerationInfo, State
from stockade_gateway.templates.registry import serving
from stockade_gateway.templates.rollout import Rollout
from stockade_guest.images.manifest import Manifest
from stockade_guest.images.recipes import RECIPES


def _manifest(row: GenerationInfo) -> Manifest | None:
    """A damaged manifest must not keep its generation from being listed and revoked."""
    try:
        return Manifest.decode(row.manifest)
    except ValueError:
        return None


class Scan(View):
    status: str = Field(description="clean, findings, stale, partial or not_scanned.")
    note: str
    scanned_at: datetime | None

    @classmethod
    def of(cls, row: GenerationInfo) -> Self:
        return cls(status=row.scan_status, note=row.scan_note, scanned_at=row.scanned_at)


class BuildRecord(View):
    """How a generation was built. Which fields it has depends on `source`."""

    source: str
    suite: str | None = None
    build_id: str | None = None
    bases: list[str] | None = None
    dockerfile_sha256: str | None = None
    context_sha256: str | None = None
    sandbox_id: str | None = None
    steps_run: int | None = None
    steps_cached: int | None = None


class Generation(View):
    id: str
    template: str
    official: bool
    state: State
    state_reason: str
    state_by: str
    state_at: datetime
    serving: bool = Field(description="Whether it is approved and has been rolled out.")
    tags: list[str] = Field(description="`NAME:TAG` means it while it is approved. `NAME` is `NAME:default`.")
    stored: bool
    digest: str | None
    signature: str
    manifest: Manifest | None
    build: Annotated[dict[str, Any], WithJsonSchema(BuildRecord.model_json_schema())]
    built_at: datetime
    created_at: datetime
    scan: Scan

    @classmethod
    def of(cls, row: GenerationInfo) -> Self:
        manifest = _manifest(row)
        same = ("id", "template", "state", "state_reason", "state_by", "state_at", "built_at", "created_at")
        return cls(
            **{name: getattr(row, name) for name in same},
            official=not row.org_id,
            serving=row.state == State.APPROVED and row.serving_since is not None,
            tags=row.tags,
            stored=row.removed_at is None,
            digest=manifest.digest if manifest else None,
            signature=base64.b64encode(row.signature).decode(),
            manifest=manifest,
            build=row.build_record,
            scan=Scan.of(row),
        )


class Template(View):
    name: str
    description: str
    is_global: bool = Field(description="Whether it is official.")
    workspace: str | None = Field(description="The org that owns it.")
    generation: str = Field(description="The one that new sandboxes get or, if none is approved, the newest.")
    state: State
    ready: bool = Field(
        description="Whether a host has it baked. If none has, the first create waits for that."
    )
    awaits_decision: bool = Field(description="Whether it cannot run until a person approves a generation.")
    error: str = Field(description="Why it is not approved or could not be baked.")
    cpu: int
    memory_mb: int
    disk_mb: int
    size_bytes: int
    built_at: datetime
    scan: Scan

    @classmethod
    def of(cls, generations: Sequence[GenerationInfo], rollout: Rollout) -> Self:
        row = serving(generations) or generations[-1]
        manifest = _manifest(row)
        approved = row.state == State.APPROVED
        return cls(
            name=row.template,
            description=RECIPES[row.template].description
            if row.template in RECIPES and not row.org_id
            else "",
            is_global=not row.org_id,
            workspace=row.org_id or None,
            generation=row.id,
            state=State(row.state),
            awaits_decision=not approved and (not row.awaits_policy or bool(row.state_reason)),
            ready=approved and rollout.is_baked(row.id),
            error=rollout.errors.get(row.id, "")
            if approved
            else f"It is {row.state}. {row.state_reason}".strip(),
            cpu=manifest.cpu if manifest else 0,
            memory_mb=manifest.memory_mb if manifest else 0,
            disk_mb=manifest.disk_mb if manifest else 0,
            size_bytes=manifest.rootfs.size if manifest else 0,
            built_at=row.built_at,
            scan=Scan.of(row),
        )


class Finding(View):
    id: str
    template: str
    generation: str
    advisory: str
    aliases: list[str]
    summary: str
    severity: str
    ecosystem: str
    package: str
    version: str
    fixed_version: str | None
    status: FindingStatus
    first_seen: datetime
    due_at: datetime
    accepted_by: str | None
    accepted_reason: str | None
    accepted_until: datetime | None

    @classmethod
    def of(cls, row: FindingInfo, template: str) -> Self:
        derived = {"template": template, "aliases": row.aliases.split()}
        return cls(**{name: getattr(row, name) for name in cls.model_fields.keys() - derived}, **derived)


class Build(View):
    id: str
    name: str
    source: str = Field(description="dockerfile, image, archive or official.")
    trigger: str = Field(description="request, first_use, cadence or critical_finding.")
    status: str = Field(description="queued, running, done or failed.")
    error: str | None
    error_line: int | None = Field(description="The line of the Dockerfile that failed.")
    generation: str | None
    image_ref: str | None
    size_mb: int | None = Field(description="The size of a sandbox's disk.")
    bytes: int | None = Field(description="The size of the image.")
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None

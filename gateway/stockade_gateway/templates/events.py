"""What the log is told about templates. Those of official templates go to the platform's log."""

from datetime import datetime
from typing import Any, Self

from stockade_gateway.core.events import Event
from stockade_gateway.templates.model import GenerationInfo


class GenerationEvent(Event):
    template: str
    generation: str

    @classmethod
    def of(cls, row: GenerationInfo, **details: Any) -> Self:
        return cls(row.id, template=row.template, generation=row.id, **details)


class Registered(GenerationEvent, name="template.registered", action="template.register", about="generation"):
    official: bool
    cpu: int
    memory_mb: int
    disk_mb: int
    digest: str
    rootfs_sha256: str
    size_bytes: int
    signature: str
    built_at: datetime
    os: str
    packages: int
    build: dict[str, object]


class Scanned(GenerationEvent, name="template.scanned", action="template.scan", about="generation"):
    result: str
    note: str
    ecosystems: list[str]
    database_at: datetime | None
    kernels: list[str]
    counts: dict[str, int]
    findings: list[dict[str, str | None]]
    more_findings: list[dict[str, object]]


class StateChanged(GenerationEvent):
    method: str
    previous: str | None = None
    note: str | None = None
    scan_status: str | None = None


class Approved(StateChanged, name="template.approved", action="template.approve", about="generation"):
    pass


class Held(StateChanged, name="template.held", action="template.hold", about="generation"):
    pass


class Retired(StateChanged, name="template.retired", action="template.retire", about="generation"):
    pass


class Revoked(StateChanged, name="template.revoked", action="template.revoke", about="generation"):
    pass


class RolledOut(GenerationEvent, name="template.rolled_out", action="template.roll_out", about="generation"):
    hosts: list[str]


class RolledBack(
    GenerationEvent, name="template.rolled_back", action="template.roll_back", about="generation"
):
    from_: str | None


class Tagged(GenerationEvent, name="template.tagged", action="template.tag", about="generation"):
    tags: list[str]


class ImageRemoved(GenerationEvent, name="template.removed", action="template.remove", about="generation"):
    deletion_id: str


class TemplateDeleted(Event, name="template.deleted", action="template.delete", about="template"):
    template: str
    generations: list[str]


class PolicyChanged(
    Event, name="template.policy_changed", action="template.policy_change", about="template_policy"
):
    approval: str
    block_severity: str | None
    require_scan: bool
    previous: dict[str, object]


class FindingAccepted(GenerationEvent, name="finding.accepted", action="finding.accept", about="finding"):
    advisory: str
    package: str
    severity: str
    note: str
    until: datetime


class BuildStarted(Event, name="template.build_started", action="template.build_start", about="build"):
    template: str
    source: str
    trigger: str


class Built(BuildStarted, name="template.built", action="template.build", about="build"):
    generation: str | None
    line: int | None

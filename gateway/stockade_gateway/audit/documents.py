"""The shapes of auditd's documents, for /openapi.json. They are signed, so routes pass on their bytes."""

from pydantic import BaseModel, Field, RootModel

_Scalar = str | float | bool | None


class JsonObject(RootModel[dict[str, "_Value | list[_Value | list[_Value]]"]]):
    """Any JSON object."""


# TypeScript cannot refer back to a generated type from a list, so only objects nest without end.
_Value = _Scalar | JsonObject
JsonObject.model_rebuild()


class Tenant(BaseModel):
    org_id: str
    org_slug: str


class EventActor(BaseModel):
    type: str
    id: str
    subject: str
    source_ip: str
    person_id: str | None = None
    person: str | None = None
    authentication: str | None = None


class EventResource(BaseModel):
    type: str
    id: str
    request_id: str


class EventOutcome(BaseModel):
    status: str
    reason: str
    exit_code: int | None


class EventRetention(BaseModel):
    class_: str = Field(alias="class")
    expires_at: str


class EventImage(BaseModel):
    template: str
    generation: str


class EventIsolation(BaseModel):
    boundary: str
    guest_kernel: str
    network: str
    egress_policy: str
    shared_with_other_tenants: bool


class LogPlace(BaseModel):
    index: int
    header: dict[str, str | int]
    leaf_hash: str
    salt: str | None = None


class LogEntry(BaseModel):
    """An entry whose event has been erased has only `log`."""

    log: LogPlace
    event: str | None = None
    action: str | None = None
    event_id: str | None = None
    occurred_at: str | None = None
    tenant: Tenant | None = None
    actor: EventActor | None = None
    resource: EventResource | None = None
    outcome: EventOutcome | None = None
    retention: EventRetention | None = None
    details: JsonObject | None = Field(None, description="It depends on the event.")
    host: str | None = None
    image: EventImage | None = None
    isolation: EventIsolation | None = None
    lifetime_ms: int | None = None
    data_disposition: str | None = None


class TracedPolicy(BaseModel):
    policy: str | None
    since: str
    allow: list[str] | None


class Ancestor(BaseModel):
    sandbox_id: str | None
    snapshot_id: str | None


class TracedEnd(BaseModel):
    at: str
    reason: str
    actor: EventActor
    lifetime_ms: int | None
    data_disposition: str | None


class TracedReceipt(BaseModel):
    deletion_id: str
    completed_at: str | None = None
    artifact_count: int | None = None
    recoverable_until: str | None = None


class TracedDeletion(BaseModel):
    at: str
    receipt: TracedReceipt


class TraceSummary(BaseModel):
    """What the events do not say is null."""

    sandbox_id: str
    tenant: Tenant | None
    actor: EventActor | None
    request_id: str | None
    created_at: str | None
    image: EventImage | None
    isolation: EventIsolation | None
    egress_policies: list[TracedPolicy]
    hosts: list[str]
    ancestors: list[Ancestor]
    ended: TracedEnd | None
    deletion: TracedDeletion | None


class Trace(BaseModel):
    format: str
    id: str
    summary: TraceSummary | None
    events: list[LogEntry]
    truncated: bool
    proofs: dict[str, list[str]] = Field(description="By the index of each entry.")
    checkpoint: str
    keys: list[str]
    rotations: list[str]


class Span(BaseModel):
    start: str = Field(alias="from")
    end: str = Field(alias="to")


class Drawn(BaseModel):
    sandbox_id: str
    event_id: str
    index: int
    occurred_at: str
    actor: EventActor
    image: EventImage | None


class Sample(Span):
    format: str
    checkpoint: str
    seed: str
    population: int
    population_sha256: str
    sample: list[Drawn]


class ControlResult(BaseModel):
    id: str
    title: str
    statement: str
    soc2: list[str]
    nist_800_53: list[str]
    fedramp_ksi: list[str]
    result: str
    population: int
    exception_count: int


class Assessment(Span):
    """It has more sections than these: see docs/evidence.md."""

    format: str
    rules: int
    scope: str
    log: str
    made_at: str
    controls: list[ControlResult]
    checkpoints: dict[str, str]

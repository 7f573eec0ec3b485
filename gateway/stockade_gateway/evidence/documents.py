"""The shapes of the POA&M and the access review, for /openapi.json. Routes pass on auditd's bytes."""

from typing import Literal

from pydantic import BaseModel, Field

from stockade_evidence.poam.terms import Decision, Kind, Progress, Severity
from stockade_gateway.audit.documents import Span


class DeviationStep(BaseModel):
    step: Decision | Literal["requested"]
    by: str = Field(description="The name that the caller gave.")
    key: str = Field(description="Who the gateway found the caller to be.")
    at: str
    reason: str


class Deviation(BaseModel):
    id: str
    item: str
    title: str
    kind: Kind
    adjusted_severity: Severity | None
    state: Decision | Literal["requested", "expired"]
    requested_at: str
    requested_by: str
    approved_by: str | None
    expires_at: str
    steps: list[DeviationStep]


class PoamItem(BaseModel):
    id: str
    kind: Literal["finding", "control"]
    title: str
    description: str
    source: str
    result: str | None = Field(None, description="Of a control, in this period.")
    assets: list[str]
    org: str | None
    responsible: str
    nist_800_53: list[str]
    severity: str
    adjusted_severity: Severity | None
    first_seen: str
    due_at: str
    original_due_at: str
    closed_at: str | None
    accepted_until: str | None
    owner: str | None
    status: Progress | Literal["closed", "false-positive", "operational-requirement", "accepted"]
    plan: str | None
    planned_at: str | None
    overdue: bool
    deviations: list[str]


class Poam(Span):
    scope: str
    items: list[PoamItem]
    deviations: list[Deviation]
    findings_not_listed: int


class ReviewedAccess(BaseModel):
    """What the log does not say is null."""

    id: str
    kind: str
    name: str | None
    org: str | None
    scopes: list[str] | None
    created_at: str | None
    created_by: str | None
    created_by_id: str | None
    operator_behind: str | None
    expires_at: str | None
    last_used_at: str | None
    status: str = Field(description="Such as active, revoked, expired or removed.")
    ended_at: str | None
    notes: list[str]
    grants: list[str]
    owner: str | None
    owner_id: str | None
    second_factor: bool | None


class AccessReview(Span):
    scope: str
    access_review: list[ReviewedAccess]

"""What the gateway says about egress, secrets and ports."""

from datetime import datetime
from typing import Literal

from stockade.models import Model

EgressMode = Literal["deny-all", "allow-list", "observe", "open"]


class Approval(Model):
    destination: str
    reason: str
    approved_by: str
    approved_at: datetime


class EgressLimits(Model):
    bytes_per_second: int | None = None
    connections: int | None = None


class EgressPolicy(Model):
    name: str
    version: int
    mode: EgressMode
    allow: list[Approval]
    secrets: list[str]
    limits: EgressLimits
    created_by: str | None = None
    created_at: datetime | None = None


class EgressCeiling(Model):
    mode: EgressMode
    allow: list[Approval] | None
    private_ranges: list[Approval]
    limits: EgressLimits


class EgressSettings(Model):
    default_policy: str
    ceiling: EgressCeiling


class EffectiveEgress(Model):
    """What one sandbox may reach. `connections_cut` is set only by a change."""

    policy: str
    version: int
    mode: EgressMode
    allow: list[str]
    secrets: list[str]
    limits: EgressLimits
    in_force: bool
    connections_cut: int = 0


class EgressVerdict(Model):
    destination: str
    allowed: bool
    rule: str
    explanation: str
    policy: str
    version: int
    mode: EgressMode


class Suggested(Model):
    destination: str
    attempts: int
    sandboxes: int


class EgressSuggestion(Model):
    """`text` is a policy file to review. If `unnamed_attempts` is not 0, it lacks some destinations."""

    suggested: list[Suggested]
    unnamed_attempts: int
    text: str


class Secret(Model):
    id: str
    name: str
    host: str
    port: int
    header: str
    created_at: datetime
    disabled: bool = False
    """A restore lost its value. It is not used until it is set again."""


class Port(Model):
    port: int
    address: str
    proxy_url: str


class SignedUrl(Model):
    url: str
    expires_at: datetime


class Denial(Model):
    destination: str
    port: int | None = None
    protocol: str
    rule: str
    policy: str
    attempts: int
    last_at: datetime
    why: str
    advice: str
    command: str


class Outcome(Model):
    """With `truncated`, its earliest denials are missing."""

    sandbox_id: str
    status: str
    ended_at: datetime | None = None
    end_reason: str | None = None
    ending: str | None = None
    cause: str | None = None
    denials: list[Denial]
    truncated: bool

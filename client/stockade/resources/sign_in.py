"""Identity providers, people, and the rules for workloads."""

from datetime import datetime
from typing import Any

from stockade.models import Model


class ProviderInfo(Model):
    id: str
    issuer: str
    client_id: str
    groups: dict[str, list[str]]
    groups_claim: str
    second_factor: bool
    acr_values: list[str]
    session_minutes: float
    redirect_path: str
    """Register it with the provider, after the gateway's public URL."""
    disabled: bool
    """A restore lost its secret. Nobody signs in until that is set again."""


class Person(Model):
    id: str
    name: str
    scopes: list[str]
    operator_id: str | None
    second_factor: bool
    signed_in_at: datetime
    confirmed_at: datetime
    """When the provider last vouched for them."""
    suspended_at: datetime | None
    removed_at: datetime | None
    blocked: bool


class Workload(Model):
    id: str
    """The value of `STOCKADE_WORKLOAD`, and the audience of the workload's token."""
    name: str
    issuer: str
    claims: dict[str, str | list[str]]
    scopes: list[str]
    key_minutes: float
    jwks: dict[str, Any] | None

"""What the log is told about identity providers and the rules for workloads."""

from datetime import datetime

from stockade_gateway.core.events import Event


class ProviderSaved(
    Event, name="identity_provider.saved", action="identity_provider.save", about="identity_provider"
):
    policy: dict[str, object]
    secret_changed: bool
    saved_at: datetime


class ProviderDeleted(
    Event, name="identity_provider.deleted", action="identity_provider.delete", about="identity_provider"
):
    issuer: str


class RuleSaved(Event, name="workload.saved", action="workload.save", about="workload"):
    name: str
    rule: dict[str, object]
    saved_at: datetime


class RuleDeleted(Event, name="workload.deleted", action="workload.delete", about="workload"):
    name: str


class TokenExchanged(Event, name="workload_token.exchanged", action="workload.exchange", about="workload"):
    key_id: str
    claims: dict[str, str]

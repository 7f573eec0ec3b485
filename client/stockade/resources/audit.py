"""What the gateway says about the audit log."""

from datetime import datetime

from stockade.models import Model


class SignedHead(Model):
    """A signed checkpoint. Its `keys` prove nothing until a key that you already trust leads to them."""

    checkpoint: str
    keys: list[str]
    rotations: list[str]


class Hold(Model):
    id: str
    resource_id: str | None = None
    reason: str
    placed_by: str
    created_at: datetime


class Retention(Model):
    days: dict[str, float]
    holds: list[Hold]


class Webhook(Model):
    id: str
    destination: str
    events: list[str]
    format: str
    created_at: datetime
    backlog: int
    failures: int
    last_error: str | None = None
    secret: str | None = None
    """Only when the webhook is made."""

"""What the gateway says about hosts and operators."""

from datetime import datetime

from stockade.models import Model


class Host(Model):
    """While `connected` is false, its figures are those that it last gave."""

    id: str
    name: str
    address: str
    state: str
    connected: bool
    region: str
    dedicated_org_id: str | None
    boundary: str
    sandboxes: int
    memory_available_mib: int
    warnings: list[str]


class Operator(Model):
    """`api_key` is there only in the reply that made the operator."""

    id: str
    name: str
    created_at: datetime
    api_key: str | None = None

"""What the log is told about grants."""

from stockade_gateway.core.events import Event


class GrantEvent(Event):
    resource: str
    grantee: str
    grantee_name: str


class GrantAdded(GrantEvent, name="grant.added", action="grant.add", about="grant"):
    pass


class GrantRemoved(GrantEvent, name="grant.removed", action="grant.remove", about="grant"):
    pass

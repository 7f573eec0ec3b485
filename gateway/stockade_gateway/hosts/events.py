"""What the log is told about hosts."""

from typing import Self

from stockade_gateway.core.events import Event
from stockade_gateway.hosts.tables import HostRow


class _Terms(Event):
    state: str
    region: str
    dedicated_org_id: str | None

    @classmethod
    def of(cls, row: HostRow) -> Self:
        return cls(row.id, state=row.state, region=row.region, dedicated_org_id=row.dedicated_org_id)


class HostAdded(_Terms, name="host.added", action="host.add", about="host"):
    pass


class HostChanged(_Terms, name="host.changed", action="host.change", about="host"):
    pass


class HostRemoved(_Terms, name="host.removed", action="host.remove", about="host"):
    pass


class HostDecommissioned(Event, name="host.decommissioned", action="host.decommission", about="host"):
    reason: str
    sandboxes: int

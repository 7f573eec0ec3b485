"""One host: how to call it, what it last said, and what it may be given."""

from enum import StrEnum

from stockade_gateway.core.peers import Peers
from stockade_gateway.core.settings import HostAddresses
from stockade_gateway.core.tables import now
from stockade_gateway.hosts.tables import HostRow
from stockade_protos.host.v1 import host_pb2
from stockade_protos.host.v1.guest_pb2_grpc import GuestServiceStub
from stockade_protos.host.v1.host_pb2_grpc import HostServiceStub


class HostState(StrEnum):
    ACTIVE = "active"
    DRAINING = "draining"
    REMOVED = "removed"


class Host:
    def __init__(self, peers: Peers, addresses: HostAddresses) -> None:
        self.addresses = addresses
        self.hostd = peers.channel("hostd", addresses.hostd)
        self.snapshotd = peers.channel("snapshotd", addresses.snapshotd)
        self.machines = HostServiceStub(self.hostd)
        self.guest = GuestServiceStub(self.hostd)
        self.id = ""
        """Empty until a configured host has first answered."""
        self.info = host_pb2.Host()
        self.connected = False
        self.heard_at = now()
        self.state: str = HostState.ACTIVE
        self.region = ""
        self.dedicated_org_id: str | None = None

    def matches(self, row: HostRow) -> bool:
        return (self.state, self.region, self.dedicated_org_id) == (
            row.state,
            row.region,
            row.dedicated_org_id,
        )

    def adopt(self, row: HostRow) -> None:
        self.id, self.state, self.region, self.dedicated_org_id = (
            row.id,
            row.state,
            row.region,
            row.dedicated_org_id,
        )
        self.heard_at = max(self.heard_at, row.heard_at)

"""The hub, and the slots that hang off it. Everything here blocks, so it runs in a thread.

    guest -- tap0 [slot namespace] uplink -- veth /30 -- [hub namespace] netd's listeners

The hub forwards nothing and has no link to the host. The only way out is a connection that netd makes.
"""

import errno
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from stockade_netd import namespaces
from stockade_netd.routes import Routes, routes_in
from stockade_protos.net.v1.net_pb2 import Counters
from stockade_services import guest_network as guest

UPLINK = "uplink"
_UPLINK_MAC = "06:00:c6:12:00:02"
_HUB_MAC = "06:00:c6:12:00:01"
# An ICMP refusal that is held back by a rate limit would turn a denial into a wait.
_HUB_SYSCTLS = {"ipv4/ip_forward": 0, "ipv4/conf/all/rp_filter": 1, "ipv4/icmp_ratemask": 0}
_SLOT_SYSCTLS = {"ipv4/ip_forward": 1, "ipv4/icmp_ratemask": 0}


@dataclass(frozen=True)
class Slot:
    number: int
    path: Path
    hub_address: IPv4Address

    @property
    def address(self) -> IPv4Address:
        """The source that the hub sees on this slot's traffic."""
        return self.hub_address + 1

    @property
    def link(self) -> str:
        """The name of the hub's end of the veth pair."""
        return f"slot{self.number}"


class Topology:
    def __init__(self, directory: Path, subnet: IPv4Network) -> None:
        self._directory = directory
        self._subnet = subnet
        self.hub = directory / "hub"
        self.capacity = subnet.num_addresses // 4

    def slot(self, number: int) -> Slot:
        return Slot(number, self._directory / f"slot-{number}", self._subnet[number * 4 + 1])

    def found(self) -> set[int]:
        return {int(path.name.removeprefix("slot-")) for path in self._directory.glob("slot-*")}

    def build_hub(self) -> None:
        """Makes the hub, or finishes one that an earlier netd made."""
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not namespaces.exists(self.hub):
            namespaces.destroy(self.hub)
            namespaces.create(self.hub, _HUB_SYSCTLS)
        with routes_in(self.hub) as routes:
            routes.bring_up("lo")
            routes.set_address("lo", guest.RESOLVER_ADDRESS, 32)
            routes.take_all_as_local()  # So that with no listener the kernel refuses at once.

    def build_slot(self, slot: Slot) -> None:
        namespaces.create(slot.path, _SLOT_SYSCTLS)
        with routes_in(self.hub) as routes, slot.path.open("rb") as namespace:
            routes.add_veth(slot.link, UPLINK, namespace.fileno())
            _join(routes, slot.link, (str(slot.hub_address), _HUB_MAC), (str(slot.address), _UPLINK_MAC))
        with routes_in(slot.path) as routes:
            routes.bring_up("lo")
            _join(routes, UPLINK, (str(slot.address), _UPLINK_MAC), (str(slot.hub_address), _HUB_MAC))
            routes.route_all_through(str(slot.hub_address))
            guest.create_tap()
            gateway = (guest.GATEWAY_ADDRESS, guest.GATEWAY_MAC)
            _join(routes, guest.TAP_NAME, gateway, (guest.GUEST_ADDRESS, guest.GUEST_MAC))

    def destroy_slot(self, slot: Slot) -> None:
        if namespaces.exists(self.hub):
            # By hand, since a VMM that lingers would keep the namespace, and with it the link.
            with routes_in(self.hub) as routes:
                try:
                    routes.delete_link(slot.link)
                except OSError as error:
                    if error.errno != errno.ENODEV:
                        raise
        namespaces.destroy(slot.path)

    def destroy_all(self) -> None:
        if self._directory.exists():
            for path in self._directory.iterdir():
                namespaces.destroy(path)
            self._directory.rmdir()

    def counters(self) -> dict[str, Counters]:
        """By link name. What the hub received, the guest sent."""
        with guest.entered(self.hub):
            lines = Path("/proc/thread-self/net/dev").read_text().splitlines()[2:]
        readings = {}
        for line in lines:
            name, _, columns = line.partition(":")
            values = [int(value) for value in columns.split()]
            readings[name.strip()] = Counters(
                sent_bytes=values[0],
                sent_packets=values[1],
                received_bytes=values[8],
                received_packets=values[9],
            )
        return readings


def _join(routes: Routes, link: str, near: tuple[str, str], far: tuple[str, str]) -> None:
    """Brings up one end of a /30. Each end is an address and a MAC."""
    routes.bring_up(link, near[1])
    routes.set_address(link, near[0], guest.PREFIX_LENGTH)
    routes.set_neighbour(link, *far)

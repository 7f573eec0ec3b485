"""Links, addresses and routes in one namespace, by rtnetlink(7)."""

import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stockade_netd import netlink
from stockade_services.guest_network import entered

_NEW_LINK, _DELETE_LINK, _SET_LINK, _NEW_ADDRESS, _NEW_ROUTE, _NEW_NEIGHBOUR = 16, 17, 19, 20, 24, 28
_CREATE_OR_REPLACE, _CREATE_ONLY = 0x500, 0x600
_LINK, _ADDRESS = struct.Struct("=BxHiII"), struct.Struct("=BBBBI")
_ROUTE, _NEIGHBOUR = struct.Struct("=BBBBBBBBI"), struct.Struct("=BxxxiHBB")
_ANY_LINK = bytes(_LINK.size)
_LINK_MAC, _LINK_NAME, _LINK_INFO, _LINK_NAMESPACE = 1, 3, 18, 28
_INFO_KIND, _INFO_DATA, _VETH_PEER = 1, 2, 1
_PEER_ADDRESS, _LOCAL_ADDRESS = 1, 2
_NEIGHBOUR_ADDRESS, _NEIGHBOUR_MAC, _PERMANENT = 1, 2, 0x80
_ROUTE_LINK, _ROUTE_GATEWAY, _MAIN_TABLE, _STATIC = 4, 5, 254, 4
_UNICAST, _LOCAL, _SCOPE_ANYWHERE, _SCOPE_HOST = 1, 2, 0, 254
_UP = 1


class Routes:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel

    def add_veth(self, name: str, peer_name: str, peer_namespace: int) -> None:
        peer = {_LINK_NAME: _text(peer_name), _LINK_NAMESPACE: struct.pack("=I", peer_namespace)}
        data = netlink.packed({_VETH_PEER: _ANY_LINK + netlink.packed(peer)})
        info = netlink.packed({_INFO_KIND: _text("veth"), _INFO_DATA: data})
        self._send(_NEW_LINK, _ANY_LINK, {_LINK_NAME: _text(name), _LINK_INFO: info}, _CREATE_ONLY)

    def delete_link(self, name: str) -> None:
        self._send(_DELETE_LINK, _ANY_LINK, {_LINK_NAME: _text(name)}, 0)

    def bring_up(self, link: str, mac: str | None = None) -> None:
        header = _LINK.pack(socket.AF_UNSPEC, 0, socket.if_nametoindex(link), _UP, _UP)
        self._send(_SET_LINK, header, {_LINK_MAC: _mac(mac)} if mac else {}, 0)

    def set_address(self, link: str, address: str, prefix_length: int) -> None:
        header = _ADDRESS.pack(socket.AF_INET, prefix_length, 0, _SCOPE_ANYWHERE, socket.if_nametoindex(link))
        self._send(
            _NEW_ADDRESS, header, dict.fromkeys((_PEER_ADDRESS, _LOCAL_ADDRESS), socket.inet_aton(address))
        )

    def set_neighbour(self, link: str, address: str, mac: str) -> None:
        """Learned neighbours count against one small limit for the whole machine; permanent ones do not."""
        header = _NEIGHBOUR.pack(socket.AF_INET, socket.if_nametoindex(link), _PERMANENT, 0, 0)
        self._send(
            _NEW_NEIGHBOUR, header, {_NEIGHBOUR_ADDRESS: socket.inet_aton(address), _NEIGHBOUR_MAC: _mac(mac)}
        )

    def route_all_through(self, gateway: str) -> None:
        self._set_default(_UNICAST, _SCOPE_ANYWHERE, {_ROUTE_GATEWAY: socket.inet_aton(gateway)})

    def take_all_as_local(self) -> None:
        self._set_default(_LOCAL, _SCOPE_HOST, {_ROUTE_LINK: struct.pack("=I", socket.if_nametoindex("lo"))})

    def _set_default(self, kind: int, scope: int, attributes: dict[int, bytes]) -> None:
        header = _ROUTE.pack(socket.AF_INET, 0, 0, 0, _MAIN_TABLE, _STATIC, scope, kind, 0)
        self._send(_NEW_ROUTE, header, attributes)

    def _send(
        self, kind: int, header: bytes, attributes: dict[int, bytes], flags: int = _CREATE_OR_REPLACE
    ) -> None:
        netlink.request(self._channel, kind, header + netlink.packed(attributes), flags)


@contextmanager
def routes_in(namespace: Path) -> Iterator[Routes]:
    """The calling thread is in that namespace until the block ends."""
    with entered(namespace), netlink.open_socket(socket.NETLINK_ROUTE) as channel:
        yield Routes(channel)


def _text(text: str) -> bytes:
    return text.encode() + b"\0"


def _mac(mac: str) -> bytes:
    return bytes.fromhex(mac.replace(":", ""))

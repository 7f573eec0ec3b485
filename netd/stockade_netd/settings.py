"""netd's settings."""

from ipaddress import IPv4Address, IPv4Network

from pydantic import Field, field_validator

from stockade_services.config import ServiceSettings
from stockade_services.guest_network import GUEST_ADDRESS, RESOLVER_ADDRESS


class Settings(ServiceSettings):
    service = "netd"

    subnet: IPv4Network = IPv4Network("198.18.0.0/16")
    """Each slot takes a /30 of it. It exists only inside netd's namespaces, so homes can share it."""
    pool_size: int = Field(4, ge=0, le=1024)
    """Namespaces kept ready."""
    bytes_per_second: int = Field(100 << 20, gt=0)
    """The most that one sandbox may move in each direction. A policy can only lower it."""
    connections: int = Field(256, gt=0)
    """The most that one sandbox may have open. A policy can only lower it."""
    record_window_seconds: float = Field(60, gt=0)
    records_per_window: int = Field(100, gt=0)
    """Destinations recorded by name for one sandbox in one window, allowed and denied apart."""
    drift_check_seconds: float = Field(2, gt=0)

    @field_validator("subnet")
    @classmethod
    def _usable(cls, subnet: IPv4Network) -> IPv4Network:
        if not 16 <= subnet.prefixlen <= 30:
            raise ValueError("its prefix must be from /16 to /30")
        if any(IPv4Address(address) in subnet for address in (GUEST_ADDRESS, RESOLVER_ADDRESS)):
            raise ValueError(f"it must not hold the guests' own {GUEST_ADDRESS} or {RESOLVER_ADDRESS}")
        return subnet

"""Turning a tenant's name or URL into an address that the fixed rules allow.

A name is resolved once, and the connection goes to the address that was checked, so that a second
answer cannot lead somewhere else. Redirects pass through the same check.
"""

import ssl
from functools import cached_property
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import TYPE_CHECKING, Any

import httpx
from pydantic import FilePath, IPvAnyAddress

from stockade_services.config import ServiceSettings
from stockade_services.egress_rules import host_name
from stockade_services.errors import InvalidArgument, PermissionDenied, Unavailable
from stockade_services.fixed_rules import REASONS, FixedRules, address_literal

if TYPE_CHECKING:
    import dns.asyncresolver

MAX_URL_LENGTH = 2048
_LOOKUP_SECONDS = 5.0
_MAX_ADDRESSES = 8
_HOSTS_FILE = Path("/etc/hosts")


class DestinationSettings(ServiceSettings):
    """Shared by every service that connects somewhere on a tenant's word."""

    service = "destinations"

    nameservers: list[IPvAnyAddress] = []  # noqa: RUF012
    """Empty means those of /etc/resolv.conf."""
    private_ranges: list[IPv4Network] = []  # noqa: RUF012
    """Private networks that the operator opens to every org."""
    host_aliases: list[IPv4Network] = []  # noqa: RUF012
    """Addresses of Stockade's hosts that are on none of this host's interfaces."""
    ca_file: FilePath | None = None
    """Authorities to trust beside the system's."""


class Forbidden(PermissionDenied):
    """A fixed rule forbids the destination. It keeps back the address, which may be an internal one."""

    def __init__(self, host: str, rule: str) -> None:
        super().__init__(
            f"Stockade does not connect to {host}: {REASONS[rule]}.", code="destination_forbidden"
        )
        self.rule = rule


class Unresolved(Unavailable):
    def __init__(self, host: str, *, exists: bool | None) -> None:
        cause = "the name servers gave no answer" if exists is None else "it has no IPv4 address"
        super().__init__(f"{host} cannot be resolved: {cause}.", code="destination_unresolved")
        self.exists = exists
        """Whether the name exists at all; None if no one said."""


class Destinations:
    def __init__(self, settings: DestinationSettings) -> None:
        self._settings = settings
        self.rules = FixedRules(tuple(settings.private_ranges), host_aliases=tuple(settings.host_aliases))

    @cached_property
    def tls(self) -> ssl.SSLContext:
        """Verifies a server's certificate and name."""
        context = ssl.create_default_context()
        if self._settings.ca_file:
            context.load_verify_locations(self._settings.ca_file)
        context.set_alpn_protocols(["http/1.1"])
        return context

    def client(self, **options: Any) -> httpx.AsyncClient:
        """An HTTP client whose requests raise `Forbidden` or `Unresolved` before anything is sent."""
        options.setdefault("timeout", 30)
        return httpx.AsyncClient(transport=_GuardedTransport(self), trust_env=False, **options)

    async def check_url(self, url: str) -> None:
        """For refusing a URL when it is registered. Each later request is checked again."""
        try:
            parsed = httpx.URL(url) if len(url) <= MAX_URL_LENGTH else None
        except (httpx.InvalidURL, UnicodeError):
            parsed = None
        await self.resolve(*_endpoint(parsed))

    async def resolve(
        self, host: str, port: int | None, rules: FixedRules | None = None
    ) -> list[IPv4Address]:
        """The host's addresses that the rules allow. There is at least one."""
        literal = address_literal(host)
        found = [literal] if literal else await self._addresses(host)
        broken = {address: (rules or self.rules).broken_by(address, port) for address in found}
        allowed = [address for address in found if isinstance(address, IPv4Address) and not broken[address]]
        if not allowed:
            raise Forbidden(host, str(broken[found[0]]))
        return allowed

    async def query(self, name: str, record_type: str) -> "dns.resolver.Answer":
        import dns.resolver  # It takes 7 MiB, and many a daemon never looks a name up.

        try:
            absolute = dns.name.from_text(name)
            return await self._resolver.resolve(absolute, record_type, lifetime=_LOOKUP_SECONDS)
        except dns.resolver.NXDOMAIN:
            raise Unresolved(name, exists=False) from None
        except dns.resolver.NoAnswer:
            raise Unresolved(name, exists=True) from None
        except dns.exception.DNSException:
            raise Unresolved(name, exists=None) from None

    @cached_property
    def _resolver(self) -> "dns.asyncresolver.Resolver":
        import dns.asyncresolver

        resolver = dns.asyncresolver.Resolver(configure=not self._settings.nameservers)
        if self._settings.nameservers:
            resolver.nameservers = [str(address) for address in self._settings.nameservers]
        resolver.cache = dns.resolver.LRUCache(10_000)
        return resolver

    async def _addresses(self, host: str) -> list[IPv4Address]:
        name = host_name(host)
        if name is None:
            raise InvalidArgument(f"{host[:100]!r} is not a valid host name.", code="invalid_destination")
        found = _listed_addresses(name) or [IPv4Address(str(r)) for r in await self.query(name, "A")]
        return found[:_MAX_ADDRESSES]


class _GuardedTransport(httpx.AsyncBaseTransport):
    def __init__(self, destinations: Destinations) -> None:
        self._destinations = destinations
        # A pool knows connections by address, and would lend one verified for a name to another name.
        self._inner = httpx.AsyncHTTPTransport(
            verify=destinations.tls, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0)
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        host, port = _endpoint(request.url)
        *others, last = await self._destinations.resolve(host, port)
        for address in others:
            try:
                return await self._send(request, host, address)
            except (httpx.ConnectError, httpx.ConnectTimeout):
                continue
        return await self._send(request, host, last)

    async def aclose(self) -> None:
        await self._inner.aclose()

    async def _send(self, request: httpx.Request, host: str, address: IPv4Address) -> httpx.Response:
        pinned = httpx.Request(
            request.method,
            request.url.copy_with(host=str(address)),
            headers=request.headers,
            stream=request.stream,
            extensions={**request.extensions, "sni_hostname": host.removesuffix(".")},
        )
        return await self._inner.handle_async_request(pinned)


def _endpoint(url: httpx.URL | None) -> tuple[str, int]:
    if (
        url is None
        or url.scheme not in ("http", "https")
        or not url.raw_host
        or not 0 <= (url.port or 0) < 65536
    ):
        raise InvalidArgument(
            f"Give an http or https URL with a host, of at most {MAX_URL_LENGTH} characters.",
            code="invalid_destination",
        )
    return url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)


def _listed_addresses(name: str) -> list[IPv4Address]:
    lines = _HOSTS_FILE.read_text(errors="replace").lower().splitlines() if _HOSTS_FILE.exists() else []
    rows = (line.partition("#")[0].split() for line in lines if name in line)
    found = (address_literal(row[0]) for row in rows if name in row[1:])
    return [address for address in found if isinstance(address, IPv4Address)]

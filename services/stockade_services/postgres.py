"""Connections to PostgreSQL that find the primary, and that both ends give up when the other goes silent."""

import socket
import ssl

import asyncpg
from sqlalchemy import URL

from stockade_services.config import ConfigError
from stockade_services.tls import is_loopback

CONNECT_SECONDS = 10
SILENCE_SECONDS = 20
"""After this long without a packet, a call fails here, and the server frees the connection's locks."""
LOCK_SECONDS = 60
STATEMENT_SECONDS = 600
_PROBES = 3


class Connector:
    """A URL may name several servers as libpq does: `?host=a,b&port=5432,5433`."""

    def __init__(self, url: URL) -> None:
        self._url = url
        self._servers = _servers(url)
        # The default mode checks no certificate, and falls back on plaintext.
        local = all(not host or host.startswith("/") or is_loopback(host) for host, _ in self._servers)
        if "sslmode" not in url.query and not local:
            raise ConfigError(
                "The database is on another machine, so its URL must say how it is protected. "
                "Add ?sslmode=verify-full&sslrootcert=/path/to/ca.pem."
            )

    async def connect(self) -> asyncpg.Connection:
        """Each server has its own timeout. Under asyncpg's one, a silent first server would hide the rest."""
        failure: Exception | None = None
        for server in self._servers:
            try:
                connection = await self._connect(*server)
            except ssl.SSLCertVerificationError:
                raise
            except (
                OSError,
                asyncpg.PostgresConnectionError,
                asyncpg.OperatorInterventionError,
                asyncpg.InsufficientResourcesError,
                asyncpg.TargetServerAttributeNotMatched,
            ) as error:
                failure = error
            else:
                self._servers = sorted(self._servers, key=lambda other: other != server)
                return connection
        raise ConnectionError("No PostgreSQL server in the database URL takes writes now.") from failure

    async def _connect(self, host: str | None, port: int | None) -> asyncpg.Connection:
        url = self._url
        connection = await asyncpg.connect(
            # Only asyncpg's own parser understands sslmode, sslrootcert, sslcert and sslkey.
            url.difference_update_query(["host", "port"]).render_as_string(hide_password=False),
            host=host,
            port=port,
            user=url.username,
            password=url.password,
            database=url.database or None,
            timeout=CONNECT_SECONDS,
            target_session_attrs=url.query.get("target_session_attrs", "read-write"),
        )
        try:
            await self._set_timeouts(connection)
        except BaseException:
            connection.terminate()
            raise
        return connection

    async def _set_timeouts(self, connection: asyncpg.Connection) -> None:
        interval = max(1, SILENCE_SECONDS // (_PROBES + 1))
        # asyncpg has no option for these.
        ours = connection._transport.get_extra_info("socket")
        if ours.family != socket.AF_UNIX:
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            ours.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, interval)
            ours.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, interval)
            ours.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, _PROBES)
            ours.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, SILENCE_SECONDS * 1000)
        theirs = {
            "tcp_keepalives_idle": interval,
            "tcp_keepalives_interval": interval,
            "tcp_keepalives_count": _PROBES,
            "tcp_user_timeout": SILENCE_SECONDS * 1000,
            "lock_timeout": LOCK_SECONDS * 1000,
            "statement_timeout": STATEMENT_SECONDS * 1000,
        }
        # A statement, since PgBouncer refuses these among a connection's startup parameters.
        statements = (
            f"SET {name} = {value};" for name, value in theirs.items() if name not in self._url.query
        )
        await connection.execute("".join(statements) or "SELECT", timeout=CONNECT_SECONDS)


def _servers(url: URL) -> list[tuple[str | None, int | None]]:
    def listed(name: str) -> list[str]:
        return [item for value in url.normalized_query.get(name, ()) for item in value.split(",")]

    hosts: list[str | None] = [*(url.host.split(",") if url.host else listed("host"))] or [None]
    try:
        ports: list[int | None] = [url.port] if url.port else [*map(int, listed("port"))]
        ports = ports or [None]
        return list(zip(hosts, ports * len(hosts) if len(ports) == 1 else ports, strict=True))
    except ValueError:
        raise ConfigError("A database URL needs one port number, or one for each of its hosts.") from None

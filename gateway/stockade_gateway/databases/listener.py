"""The one port on which ordinary clients reach every database, and only over TLS."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.databases import wire
from stockade_gateway.databases.certificate import own_certificate
from stockade_gateway.databases.sessions import OPENING_SECONDS, Origin, Sessions
from stockade_gateway.databases.settings import Settings
from stockade_gateway.databases.wire import Wire
from stockade_services.config import ConfigError
from stockade_services.errors import InvalidArgument
from stockade_services.tasks import Tasks


class Listener:
    def __init__(self, gateway: GatewaySettings, settings: Settings, sessions: Sessions) -> None:
        self._settings, self._sessions = settings, sessions
        self._state, self._given_tls = gateway.home.state("gateway"), settings.tls or gateway.tls
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._room = asyncio.Semaphore(self._settings.max_connections)
        self._address = bind = gateway.bind.strip("[]")
        self.host = self._settings.public_host or (
            socket.getfqdn() if bind in ("", "0.0.0.0", "::") else bind
        )
        self.port = 0
        self.own_certificate: str | None = None

    def learn_address(self) -> None:
        """For a gateway's other processes, which hand out the address at which its first one listens."""
        self.port = int((self._state / "databases.port").read_text())
        if not self._given_tls:
            self.own_certificate = own_certificate(self._state / "databases.pem", self.host)

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        if given := self._given_tls:
            self._tls.load_cert_chain(given.cert, given.key)
        else:
            self.own_certificate = own_certificate(self._state / "databases.pem", self.host)
            self._tls.load_cert_chain(self._state / "databases.pem")
        with self._bind() as listener:
            async with Tasks() as tasks:
                tasks.spawn(self._accept(listener, tasks), name="database listener")
                yield

    def _bind(self) -> socket.socket:
        """A port that was chosen is kept, as it is in every connection URL that has been handed out."""
        bind, kept = self._address, self._state / "databases.port"
        ports = [self._settings.port]
        if not self._settings.port:
            with suppress(FileNotFoundError, ValueError):
                ports.insert(0, int(kept.read_text()))
        for port in ports:
            with suppress(OSError):
                family = socket.AF_INET6 if ":" in bind else socket.AF_INET
                listener = socket.create_server((bind, port), family=family, backlog=1024)
                listener.setblocking(False)
                self.port = listener.getsockname()[1]
                kept.write_text(str(self.port))
                return listener
        raise ConfigError(
            f"Cannot listen for databases on {bind}:{ports[0]}. Set port in [gateway.databases]."
        )

    async def _accept(self, listener: socket.socket, tasks: Tasks) -> None:
        while True:
            await self._room.acquire()
            try:
                connection, address = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:
                self._room.release()
                await asyncio.sleep(0.1)
                continue
            task = tasks.spawn(self._serve(connection, address[0]), name="database connection")
            task.add_done_callback(lambda _: self._room.release())

    async def _serve(self, connection: socket.socket, source_ip: str) -> None:
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
        with connection, suppress(OSError):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            async with asyncio.timeout(OPENING_SECONDS):
                if not await self._agree_on_tls(connection):
                    return
                protocol = asyncio.StreamReaderProtocol(reader)
                transport, _ = await loop.connect_accepted_socket(
                    lambda: protocol, connection.dup(), ssl=self._tls
                )
            writer = asyncio.StreamWriter(transport, protocol, reader, loop)

            async def send(data: bytes) -> None:
                if writer.is_closing():
                    raise ConnectionResetError
                writer.write(data)
                await writer.drain()

            try:
                await self._sessions.serve(Wire(lambda: reader.read(1 << 18), send), Origin(source_ip))
            finally:
                writer.close()

    async def _agree_on_tls(self, connection: socket.socket) -> bool:
        loop = asyncio.get_running_loop()
        # Eight bytes at a time, the length of a request for TLS: nothing sent in the clear is read ahead.
        client = Wire(lambda: loop.sock_recv(connection, 8), lambda data: loop.sock_sendall(connection, data))
        try:
            while (first := await client.first_packet())[0] == wire.GSS_REQUEST:
                await client.send(b"N")
        except InvalidArgument as error:
            await client.send(wire.refusal("08P01", error.message))
            return False
        if first[0] == wire.SSL_REQUEST:
            await client.send(b"S")
        elif first[0] == wire.CANCEL_REQUEST:  # Before release 17, libpq sends these in the clear.
            await self._sessions.cancel(first[1])
        else:
            await client.send(
                wire.refusal("28000", "Databases are reached only over TLS. Use sslmode=require.")
            )
        return first[0] == wire.SSL_REQUEST

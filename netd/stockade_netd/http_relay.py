"""Relays HTTP/1.1 one request at a time, so that each can be checked and given its credentials."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from http import HTTPStatus
from typing import Any

import h11

from stockade_netd.greeting import requested_host
from stockade_netd.lease import Lease
from stockade_netd.policy import Credential, Injection
from stockade_netd.sockets import together
from stockade_netd.throttle import Throttle
from stockade_services.egress_rules import Decision, Target

CERTIFICATE_RULE = "injection:upstream-certificate"
HOST_RULE = "injection:other-host"
METHOD_RULE = "injection:method"
_HANDSHAKE_SECONDS = 30
_MAX_HEAD_BYTES = 128 * 1024


def refusal(status: int, sentence: str) -> bytes:
    body = f"Stockade: {sentence}\n".encode()
    head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nContent-Type: text/plain\r\nConnection: close"
    return f"{head}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def denial(destination: str, rule: str) -> bytes:
    return refusal(403, f"egress to {destination} is denied by the rule {rule}.")


async def screen(lease: Lease, target: Target, guest: socket.socket, upstream: socket.socket) -> None:
    """Plain HTTP, in which a later request could name another site on the same server."""
    async with (
        _End.on(guest, h11.SERVER, lease.sending) as near,
        _End.on(upstream, h11.CLIENT, lease.receiving) as far,
    ):
        await _Relay(lease, target, near, far, ()).run()


async def inject(
    lease: Lease,
    target: Target,
    guest: socket.socket,
    upstream: socket.socket,
    injection: Injection,
    trust: ssl.SSLContext,
) -> None:
    async with _End.on(guest, h11.SERVER, lease.sending, injection.context) as near:
        try:
            async with _End.on(upstream, h11.CLIENT, lease.receiving, trust, target.name) as far:
                await _Relay(lease, target, near, far, injection.credentials).run()
        except ssl.SSLCertVerificationError as error:
            lease.note(target, Decision(False, CERTIFICATE_RULE))
            with suppress(h11.ProtocolError):
                await near.next()
            await near.write(
                refusal(502, f"{target.name} has a certificate that is not trusted ({error.verify_message}).")
            )


class _End:
    """One side of the relay. Its throttle counts what is read from it."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        parser: h11.Connection,
        throttle: Throttle,
    ) -> None:
        self._reader = reader
        self._throttle = throttle
        self.writer = writer
        self.parser = parser

    @classmethod
    @asynccontextmanager
    async def on(
        cls,
        connection: socket.socket,
        role: type[h11.CLIENT] | type[h11.SERVER],
        throttle: Throttle,
        context: ssl.SSLContext | None = None,
        server_name: str | None = None,
    ) -> AsyncIterator["_End"]:
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(limit=256 * 1024)
        protocol = asyncio.StreamReaderProtocol(reader)
        # The transport closes what it is given, and the caller must be able to reset the connection after.
        async with asyncio.timeout(_HANDSHAKE_SECONDS):
            if role is h11.SERVER:
                transport, _ = await loop.connect_accepted_socket(
                    lambda: protocol, connection.dup(), ssl=context
                )
            else:
                transport, _ = await loop.create_connection(
                    lambda: protocol, sock=connection.dup(), ssl=context, server_hostname=server_name
                )
        writer = asyncio.StreamWriter(transport, protocol, reader, loop)
        try:
            yield cls(reader, writer, h11.Connection(role, _MAX_HEAD_BYTES), throttle)
            writer.close()
            await writer.wait_closed()
        except BaseException:
            transport.abort()
            raise

    async def read(self) -> bytes:
        data = await self._reader.read(self._throttle.chunk)
        await self._throttle.spend(len(data))
        return data

    async def write(self, data: bytes) -> None:
        if self.writer.is_closing():
            raise ConnectionResetError("the peer has gone")
        self.writer.write(data)
        await self.writer.drain()

    async def next(self) -> Any:
        while (event := self.parser.next_event()) is h11.NEED_DATA:
            self.parser.receive_data(await self.read())
        return event

    async def send(self, event: h11.Event) -> None:
        if data := self.parser.send(event):
            await self.write(data)

    async def ended(self) -> None:
        """Returns when an idle server closes, or says what it was not asked."""
        await self._reader.read(1)


class _Relay:
    def __init__(
        self, lease: Lease, target: Target, near: _End, far: _End, credentials: tuple[Credential, ...]
    ) -> None:
        self._lease = lease
        self._target = target
        self._near = near
        self._far = far
        self._credentials = credentials

    async def run(self) -> None:
        try:
            while (request := await self._next_request()) and await self._admit(request):
                await self._exchange(request)
                states = (self._near.parser.states | {None: self._far.parser.their_state}).values()
                if h11.SWITCHED_PROTOCOL in states:
                    await together(_pump(self._near, self._far), _pump(self._far, self._near))
                if (
                    any(state is not h11.DONE for state in states)
                    or self._far.parser.our_state is not h11.DONE
                ):
                    return
                self._near.parser.start_next_cycle()
                self._far.parser.start_next_cycle()
        except h11.ProtocolError:
            if self._near.parser.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
                raise ConnectionAbortedError("the response broke off") from None
            status = 400 if self._near.parser.their_state is h11.ERROR else 502
            await self._near.write(
                refusal(status, f"the exchange with {self._target.name} was not valid HTTP.")
            )

    async def _next_request(self) -> h11.Request | None:
        """The guest must learn at once that the server has closed, or it would reuse a dead connection."""
        asked, ended = asyncio.create_task(self._near.next()), asyncio.create_task(self._far.ended())
        try:
            await asyncio.wait([asked, ended], return_when=asyncio.FIRST_COMPLETED)
            event = None if ended.done() else asked.result()
        finally:
            asked.cancel()
            ended.cancel()
            await asyncio.gather(asked, ended, return_exceptions=True)
        return event if isinstance(event, h11.Request) else None

    async def _admit(self, request: h11.Request) -> bool:
        target = replace(self._target, name=requested_host(request))
        if self._credentials and request.method.upper() in (b"TRACE", b"TRACK", b"CONNECT"):
            decision = Decision(False, METHOD_RULE)  # The first two would send the header back.
        elif target.name == self._target.name:
            return True
        else:
            decision = Decision(False, HOST_RULE) if self._credentials else self._lease.decide(target)
        self._lease.note(target, decision)
        if not decision.allowed:
            await self._near.write(denial(target.name or str(target.address), decision.rule))
        return decision.allowed

    async def _exchange(self, request: h11.Request) -> None:
        dropped = {credential.header.lower() for credential in self._credentials}
        if any(header == b"transfer-encoding" for header, _ in request.headers):
            dropped.add(b"content-length")  # With both, the server might find a second request in the body.
        headers = [pair for pair in request.headers.raw_items() if pair[0].lower() not in dropped]
        headers += [(credential.header, credential.value) for credential in self._credentials]
        await self._far.send(h11.Request(method=request.method, target=request.target, headers=headers))
        uploading = asyncio.create_task(self._upload())
        try:
            await self._download()
        finally:
            uploading.cancel()
            await asyncio.gather(uploading, return_exceptions=True)

    async def _upload(self) -> None:
        try:
            while isinstance(event := await self._near.next(), h11.Data):
                with suppress(OSError):  # A server may answer and close before it has read it all.
                    await self._far.send(event)
        except (OSError, h11.ProtocolError):
            self._far.writer.transport.abort()
            return
        await self._far.send(h11.EndOfMessage())

    async def _download(self) -> None:
        while True:
            event = await self._far.next()
            if isinstance(event, h11.Response | h11.InformationalResponse):
                event = type(event)(status_code=event.status_code, headers=event.headers, reason=event.reason)
            await self._near.send(event)
            if self._far.parser.their_state not in (h11.SEND_RESPONSE, h11.SEND_BODY):
                return


async def _pump(source: _End, sink: _End) -> None:
    await sink.write(source.parser.trailing_data[0])
    while data := await source.read():
        await sink.write(data)
    sink.writer.close()

"""The transparent proxy: it judges each TCP connection, and makes the onward one itself."""

import asyncio
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Address, IPv4Network

from stockade_netd import http_relay
from stockade_netd.greeting import MAX_GREETING, Greeting, Kind, parse_greeting
from stockade_netd.lease import Connection, Lease
from stockade_netd.resolver import Resolver
from stockade_netd.sockets import dial, readable, reset_on_close, together
from stockade_netd.throttle import Throttle
from stockade_services.destinations import Destinations, Forbidden, Unresolved
from stockade_services.egress_rules import WEB_PORTS, Decision, Mode, Target
from stockade_services.guest_network import RESOLVER_ADDRESS
from stockade_services.logs import get_logger

_GREETING_SECONDS = 30
_SERVER_FIRST_SECONDS = 0.2
_ACCESS_DENIED_ALERT = bytes([21, 3, 3, 0, 2, 2, 49])
log = get_logger()


class Denied(Exception):
    def __init__(self, target: Target, rule: str) -> None:
        self.target = target
        self.rule = rule


class Proxy:
    def __init__(self, destinations: Destinations, resolver: Resolver) -> None:
        self._destinations = destinations
        self._resolver = resolver

    async def serve(self, listener: socket.socket, lease_at: Callable[[str], Lease | None]) -> None:
        while True:
            await readable(listener)
            try:
                guest, source = listener.accept()
            except (BlockingIOError, ConnectionError):
                continue
            except OSError:
                log.exception("the proxy cannot accept")
                await asyncio.sleep(0.5)
                continue
            guest.setblocking(False)
            address, port = guest.getsockname()
            target = Target(None, IPv4Address(address), port)
            lease = lease_at(source[0])
            if task := lease and lease.open(target, partial(self._serve_one, lease, guest, target)):
                task.add_done_callback(partial(_close, guest))
            else:
                reset_on_close(guest)
                guest.close()

    async def _serve_one(
        self, lease: Lease, guest: socket.socket, dialled: Target, connection: Connection
    ) -> None:
        try:
            guest.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if (str(dialled.address), dialled.port) == (RESOLVER_ADDRESS, 53):
                await self._resolver.serve_stream(lease, guest)
            else:
                await _Passage(self._destinations, lease, guest, dialled, connection).run()
        except (OSError, Unresolved):
            reset_on_close(guest)


class _Passage:
    """One connection, from its first byte to its last."""

    def __init__(
        self,
        destinations: Destinations,
        lease: Lease,
        guest: socket.socket,
        dialled: Target,
        connection: Connection,
    ) -> None:
        self._destinations = destinations
        self._lease = lease
        self._guest = guest
        self._dialled = dialled
        self._connection = connection
        self._greeting = Greeting(Kind.OTHER)

    async def run(self) -> None:
        try:
            if not self._name_matters():
                await self._relay(await self._connect(self._dialled))
            elif self._dialled.port in WEB_PORTS or await self._guest_speaks_first():
                self._greeting = await _peek_greeting(self._guest)
                await self._serve_greeted()
        except Denied as denial:
            self._lease.note(denial.target, Decision(False, denial.rule))
            await self._refuse(denial)

    def _name_matters(self) -> bool:
        assert self._dialled.address
        decision, policy = self._lease.decide(self._dialled), self._lease.policy
        if not decision.allowed and (
            decision.rule.startswith("fixed:") or policy.rules.mode is Mode.DENY_ALL
        ):
            return False
        injected = self._dialled.port in WEB_PORTS and any(
            port == self._dialled.port for _, port in policy.injections
        )
        return injected or bool(self._lease.names_at(self._dialled.address))

    async def _guest_speaks_first(self) -> bool:
        """Serves a protocol in which the server speaks first, by the name that the guest looked up.

        If the guest speaks before the server after all, it is judged by what it says: waiting a moment
        must not get another name past the proxy.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_SERVER_FIRST_SECONDS):
                await readable(self._guest)
            return True
        with await self._connect(self._lease.named(self._dialled)) as upstream:
            if await readable(self._guest, upstream) is self._guest:
                return True
            if self._connection.injection:
                raise ConnectionAbortedError("the server does not speak TLS")
            await self._relay(upstream)
        return False

    async def _serve_greeted(self) -> None:
        target = replace(self._dialled, name=self._greeting.name)
        if target.name is None and target.port not in WEB_PORTS and self._greeting.kind is not Kind.HTTP:
            target = self._lease.named(self._dialled)
        try:
            upstream = await self._connect(target)
        except (OSError, Unresolved):
            if self._greeting.kind is not Kind.HTTP:
                raise
            await self._say(http_relay.refusal(502, f"{_describe(target)} cannot be reached."))
            return
        injection, is_tls = self._connection.injection, self._greeting.kind is Kind.TLS
        with upstream:
            if injection and is_tls:
                await http_relay.inject(
                    self._lease, target, self._guest, upstream, injection, self._destinations.tls
                )
            elif self._greeting.kind is Kind.HTTP and target.name:
                await http_relay.screen(self._lease, target, self._guest, upstream)
            else:
                await self._relay(upstream)

    async def _connect(self, target: Target) -> socket.socket:
        """Judges the target, and connects to an address that was judged with it."""
        assert target.address and target.port
        addresses = [target.address]
        decision = self._judge(target)
        by_name = decision.entry and not isinstance(decision.entry.host, IPv4Network)
        if target.name and (by_name or self._connection.injection):
            try:
                addresses = await self._destinations.resolve(
                    target.name, target.port, self._lease.policy.fixed
                )
            except Forbidden as refusal:
                raise Denied(replace(target, address=None), refusal.rule) from None
            addresses.sort(key=lambda address: address != target.address)
        for address in addresses:
            onward = replace(target, address=address)
            decision = self._judge(onward)
            if address is addresses[0]:
                injected = self._connection.injection if self._greeting.kind is Kind.TLS else None
                self._lease.note(onward, decision, injected)
            try:
                return await dial(address, target.port)
            except OSError:
                if address is addresses[-1]:
                    raise
        raise AssertionError("a name that resolves has an address")

    def _judge(self, target: Target) -> Decision:
        decision = self._lease.decide(target)
        if not decision.allowed:
            raise Denied(target, decision.rule)
        self._connection.target, self._connection.injection = target, self._lease.injection_for(target)
        return decision

    async def _relay(self, upstream: socket.socket) -> None:
        with upstream:
            try:
                await together(
                    _pump(self._guest, upstream, self._lease.sending),
                    _pump(upstream, self._guest, self._lease.receiving),
                )
            except BaseException:
                reset_on_close(upstream)
                raise

    async def _refuse(self, denial: Denied) -> None:
        if self._greeting.kind is Kind.HTTP:
            await self._say(http_relay.denial(_describe(denial.target), denial.rule))
        elif self._greeting.kind is Kind.TLS:
            await self._say(_ACCESS_DENIED_ALERT)
        else:
            reset_on_close(self._guest)

    async def _say(self, last_words: bytes) -> None:
        loop = asyncio.get_running_loop()
        async with asyncio.timeout(1):
            await loop.sock_sendall(self._guest, last_words)
            self._guest.shutdown(socket.SHUT_WR)
            # Closing with bytes unread would send a reset, which could overtake the words.
            while await loop.sock_recv(self._guest, 65536):
                await asyncio.sleep(0)


async def _peek_greeting(guest: socket.socket) -> Greeting:
    deadline, pause = time.monotonic() + _GREETING_SECONDS, 0.002
    async with asyncio.timeout(_GREETING_SECONDS):
        await readable(guest)
    while data := guest.recv(MAX_GREETING, socket.MSG_PEEK):
        if greeting := parse_greeting(data):
            return greeting
        waited = _GREETING_SECONDS - (deadline - time.monotonic())
        if not data.startswith(b"\x16") and b" /" not in data and waited > _SERVER_FIRST_SECONDS:
            return Greeting(Kind.OTHER)  # A few capital letters that did not grow into a request.
        if len(data) >= MAX_GREETING or time.monotonic() > deadline:
            break
        # Peeked bytes keep the socket readable, so there is no event to wait for.
        await asyncio.sleep(pause := min(pause * 2, 0.25))
    raise ConnectionAbortedError("the greeting was not completed")


async def _pump(source: socket.socket, sink: socket.socket, throttle: Throttle) -> None:
    loop = asyncio.get_running_loop()
    while data := await loop.sock_recv(source, throttle.chunk):
        await throttle.spend(len(data))
        await loop.sock_sendall(sink, data)
    sink.shutdown(socket.SHUT_WR)


def _close(guest: socket.socket, task: asyncio.Task[None]) -> None:
    if task.cancelled():
        reset_on_close(guest)
    guest.close()


def _describe(target: Target) -> str:
    return f"{target.name or target.address}:{target.port}"

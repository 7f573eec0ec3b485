"""The guests' name server. A name that the policy does not allow is never passed on."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import dns.exception
import dns.flags
import dns.message
import dns.opcode
import dns.rcode
import dns.rdataclass
import dns.rdatatype
import dns.rrset

from stockade_netd.lease import Lease
from stockade_netd.sockets import readable
from stockade_services.destinations import Destinations, Forbidden, Unresolved
from stockade_services.egress_rules import Decision, Target, host_name

LOOKUPS_RULE = "limit:lookups"
_MAX_LOOKUPS_AT_ONCE = 128
_MAX_QUERY_BYTES = 1232
_STREAM_IDLE_SECONDS = 10
# Short, because the firewall opens only to addresses that this netd gave to this sandbox.
_TTL = 1
_FORWARDED = {dns.rdatatype.from_text(name) for name in ("CNAME", "MX", "NS", "SRV", "TXT")}


class Resolver:
    def __init__(self, destinations: Destinations) -> None:
        self._destinations = destinations

    async def serve(self, listener: socket.socket, lease_at: Callable[[str], Lease | None]) -> None:
        async def reply(lease: Lease, query: bytes, source: tuple[str, int]) -> None:
            if answer := await self.answer(lease, query, stream=False):
                with suppress(OSError):
                    listener.sendto(answer, source)

        while True:
            await readable(listener)
            try:
                query, source = listener.recvfrom(_MAX_QUERY_BYTES)
            except OSError:
                continue
            if lease := lease_at(source[0]):
                task = asyncio.create_task(reply(lease, query, source))
                lease.lookups.add(task)
                task.add_done_callback(lease.lookups.discard)

    async def serve_stream(self, lease: Lease, guest: socket.socket) -> None:
        loop = asyncio.get_running_loop()

        async def read(size: int) -> bytes:
            return await loop.sock_recv(guest, size)

        while True:
            async with asyncio.timeout(_STREAM_IDLE_SECONDS):
                size = int.from_bytes(await _exactly(read, 2))
                query = await _exactly(read, min(size, _MAX_QUERY_BYTES))
            await lease.sending.spend(_MAX_QUERY_BYTES)
            if not (answer := await self.answer(lease, query, stream=True)):
                return
            await loop.sock_sendall(guest, len(answer).to_bytes(2) + answer)

    async def answer(self, lease: Lease, wire: bytes, *, stream: bool) -> bytes | None:
        try:
            query = dns.message.from_wire(wire)
            response = dns.message.make_response(query, recursion_available=True)
        except (dns.exception.DNSException, ValueError):
            return None
        if query.opcode() != dns.opcode.QUERY or [q.rdclass for q in query.question] != [dns.rdataclass.IN]:
            response.set_rcode(dns.rcode.REFUSED)
        else:
            response.set_rcode(await self._look_up(lease, query.question[0], response.answer))
        most = 65535 if stream else max(512, min(query.payload, _MAX_QUERY_BYTES))
        return response.to_wire(max_size=most, prefer_truncation=True)

    async def _look_up(
        self, lease: Lease, question: dns.rrset.RRset, answer: list[dns.rrset.RRset]
    ) -> dns.rcode.Rcode:
        name = host_name(question.name.to_text())
        if name is None or question.rdtype == dns.rdatatype.PTR:
            return dns.rcode.NXDOMAIN
        target = Target(name, protocol="dns")
        decision = lease.decide(target)
        if decision.allowed and len(lease.lookups) > _MAX_LOOKUPS_AT_ONCE:
            lease.note(target, Decision(False, LOOKUPS_RULE))
            return dns.rcode.REFUSED
        if not decision.entry:  # A listed name is recorded when it is connected to.
            lease.note(target, decision)
        if not decision.allowed:
            return dns.rcode.NXDOMAIN
        try:
            if question.rdtype == dns.rdatatype.A:
                addresses = await self._destinations.resolve(name, None, lease.policy.fixed)
                await lease.remember(name, addresses)
                answer.append(
                    dns.rrset.from_text_list(question.name, _TTL, "IN", "A", list(map(str, addresses)))
                )
            elif question.rdtype in _FORWARDED:
                found = await self._destinations.query(name, question.rdtype.name)
                answer.append(dns.rrset.from_rdata_list(question.name, _TTL, list(found)))
        except Forbidden as refusal:
            lease.note(target, Decision(False, refusal.rule))
            return dns.rcode.NXDOMAIN
        except Unresolved as failure:
            codes = {True: dns.rcode.NOERROR, False: dns.rcode.NXDOMAIN, None: dns.rcode.SERVFAIL}
            return codes[failure.exists]
        except OSError:
            return dns.rcode.SERVFAIL
        return dns.rcode.NOERROR


async def _exactly(read: Callable[[int], Awaitable[bytes]], size: int) -> bytes:
    data = b""
    while len(data) < size and (more := await read(size - len(data))):
        data += more
    return data

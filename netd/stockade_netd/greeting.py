"""Reads the name that a client asks for from its first bytes: the TLS server name or the HTTP Host."""

import re
from dataclasses import dataclass
from enum import Enum

import h11

from stockade_services.egress_rules import host_name

MAX_GREETING = 32 * 1024
_HANDSHAKE_RECORD, _CLIENT_HELLO, _SERVER_NAME = b"\x16\x03", 1, 0
_REQUEST_LINE = re.compile(rb"[A-Za-z-]{1,24} \S+ HTTP/1\.[0-9]\r?\n")
_REQUEST_LINE_START = re.compile(rb"[A-Z-]{1,24}(?: [!-~]*(?: [HTP/1.0]{0,8}\r?)?)?")


class Kind(Enum):
    TLS = "tls"
    HTTP = "http"
    OTHER = "other"


@dataclass(frozen=True)
class Greeting:
    kind: Kind
    name: str | None = None


def parse_greeting(data: bytes) -> Greeting | None:
    """None means that more bytes are needed."""
    if _HANDSHAKE_RECORD.startswith(data[:2]):
        return _tls(data)
    if _REQUEST_LINE.match(data):
        return _http(data)
    return None if _REQUEST_LINE_START.fullmatch(data) else Greeting(Kind.OTHER)


def requested_host(request: h11.Request) -> str | None:
    """The one name that a request is for. None if it gives an address, nothing, or two names that differ."""
    authorities = [value for header, value in request.headers if header == b"host"]
    if not request.target.startswith((b"/", b"*")):
        authorities.append(re.split(rb"[/?#]", request.target.split(b"://", 1)[-1])[0])
    names = {host_name(re.sub(rb":[0-9]*\Z", b"", text).decode("ascii", "replace")) for text in authorities}
    return names.pop() if len(names) == 1 else None


def _http(data: bytes) -> Greeting | None:
    parser = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_GREETING)
    parser.receive_data(data)
    try:
        event = parser.next_event()
    except h11.RemoteProtocolError:
        return Greeting(Kind.HTTP)
    return Greeting(Kind.HTTP, requested_host(event)) if isinstance(event, h11.Request) else None


def _tls(data: bytes) -> Greeting | None:
    """A ClientHello may be spread over any number of records."""
    message, offset = bytearray(), 0
    while len(message) < 4 or len(message) < 4 + int.from_bytes(message[1:4]):
        header = data[offset : offset + 5]
        if not _HANDSHAKE_RECORD.startswith(header[:2]):
            return Greeting(Kind.TLS)
        end = offset + 5 + int.from_bytes(header[3:5])
        if end > len(data):
            return None
        message += data[offset + 5 : end]
        offset = end
    try:
        return Greeting(Kind.TLS, _server_name(bytes(message)))
    except ValueError:
        return Greeting(Kind.TLS)


def _server_name(message: bytes) -> str | None:
    if message[0] != _CLIENT_HELLO:
        return None
    rest = _vector(message[1:], 3)[0][34:]  # Past the version and the random bytes,
    for width in (1, 2, 1):  # the session id, the cipher suites and the compression methods.
        rest = _vector(rest, width)[1]
    extensions, names = _vector(rest, 2)[0], []
    while extensions:
        kind = int.from_bytes(extensions[:2])
        body, extensions = _vector(extensions[2:], 2)
        listed = _vector(body, 2)[0] if kind == _SERVER_NAME else b""
        while listed:
            name, listed = _vector(listed[1:], 2)
            names.append(name)
    # With two names, the server might read the one that was not checked.
    return host_name(names[0].decode("ascii")) if len(names) == 1 else None


def _vector(data: bytes, width: int) -> tuple[bytes, bytes]:
    """Splits a length-prefixed field from what follows it."""
    end = width + int.from_bytes(data[:width])
    if end > len(data):
        raise ValueError("truncated")
    return data[width:end], data[end:]

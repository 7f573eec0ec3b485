"""The byte stream between host and agent, shared by both ends.

A session begins when the host sends MARKER and a fresh nonce. The agent drops the previous session,
wherever in a frame that was, and answers with MARKER, the nonce and its VERSION. That is all it takes to
resynchronise a serial port after a restore or a restart of the host's daemon.

Frames follow: kind, stream id, length, payload and a zero byte. Every byte of MARKER is 0x80 or above,
while a header starts and ends below that, JSON is ASCII and `encode_data` splits a payload that holds it.
So MARKER appears nowhere else in what the host sends, and a frame cut short by it fails its last byte.
"""

import json
import struct
from collections.abc import Mapping
from typing import Any

VERSION = 1
SERIAL_PORT_NAME = "org.stockade.agent"
VSOCK_PORT = 1024

MARKER = bytes.fromhex("f5d3b1e7c9a58bfd97eba1c3dfb98d83")
NONCE_BYTES = 16

SYNC = 0
"""Not on the wire: how `Decoder` reports a new session. The payload is the nonce."""
OPEN = 1
"""Host to guest: a JSON request whose "op" names the operation."""
DATA = 2
MESSAGE = 3
"""Guest to host: a JSON object, in order with DATA."""
END = 4
"""Host to guest: no more DATA."""
CLOSE = 5
"""From the guest, a JSON "result" or "error". From the host, empty: it gives the stream up."""
CREDIT = 6

MAX_PAYLOAD = 1 << 20
MAX_REQUEST = MAX_PAYLOAD // 2
"""In one frame. A listing repeats the request, with more around it."""
LONG_REQUEST = "long_request"
"""The operation whose DATA is another request, which takes its place at END."""
MAX_LONG_REQUEST = 8 << 20
CHUNK = 1 << 17
MAX_STREAMS = 1024
WINDOW = 1 << 19
"""Each stream's credit in each direction. DATA and MESSAGE may be sent while any is left."""
FRAME_COST = 64
"""Charged on top of each payload, so that tiny frames cannot fill the receiver's memory."""
CREDIT_BATCH = WINDOW // 4

HEADER = struct.Struct("<BII")
AMOUNT = struct.Struct("<I")
OUTPUT = struct.Struct("<BQ")
"""Precedes a process's output in DATA: the channel, and the offset of the first byte."""
STDOUT, STDERR, TERMINAL = 1, 2, 3
REPORTS = 4
"""An interpreter's results and errors, as lines of JSON."""

Frame = tuple[int, int, bytes]
Json = dict[str, Any]

_to_json = json.JSONEncoder(separators=(",", ":")).encode


class BrokenFrame(Exception):
    """The bytes are not a frame."""


def encode(kind: int, stream: int, payload: bytes = b"") -> bytes:
    return b"".join((HEADER.pack(kind, stream, len(payload)), payload, b"\0"))


def encode_json(kind: int, stream: int, value: Mapping[str, object]) -> bytes:
    return encode(kind, stream, _to_json(value).encode())


def encode_data(stream: int, data: bytes) -> bytes:
    """One DATA frame with as much of `data` as can go without holding MARKER."""
    found = data.find(MARKER)
    return encode(DATA, stream, data if found < 0 else data[: found + 1])


def payload_size(frame: bytes) -> int:
    return len(frame) - HEADER.size - 1


def take_frames(buffer: bytearray) -> list[Frame]:
    """Removes every whole frame from the front of the buffer."""
    frames = []
    start = 0
    with memoryview(buffer) as view:
        while len(view) - start >= HEADER.size:
            kind, stream, length = HEADER.unpack_from(view, start)
            if not OPEN <= kind <= CREDIT or length > MAX_PAYLOAD:
                raise BrokenFrame(f"a header names kind {kind} and {length} bytes")
            end = start + HEADER.size + length
            if end >= len(view):
                break
            if view[end]:
                raise BrokenFrame("a frame does not end in zero")
            frames.append((kind, stream, view[start + HEADER.size : end].tobytes()))
            start = end + 1
    del buffer[:start]
    return frames


class Decoder:
    """The agent's reading of the host's bytes. After anything broken it skips to the next session."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._in_session = False

    def feed(self, data: bytes | memoryview) -> list[Frame]:
        buffer = self._buffer
        unscanned = max(0, len(buffer) - len(MARKER) - NONCE_BYTES)
        buffer += data
        frames: list[Frame] = []
        found = buffer.rfind(MARKER, unscanned)
        if found >= 0:
            del buffer[:found]
            nonce = bytes(buffer[len(MARKER) : len(MARKER) + NONCE_BYTES])
            self._in_session = len(nonce) == NONCE_BYTES and nonce.isascii()
            if self._in_session:
                del buffer[: len(MARKER) + NONCE_BYTES]
                frames.append((SYNC, 0, nonce))
        if self._in_session:
            try:
                return frames + take_frames(buffer)
            except BrokenFrame:
                self._in_session = False
        del buffer[: -len(MARKER) - NONCE_BYTES]
        return frames

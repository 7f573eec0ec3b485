"""Reading the gateway's server-sent events."""

import json
from typing import Any

from stockade import errors

Frame = tuple[str, Any]


class FrameReader:
    """Turns bytes, cut anywhere, into `(event name, JSON data)`."""

    def __init__(self) -> None:
        self._rest = b""
        self._name = "message"

    def feed(self, chunk: bytes) -> list[Frame]:
        *lines, self._rest = (self._rest + chunk).split(b"\n")
        frames = []
        for line in lines:
            field, _, value = line.removesuffix(b"\r").partition(b":")
            value = value.removeprefix(b" ")
            if field == b"event":
                self._name = value.decode()
            elif field == b"data":
                frames.append((self._name, _data(value)))
                self._name = "message"
        return frames


def _data(value: bytes) -> Any:
    try:
        return json.loads(value)
    except ValueError:
        return value.decode(errors="replace")


def unless_error(frame: Frame) -> Frame:
    if frame[0] == "error" and isinstance(frame[1], dict) and "error" in frame[1]:
        raise errors.from_body(frame[1])
    return frame

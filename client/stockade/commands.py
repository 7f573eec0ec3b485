"""A command on the wire: its request, and its output as it comes back."""

import base64
import codecs
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from stockade.models import Exit, Output
from stockade.sse import Frame

Command = str | Sequence[str]
"""A string is run by the shell; a list is a program and its arguments, with no shell."""


class CommandOptions(TypedDict, total=False):
    env: Mapping[str, str] | None
    cwd: str | None
    user: str | None
    stdin: str | bytes | None
    timeout: float | None


def command_body(command: Command, options: CommandOptions) -> dict[str, Any]:
    if unknown := options.keys() - CommandOptions.__optional_keys__:
        raise TypeError(f"A command has no option {', '.join(sorted(unknown))}.")
    stdin = options.get("stdin")
    data = stdin.encode() if isinstance(stdin, str) else stdin
    return {
        **({"cmd": command} if isinstance(command, str) else {"argv": list(command)}),
        "env": dict(options.get("env") or {}) or None,
        "cwd": options.get("cwd"),
        "user": options.get("user"),
        "timeout_seconds": options.get("timeout"),
        "stdin_base64": base64.b64encode(data).decode() if data else None,
    }


class OutputDecoder:
    """Follows one command's events, and holds its `exit` once that has come."""

    def __init__(self, offset: int = 0) -> None:
        self.offset = offset
        self.exit: Exit | None = None
        self._skipped = 0
        self._text = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in ("stdout", "stderr")}

    def feed(self, frame: Frame) -> list[Output]:
        name, data = frame
        if name in self._text:
            self.offset = data["offset"]
            return [self._piece(name, base64.b64decode(data["chunk"]))]
        if name == "gap":
            self._skipped += data["bytes"]
        elif name == "exit":
            self.exit = Exit.model_validate(data)
            ends = [self._piece(stream, b"", final=True) for stream in self._text]
            return [end for end in ends if end.text or end.skipped]
        return []

    def _piece(self, stream: Any, data: bytes, final: bool = False) -> Output:
        skipped, self._skipped = self._skipped, 0
        text = self._text[stream].decode(data, final)
        return Output(stream=stream, data=data, text=text, offset=self.offset, skipped=skipped)

"""A build's log: bounded lines of plain text, with its secrets taken out before anything is stored."""

import asyncio
import base64
import codecs
import re
from collections.abc import Iterable
from urllib.parse import quote

from sqlalchemy import func, insert, select

from stockade_gateway.core.store import Store
from stockade_gateway.templates.tables import BuildLogRow
from stockade_services.tasks import wait

MAX_OUTPUT_LINES = 20_000
MAX_LINE = 2000
REDACTED = "[redacted]"
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_FLUSH_SECONDS = 0.2


class Lines:
    def __init__(self, secrets: Iterable[str], prefix: str = "| ") -> None:
        self._forms: set[str] = set()
        self._secrets: re.Pattern[str] | None = None
        self._longest = 0
        self._prefix = prefix
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._partial = ""
        self._is_mid_line = False
        self._output_lines = 0
        self.pending: list[str] = []
        self.last_output = ""
        self.hide(secrets)

    def hide(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            encoded = base64.b64encode(secret.encode()).decode().rstrip("=")
            self._forms |= {secret.strip(), " ".join(secret.split()), quote(secret, safe=""), encoded}
            # A line that is only a brace or the like says nothing, and hiding it would garble the log.
            self._forms |= {part.strip() for part in secret.splitlines() if sum(map(str.isalnum, part)) > 1}
        if ordered := sorted(self._forms - {""}, key=len, reverse=True):
            self._secrets, self._longest = re.compile("|".join(map(re.escape, ordered))), len(ordered[0])

    def redact(self, text: str) -> str:
        """One printable line."""
        text = _TERMINAL_CODES.sub("", text)
        text = self._secrets.sub(REDACTED, text) if self._secrets else text
        return "".join(c if c.isprintable() or c == "\t" else " " for c in text[:MAX_LINE]).rstrip()

    def say(self, line: str) -> None:
        """Also safe from another thread."""
        self.pending.append(self.redact(line))

    def output(self, data: bytes, *, after_gap: bool = False) -> None:
        """A step's output, in chunks that may end anywhere, also in the middle of a secret.

        Where output was lost, the lines on both sides of the gap go too: either may hold half a secret.
        """
        if after_gap:
            self._partial, self._is_mid_line = "", True
        *whole, partial = re.split(r"[\r\n]", self._partial + self._decoder.decode(data))
        self._partial = partial[: self._kept + 1]
        for line in whole:
            self._output_line("..." if self._is_mid_line else line)
            self._is_mid_line = False

    def end_output(self) -> None:
        self.output(b"\n")

    @property
    def _kept(self) -> int:
        return 4 * MAX_LINE + self._longest

    def _output_line(self, line: str) -> None:
        if len(line) > self._kept:
            # The cut may have split a secret, whose first part would then no longer be recognised.
            line = _TERMINAL_CODES.sub("", line[: self._kept])
            line = self._secrets.sub(REDACTED, line) if self._secrets else line
            line = line[: max(0, len(line) - self._longest)] + "..."
        if not (line := self.redact(line)):
            return
        self.last_output = line[:300]
        self._output_lines += 1
        if self._output_lines <= MAX_OUTPUT_LINES:
            self.pending.append(self._prefix + line)
        elif self._output_lines == MAX_OUTPUT_LINES + 1:
            self.say(f"Output past {MAX_OUTPUT_LINES} lines is not kept.")


class BuildLog(Lines):
    def __init__(self, store: Store, build_id: str, secrets: Iterable[str]) -> None:
        super().__init__(secrets)
        self._store, self._build_id = store, build_id
        self._closing = asyncio.Event()

    async def store_until_closed(self) -> None:
        while not self._closing.is_set():
            await wait(self._closing, _FLUSH_SECONDS)
            await self._flush()
        await self._flush()

    def close(self) -> None:
        self._closing.set()

    async def _flush(self) -> None:
        if lines := self.pending[:]:
            last = select(func.coalesce(func.max(BuildLogRow.number), -1)).filter_by(build_id=self._build_id)
            async with self._store.change() as change:
                rows = [
                    {"build_id": self._build_id, "number": number, "at": change.now, "line": line}
                    for number, line in enumerate(lines, start=(await change.execute(last)).scalar_one() + 1)
                ]
                await change.execute(insert(BuildLogRow), rows)
            del self.pending[: len(lines)]

"""What comes of running code in a sandbox's interpreter."""

import base64
import json
from typing import Any, Self

from stockade.errors import CommandFailed
from stockade.models import Model

TABLE = "application/vnd.stockade.table+json"
CHART = "application/vnd.stockade.chart+json"


class CodeContext(Model):
    id: str
    language: str
    cwd: str


class CodeResult(Model):
    """A value that the code displayed or, if `is_main`, ended with. `formats` holds it by media type."""

    formats: dict[str, str]
    is_main: bool = False

    @property
    def text(self) -> str | None:
        return self.formats.get("text/plain")

    @property
    def html(self) -> str | None:
        return self.formats.get("text/html")

    @property
    def png(self) -> bytes | None:
        return base64.b64decode(self.formats["image/png"]) if "image/png" in self.formats else None

    @property
    def data(self) -> Any:
        """A list or a dict, as itself."""
        return json.loads(self.formats.get("application/json", "null"))

    @property
    def chart(self) -> Any:
        """What a Matplotlib figure shows: its `type`, `title`, axes and `elements`."""
        return json.loads(self.formats.get(CHART, "null"))

    @property
    def table(self) -> list[dict[str, Any]] | None:
        """The first 1,000 rows of a DataFrame or a Series, with their labels."""
        if TABLE not in self.formats:
            return None
        table = json.loads(self.formats[TABLE])
        return [dict(zip(map(str, table["columns"]), row, strict=True)) for row in table["rows"]]


class CodeError(Model):
    name: str
    value: str
    traceback: str


class Execution(Model):
    """`state_lost` says that the interpreter ended, so that the context's next run starts afresh."""

    stdout: str
    stderr: str
    results: list[CodeResult]
    error: CodeError | None = None
    execution_count: int
    exit_code: int
    timed_out: bool
    oom_killed: bool
    state_lost: bool
    duration_ms: float

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def text(self) -> str | None:
        """The value of the last expression."""
        return next((result.text for result in self.results if result.is_main), None)

    def check(self) -> Self:
        if self.error:
            message = f"The code raised {self.error.name}: {self.error.value}\n{self.error.traceback[-2000:]}"
            raise CommandFailed(message.rstrip(), code="code_failed")
        return self

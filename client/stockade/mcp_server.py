"""An MCP server that gives an AI agent sandboxes.

The agent sees only the sandboxes that it made, and cannot choose their egress or their deadline. They are
deleted when the server ends.
"""

import asyncio
import base64
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Any, Literal, ParamSpec, TypeVar

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from stockade import AsyncClient, AsyncSandbox, NotFound, StockadeError
from stockade.text import decode_text

P = ParamSpec("P")
T = TypeVar("T")

MAX_TEXT = 50_000
MAX_IMAGES = 8
MAX_FILE_BYTES = 4 << 20
_IMAGE_SIGNATURES = {b"\x89PNG\r\n": "png", b"\xff\xd8\xff": "jpeg"}
_INSTRUCTIONS = (
    "Each sandbox is a Linux microVM of its own. Create one, then run code or commands in it. "
    "Fork it to try several things from the same state. Its network is limited by the operator."
)


@dataclass(frozen=True)
class Rules:
    template: str
    ttl_seconds: int
    max_sandboxes: int
    egress: str | Mapping[str, Any] | None


class Tools:
    """Each method's docstring is what the agent reads."""

    def __init__(self, client: AsyncClient, rules: Rules) -> None:
        self._client = client
        self._rules = rules
        self._sandboxes: dict[str, AsyncSandbox] = {}
        self._making = asyncio.Lock()

    async def create_sandbox(self, template: str | None = None) -> dict[str, Any]:
        """Start a sandbox, and return its id. Leave the template out unless you were told of one."""
        async with self._making:
            await self._make_room(1)
            sandbox = await self._client.sandboxes.create(
                template or self._rules.template,
                ttl_seconds=self._rules.ttl_seconds,
                egress=self._rules.egress,
                metadata={"via": "mcp"},
            )
            self._sandboxes[sandbox.id] = sandbox
        return _described(sandbox)

    async def fork_sandbox(self, sandbox_id: str, count: int = 1) -> dict[str, Any]:
        """Copy a running sandbox, with its files, processes and variables. The copies are independent."""
        async with self._making:
            await self._make_room(count)
            children = await self._find(sandbox_id).fork(count, ttl_seconds=self._rules.ttl_seconds)
            self._sandboxes.update((child.id, child) for child in children)
        return {"sandboxes": [_described(child) for child in children]}

    async def list_sandboxes(self) -> dict[str, Any]:
        """List your sandboxes that are still running."""
        await self._forget_ended()
        return {"sandboxes": [_described(sandbox) for sandbox in self._sandboxes.values()]}

    async def delete_sandbox(self, sandbox_id: str) -> str:
        """Destroy a sandbox and everything in it."""
        await self._find(sandbox_id).delete()
        self._sandboxes.pop(sandbox_id, None)
        return "Deleted."

    async def run_code(
        self,
        sandbox_id: str,
        code: str,
        language: Literal["python", "bash", "javascript"] = "python",
        timeout_seconds: float = 120,
    ) -> list[str | Image]:
        """Run code as in a notebook: variables are kept, and the last value and any plots come back."""
        execution = await self._find(sandbox_id).run_code(code, language, timeout=timeout_seconds)
        error = execution.error
        sections = {
            "stdout": execution.stdout,
            "stderr": execution.stderr,
            "result": "\n".join(result.text or "" for result in execution.results if not result.png),
            "error": f"{error.name}: {error.value}\n{error.traceback}" if error else "",
        }
        text = "\n".join(f"{name}:\n{_shortened(body)}" for name, body in sections.items() if body)
        if error:
            raise ToolError(text)
        images = [Image(data=result.png, format="png") for result in execution.results if result.png]
        if len(images) > MAX_IMAGES:
            text += f"\nOnly the first {MAX_IMAGES} of {len(images)} images follow."
        return [text or "It ran, and printed nothing.", *images[:MAX_IMAGES]]

    async def run_command(
        self, sandbox_id: str, command: str, cwd: str | None = None, timeout_seconds: float = 120
    ) -> dict[str, Any]:
        """Run a shell command to its end. Put & after a server, which then keeps running."""
        result = await self._find(sandbox_id).exec(command, cwd=cwd, timeout=timeout_seconds)
        return {
            "exit_code": result.exit_code,
            "outcome": result.summary,
            "stdout": _shortened(result.stdout),
            "stderr": _shortened(result.stderr),
        }

    async def write_file(
        self, sandbox_id: str, path: str, content: str, encoding: Literal["text", "base64"] = "text"
    ) -> str:
        """Create or replace a file, and its parent directories."""
        try:
            data = content.encode() if encoding == "text" else base64.b64decode(content)
        except ValueError:
            raise ToolError(f"The content is not valid {encoding}.") from None
        return f"Wrote {await self._find(sandbox_id).files.write(path, data)} bytes."

    async def read_file(self, sandbox_id: str, path: str) -> list[str | Image]:
        """Read a text file, or look at a PNG or JPEG image."""
        data = bytearray()
        async with self._find(sandbox_id).files.stream(path) as chunks:
            async for chunk in chunks:
                data += chunk
                if len(data) > MAX_FILE_BYTES:
                    raise ToolError("The file is over 4 MiB. Read a part of it with run_command.")
        for signature, kind in _IMAGE_SIGNATURES.items():
            if data.startswith(signature):
                return [Image(data=bytes(data), format=kind)]
        return [_shortened(decode_text(bytes(data), "replace"))]

    async def list_files(self, sandbox_id: str, path: str = ".", depth: int = 1) -> str:
        """List a directory: each line is a type, a size in bytes and a path."""
        entries = await self._find(sandbox_id).files.list(path, depth=depth)
        return (
            _shortened("\n".join(f"{each.type} {each.size} {each.path}" for each in entries))
            or "It is empty."
        )

    async def close(self) -> None:
        # One that cannot be deleted now ends at its deadline.
        await asyncio.gather(
            *(sandbox.delete() for sandbox in self._sandboxes.values()), return_exceptions=True
        )
        await self._client.close()

    def _find(self, sandbox_id: str) -> AsyncSandbox:
        if sandbox_id not in self._sandboxes:
            raise ToolError("You have no such sandbox. list_sandboxes shows yours.")
        return self._sandboxes[sandbox_id]

    async def _make_room(self, count: int) -> None:
        if len(self._sandboxes) + count > self._rules.max_sandboxes:
            await self._forget_ended()
        if len(self._sandboxes) + count > self._rules.max_sandboxes:
            raise ToolError(f"You can have {self._rules.max_sandboxes} sandboxes at once. Delete some first.")

    async def _forget_ended(self) -> None:
        for sandbox in list(self._sandboxes.values()):
            try:
                await sandbox.refresh()
            except NotFound:
                self._sandboxes.pop(sandbox.id, None)


def build_server(client: AsyncClient, rules: Rules) -> MCPServer[None]:
    tools = Tools(client, rules)

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await tools.close()

    release = ""
    with suppress(PackageNotFoundError):
        release = version("stockade")
    server = MCPServer(
        "stockade", instructions=_INSTRUCTIONS, version=release, lifespan=lifespan, log_level="WARNING"
    )
    reading: list[Callable[..., Awaitable[Any]]] = [tools.list_sandboxes, tools.read_file, tools.list_files]
    changing: list[Callable[..., Awaitable[Any]]] = [
        *(tools.create_sandbox, tools.fork_sandbox, tools.delete_sandbox),
        *(tools.run_code, tools.run_command, tools.write_file),
    ]
    for tool in (*changing, *reading):
        hints = ToolAnnotations(read_only_hint=tool in reading)
        server.add_tool(_explained(tool), annotations=hints, structured_output=False)
    return server


def _explained(tool: Callable[P, Awaitable[T]]) -> Callable[P, Awaitable[T]]:
    """The agent is shown only the text of a ToolError."""

    @functools.wraps(tool)
    async def call(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return await tool(*arguments, **options)
        except StockadeError as error:
            raise ToolError(error.message) from None

    return call


def _described(sandbox: AsyncSandbox) -> dict[str, Any]:
    return {
        "sandbox_id": sandbox.id,
        "template": sandbox.info.template,
        "expires_at": str(sandbox.info.expires_at),
    }


def _shortened(text: str) -> str:
    if len(text) <= MAX_TEXT:
        return text
    half = MAX_TEXT // 2
    return f"{text[:half]}\n[... {len(text) - MAX_TEXT} characters left out ...]\n{text[-half:]}"

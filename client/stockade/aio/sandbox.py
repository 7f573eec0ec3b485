"""A sandbox: one microVM, and all that can be done with it."""

import base64
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Self, TypedDict, Unpack

from stockade import errors
from stockade.aio.code import AsyncInterpreter
from stockade.aio.egress import AsyncSandboxEgress
from stockade.aio.files import AsyncFiles
from stockade.aio.ports import AsyncPorts
from stockade.aio.processes import AsyncOutputStream, AsyncProcess
from stockade.aio.transport import AsyncTransport, segment
from stockade.commands import Command, CommandOptions, command_body
from stockade.connection import Connection
from stockade.models import Ending, ProcessInfo, Result, Sample, SandboxInfo, Snapshot
from stockade.resources.network import Outcome


class SandboxOptions(TypedDict, total=False):
    """`ttl_seconds` is a hard deadline, 300 by default. `egress` is a policy's name or `{"allow": [...]}`."""

    cpu: int | None
    memory_mb: int | None
    disk_mb: int | None
    metadata: Mapping[str, str] | None
    env: Mapping[str, str] | None
    ttl_seconds: int | None
    idle_seconds: int | None
    persistent: bool | None
    on_expiry: Ending | None
    on_idle: Ending | None
    keep_memory: bool | None
    from_snapshot: str | None
    egress: str | Mapping[str, Any] | None
    volumes: Sequence[Mapping[str, Any]] | None


class AsyncSandbox:
    """Leaving its `with` block deletes it, unless it is persistent, and keeps its snapshots."""

    def __init__(self, transport: AsyncTransport, info: SandboxInfo, *, owns_transport: bool = False) -> None:
        self.info = info
        self.id = info.id
        self.path = f"/v1/sandboxes/{segment(info.id)}"
        self.transport = transport
        self.files = AsyncFiles(transport, self.path)
        self.egress = AsyncSandboxEgress(transport, self.path)
        self.ports = AsyncPorts(transport, self.path)
        self.contexts = AsyncInterpreter(transport, self.path)
        self.run_code = self.contexts.run
        self._owns_transport = owns_transport

    def __repr__(self) -> str:
        return f"<Sandbox {self.id} ({self.info.template}, {self.info.status})>"

    @classmethod
    async def create(
        cls,
        template: str = "base",
        *,
        transport: AsyncTransport | None = None,
        idempotency_key: str | None = None,
        **options: Unpack[SandboxOptions],
    ) -> Self:
        """Start a sandbox at `STOCKADE_URL` with `STOCKADE_API_KEY`, or else on this machine's install."""
        used = transport or AsyncTransport(Connection.find())
        reply = await used.create("/v1/sandboxes", {"template": template, **options}, idempotency_key)
        return cls(used, SandboxInfo.model_validate(reply), owns_transport=transport is None)

    @classmethod
    async def connect(cls, sandbox_id: str, *, transport: AsyncTransport | None = None) -> Self:
        used = transport or AsyncTransport(Connection.find())
        reply = await used.json("GET", f"/v1/sandboxes/{segment(sandbox_id)}")
        return cls(used, SandboxInfo.model_validate(reply), owns_transport=transport is None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if not self.info.persistent:
            with suppress(errors.NotFound):
                await self.delete(keep_snapshots=True)
        if self._owns_transport:
            await self.transport.disconnect()

    async def refresh(self) -> SandboxInfo:
        return await self._update("GET", "")

    async def outcome(self) -> Outcome:
        """How it ended, if it has, and the destinations that it was denied."""
        return Outcome.model_validate(await self.transport.json("GET", f"{self.path}/outcome"))

    async def delete(self, *, keep_snapshots: bool = False, forks: bool = False) -> str | None:
        """Destroy the sandbox and what derives from it. Returns the id of the deletion's receipt."""
        params = {"keep_snapshots": keep_snapshots, "forks": forks}
        response = await self.transport.request("DELETE", self.path, params=params)
        return str(response.headers.get("Deletion-Id", "")) or None

    async def set_lifecycle(
        self,
        *,
        ttl_seconds: int | None = None,
        idle_seconds: int | None = None,
        persistent: bool | None = None,
        on_expiry: Ending | None = None,
        on_idle: Ending | None = None,
    ) -> SandboxInfo:
        """Change what is given. `ttl_seconds` counts from now, and `idle_seconds=0` turns idling off."""
        change = {
            "ttl_seconds": ttl_seconds,
            "idle_seconds": idle_seconds,
            "persistent": persistent,
            "on_expiry": on_expiry,
            "on_idle": on_idle,
        }
        await self.transport.request("PATCH", f"{self.path}/lifecycle", json=change)
        return await self.refresh()

    async def set_ttl(self, seconds: int) -> SandboxInfo:
        return await self.set_lifecycle(ttl_seconds=seconds)

    async def exec(self, command: Command, **options: Unpack[CommandOptions]) -> Result:
        """Run a command to its end. A failure or a timeout is in the result; `check()` raises on it."""
        body = command_body(command, options) | {"encoding": "base64"}
        reply = await self.transport.json("POST", f"{self.path}/exec", json=body)
        if "error" in reply:
            raise errors.from_body(reply)
        streams = {f"{name}_bytes": base64.b64decode(reply.pop(name)) for name in ("stdout", "stderr")}
        return Result.model_validate(reply | streams)

    @asynccontextmanager
    async def stream(
        self, command: Command, **options: Unpack[CommandOptions]
    ) -> AsyncIterator[AsyncOutputStream]:
        """Run a command and read its output as it comes. Leaving the block early kills it."""
        body = command_body(command, options) | {"encoding": "base64"}
        async with self.transport.events("POST", f"{self.path}/exec/stream", json=body) as frames:
            yield AsyncOutputStream(frames)

    async def start(
        self,
        command: Command,
        *,
        keep_stdin_open: bool = False,
        pty: tuple[int, int] | None = None,
        tag: str | None = None,
        **options: Unpack[CommandOptions],
    ) -> AsyncProcess:
        """Run a command in the background, on a terminal of `(columns, rows)` if `pty` is given."""
        terminal = pty and {"cols": pty[0], "rows": pty[1]}
        body = command_body(command, options) | {
            "keep_stdin_open": keep_stdin_open,
            "pty": terminal,
            "tag": tag,
        }
        return self._process(await self.transport.json("POST", f"{self.path}/processes", json=body))

    async def process(self, process_id: str) -> AsyncProcess:
        return self._process(await self.transport.json("GET", f"{self.path}/processes/{segment(process_id)}"))

    async def processes(self) -> list[AsyncProcess]:
        return [self._process(item) for item in await self.transport.json("GET", f"{self.path}/processes")]

    async def console(self) -> str:
        """What the guest's kernel has printed."""
        return (await self.transport.request("GET", f"{self.path}/logs")).text

    async def metrics(self) -> list[Sample]:
        """Readings of the last quarter of an hour, oldest first. It wakes nothing."""
        readings = await self.transport.json("GET", f"{self.path}/metrics")
        return [Sample.model_validate(one) for one in readings]

    async def snapshot(self, name: str | None = None, *, keep_memory: bool = True) -> Snapshot:
        """Save memory and disk together, or the disk alone. The sandbox keeps running."""
        reply = await self.transport.json(
            "POST",
            f"{self.path}/snapshots",
            json={"name": name, "keep_memory": None if keep_memory else False},
        )
        return Snapshot.model_validate(reply)

    async def fork(
        self, count: int = 1, *, metadata: Mapping[str, str] | None = None, ttl_seconds: int | None = None
    ) -> list[Self]:
        """Copies of the running sandbox, each with its own clock, entropy and identity."""
        body = {"count": count, "metadata": metadata, "ttl_seconds": ttl_seconds}
        reply = await self.transport.json("POST", f"{self.path}/fork", json=body)
        return [type(self)(self.transport, SandboxInfo.model_validate(child)) for child in reply["children"]]

    async def pause(self) -> SandboxInfo:
        return await self._update("POST", "/pause")

    async def resume(self) -> SandboxInfo:
        return await self._update("POST", "/resume")

    async def hibernate(self, *, keep_memory: bool = True) -> SandboxInfo:
        """Move the sandbox to sealed storage and free its machine. Any later request wakes it."""
        return await self._update("POST", "/hibernate", keep_memory=keep_memory)

    async def wake(self, *, keep_memory: bool = True) -> SandboxInfo:
        """Without its memory it boots from its disk, and `memory_lost` says why."""
        return await self._update("POST", "/wake", keep_memory=keep_memory)

    async def _update(self, method: str, suffix: str, *, keep_memory: bool = True) -> SandboxInfo:
        path = self.path + suffix
        reply = (
            self.transport.json(method, path)
            if keep_memory
            else self.transport.json(method, path, json={"keep_memory": False})
        )
        self.info = SandboxInfo.model_validate(await reply)
        return self.info

    def _process(self, reply: object) -> AsyncProcess:
        return AsyncProcess(self.transport, self.path, ProcessInfo.model_validate(reply))

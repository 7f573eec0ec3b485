# Generated from ../aio/sandbox.py by `make generate`. Do not edit.
"""A sandbox: one microVM, and all that can be done with it."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self, TypedDict, Unpack

from stockade import errors
from stockade.commands import Command, CommandOptions, command_body
from stockade.connection import Connection
from stockade.models import Ending, ProcessInfo, Result, Sample, SandboxInfo, Snapshot
from stockade.resources.network import Outcome
from stockade.sync.code import Interpreter
from stockade.sync.egress import SandboxEgress
from stockade.sync.files import Files
from stockade.sync.ports import Ports
from stockade.sync.processes import OutputStream, Process
from stockade.sync.transport import Transport, segment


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


class Sandbox:
    """Leaving its `with` block deletes it, unless it is persistent, and keeps its snapshots."""

    def __init__(self, transport: Transport, info: SandboxInfo, *, owns_transport: bool = False) -> None:
        self.info = info
        self.id = info.id
        self.path = f"/v1/sandboxes/{segment(info.id)}"
        self.transport = transport
        self.files = Files(transport, self.path)
        self.egress = SandboxEgress(transport, self.path)
        self.ports = Ports(transport, self.path)
        self.contexts = Interpreter(transport, self.path)
        self.run_code = self.contexts.run
        self._owns_transport = owns_transport

    def __repr__(self) -> str:
        return f"<Sandbox {self.id} ({self.info.template}, {self.info.status})>"

    @classmethod
    def create(
        cls,
        template: str = "base",
        *,
        transport: Transport | None = None,
        idempotency_key: str | None = None,
        **options: Unpack[SandboxOptions],
    ) -> Self:
        """Start a sandbox at `STOCKADE_URL` with `STOCKADE_API_KEY`, or else on this machine's install."""
        used = transport or Transport(Connection.find())
        reply = used.create("/v1/sandboxes", {"template": template, **options}, idempotency_key)
        return cls(used, SandboxInfo.model_validate(reply), owns_transport=transport is None)

    @classmethod
    def connect(cls, sandbox_id: str, *, transport: Transport | None = None) -> Self:
        used = transport or Transport(Connection.find())
        reply = used.json("GET", f"/v1/sandboxes/{segment(sandbox_id)}")
        return cls(used, SandboxInfo.model_validate(reply), owns_transport=transport is None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self.info.persistent:
            with suppress(errors.NotFound):
                self.delete(keep_snapshots=True)
        if self._owns_transport:
            self.transport.disconnect()

    def refresh(self) -> SandboxInfo:
        return self._update("GET", "")

    def outcome(self) -> Outcome:
        """How it ended, if it has, and the destinations that it was denied."""
        return Outcome.model_validate(self.transport.json("GET", f"{self.path}/outcome"))

    def delete(self, *, keep_snapshots: bool = False, forks: bool = False) -> str | None:
        """Destroy the sandbox and what derives from it. Returns the id of the deletion's receipt."""
        params = {"keep_snapshots": keep_snapshots, "forks": forks}
        response = self.transport.request("DELETE", self.path, params=params)
        return str(response.headers.get("Deletion-Id", "")) or None

    def set_lifecycle(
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
        self.transport.request("PATCH", f"{self.path}/lifecycle", json=change)
        return self.refresh()

    def set_ttl(self, seconds: int) -> SandboxInfo:
        return self.set_lifecycle(ttl_seconds=seconds)

    def exec(self, command: Command, **options: Unpack[CommandOptions]) -> Result:
        """Run a command to its end. A failure or a timeout is in the result; `check()` raises on it."""
        body = command_body(command, options) | {"encoding": "base64"}
        reply = self.transport.json("POST", f"{self.path}/exec", json=body)
        if "error" in reply:
            raise errors.from_body(reply)
        streams = {f"{name}_bytes": base64.b64decode(reply.pop(name)) for name in ("stdout", "stderr")}
        return Result.model_validate(reply | streams)

    @contextmanager
    def stream(self, command: Command, **options: Unpack[CommandOptions]) -> Iterator[OutputStream]:
        """Run a command and read its output as it comes. Leaving the block early kills it."""
        body = command_body(command, options) | {"encoding": "base64"}
        with self.transport.events("POST", f"{self.path}/exec/stream", json=body) as frames:
            yield OutputStream(frames)

    def start(
        self,
        command: Command,
        *,
        keep_stdin_open: bool = False,
        pty: tuple[int, int] | None = None,
        tag: str | None = None,
        **options: Unpack[CommandOptions],
    ) -> Process:
        """Run a command in the background, on a terminal of `(columns, rows)` if `pty` is given."""
        terminal = pty and {"cols": pty[0], "rows": pty[1]}
        body = command_body(command, options) | {
            "keep_stdin_open": keep_stdin_open,
            "pty": terminal,
            "tag": tag,
        }
        return self._process(self.transport.json("POST", f"{self.path}/processes", json=body))

    def process(self, process_id: str) -> Process:
        return self._process(self.transport.json("GET", f"{self.path}/processes/{segment(process_id)}"))

    def processes(self) -> list[Process]:
        return [self._process(item) for item in self.transport.json("GET", f"{self.path}/processes")]

    def console(self) -> str:
        """What the guest's kernel has printed."""
        return (self.transport.request("GET", f"{self.path}/logs")).text

    def metrics(self) -> list[Sample]:
        """Readings of the last quarter of an hour, oldest first. It wakes nothing."""
        readings = self.transport.json("GET", f"{self.path}/metrics")
        return [Sample.model_validate(one) for one in readings]

    def snapshot(self, name: str | None = None, *, keep_memory: bool = True) -> Snapshot:
        """Save memory and disk together, or the disk alone. The sandbox keeps running."""
        reply = self.transport.json(
            "POST",
            f"{self.path}/snapshots",
            json={"name": name, "keep_memory": None if keep_memory else False},
        )
        return Snapshot.model_validate(reply)

    def fork(
        self, count: int = 1, *, metadata: Mapping[str, str] | None = None, ttl_seconds: int | None = None
    ) -> list[Self]:
        """Copies of the running sandbox, each with its own clock, entropy and identity."""
        body = {"count": count, "metadata": metadata, "ttl_seconds": ttl_seconds}
        reply = self.transport.json("POST", f"{self.path}/fork", json=body)
        return [type(self)(self.transport, SandboxInfo.model_validate(child)) for child in reply["children"]]

    def pause(self) -> SandboxInfo:
        return self._update("POST", "/pause")

    def resume(self) -> SandboxInfo:
        return self._update("POST", "/resume")

    def hibernate(self, *, keep_memory: bool = True) -> SandboxInfo:
        """Move the sandbox to sealed storage and free its machine. Any later request wakes it."""
        return self._update("POST", "/hibernate", keep_memory=keep_memory)

    def wake(self, *, keep_memory: bool = True) -> SandboxInfo:
        """Without its memory it boots from its disk, and `memory_lost` says why."""
        return self._update("POST", "/wake", keep_memory=keep_memory)

    def _update(self, method: str, suffix: str, *, keep_memory: bool = True) -> SandboxInfo:
        path = self.path + suffix
        reply = (
            self.transport.json(method, path)
            if keep_memory
            else self.transport.json(method, path, json={"keep_memory": False})
        )
        self.info = SandboxInfo.model_validate(reply)
        return self.info

    def _process(self, reply: object) -> Process:
        return Process(self.transport, self.path, ProcessInfo.model_validate(reply))

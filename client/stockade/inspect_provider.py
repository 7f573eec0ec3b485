"""Inspect's `sandbox="stockade"`. Inspect imports this module by entry point."""

import errno
import hashlib
import os
import posixpath
import socket
from contextlib import suppress
from logging import getLogger
from pathlib import Path
from typing import Any, Literal, overload

import anyio
from inspect_ai.log import transcript
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    is_dockerfile,
    sandboxenv,
    store,
)
from pydantic import BaseModel, ConfigDict

from stockade import AsyncClient, AsyncSandbox, errors
from stockade.aio.processes import AsyncOutputStream
from stockade.commands import CommandOptions
from stockade.models import Result

_FIRST_INPUT_BYTES = 1 << 20
# The SDK's file calls act as root, and Inspect wants the user's permissions, so files go through commands.
_TOOLS = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C"}
_READ = 'exec head -c "$2" -- "$1"'
_WRITE = 'mkdir -p -- "$2" && exec tee -- "$1" >/dev/null'
_FILE_ERRORS = {
    "No such file": errno.ENOENT,
    "Permission denied": errno.EACCES,
    "Is a directory": errno.EISDIR,
    "Not a directory": errno.ENOTDIR,
    "No space left": errno.ENOSPC,
}
log = getLogger(__name__)


class StockadeConfig(BaseModel):
    """For `sandbox=SandboxEnvironmentSpec("stockade", StockadeConfig(...))`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    template: str = "base"
    dockerfile: str | None = None
    """Built in place of `template`, with its directory as the context."""
    build_egress: str | tuple[str, ...] | None = None
    """What the Dockerfile's steps may reach: a policy's name, or destinations."""
    cpu: int | None = None
    memory_mb: int | None = None
    egress: str | tuple[str, ...] | None = None
    ttl_seconds: int = 3600


Config = BaseModel | str | None
_built: dict[StockadeConfig, str] = {}
_alive: dict[str, StockadeConfig] = {}


def _settings(config: Config) -> StockadeConfig:
    if config is None or isinstance(config, StockadeConfig):
        settings = config or StockadeConfig()
        if not settings.dockerfile and (settings.cpu or settings.memory_mb or settings.build_egress):
            raise errors.ConfigurationError("cpu, memory_mb and build_egress apply only to a dockerfile.")
        return settings
    if isinstance(config, str) and is_dockerfile(config):
        return StockadeConfig(dockerfile=config)
    raise errors.ConfigurationError(
        "Stockade runs one machine for each sample, and takes no compose file. "
        'Give sandbox=("stockade", "Dockerfile"), or a StockadeConfig.'
    )


def _egress(given: str | tuple[str, ...] | None) -> str | dict[str, Any] | None:
    return {"allow": list(given)} if isinstance(given, tuple) else given


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _this_runner() -> dict[str, str]:
    """A label by which `inspect sandbox cleanup` leaves other people's evaluations alone."""
    return {"inspect_runner": _digest(socket.gethostname(), Path.home())}


async def _delete(client: AsyncClient, sandbox_id: str) -> None:
    with suppress(errors.NotFound):
        await (await client.sandboxes.get(sandbox_id)).delete()
    _alive.pop(sandbox_id, None)


async def _tail(output: AsyncOutputStream, limit: int) -> Result:
    kept = {"stdout": bytearray(), "stderr": bytearray()}
    async for piece in output:
        kept[piece.stream] += piece.data
        del kept[piece.stream][:-limit]
    assert output.exit
    streams = {f"{name}_bytes": bytes(data) for name, data in kept.items()}
    return Result.model_validate(output.exit.model_dump() | streams)


@sandboxenv(name="stockade")
class StockadeEnvironment(SandboxEnvironment):
    def __init__(self, client: AsyncClient, sandbox: AsyncSandbox, directory: str) -> None:
        super().__init__()
        self.client = client
        self.sandbox = sandbox
        self._directory = directory

    @classmethod
    def config_files(cls) -> list[str]:
        # A compose file is found so that it is refused, and the task does not run without its services.
        return ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return StockadeConfig(**config)

    @classmethod
    def default_concurrency(cls) -> int:
        return 16

    @classmethod
    async def task_init(cls, task_name: str, config: Config) -> None:
        settings = _settings(config)
        if not settings.dockerfile:
            return
        path = Path(settings.dockerfile).resolve()
        async with AsyncClient() as client:
            build = await client.templates.build(
                f"inspect-{_digest(_this_runner(), path, settings)}",
                dockerfile=path,
                context=path.parent,
                cpu=settings.cpu,
                memory_mb=settings.memory_mb,
                egress=_egress(settings.build_egress),
                on_log=log.info,
            )
        _built[settings] = f"{build.name}@{build.generation}"

    @classmethod
    async def sample_init(
        cls, task_name: str, config: Config, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        settings = _settings(config)
        labels = {"inspect_task": task_name[:200], "inspect_sample": str(metadata.get("__sample_id__"))[:200]}
        client = AsyncClient()
        try:
            sandbox = await client.sandboxes.create(
                _built[settings] if settings.dockerfile else settings.template,
                ttl_seconds=settings.ttl_seconds,
                egress=_egress(settings.egress),
                metadata=labels | _this_runner(),
            )
            _alive[sandbox.id] = settings
            info = sandbox.info
            boundary = info.isolation.boundary if info.isolation else None
            facts = {"sandbox_id": info.id, "generation": info.generation, "boundary": boundary}
            transcript().info(facts, source="stockade")
            store().set("stockade", facts)
            directory = (await sandbox.exec("pwd")).check().stdout.removesuffix("\n")
        except BaseException:
            with anyio.CancelScope(shield=True):
                await client.close()
            raise
        return {"default": cls(client, sandbox, directory)}

    @classmethod
    async def sample_cleanup(
        cls, task_name: str, config: Config, environments: dict[str, SandboxEnvironment], interrupted: bool
    ) -> None:
        for environment in environments.values():
            own = environment.as_type(cls)
            async with own.client:
                await _delete(own.client, own.sandbox.id)

    @classmethod
    async def task_cleanup(cls, task_name: str, config: Config, cleanup: bool) -> None:
        settings = _settings(config)
        async with AsyncClient() as client:
            for sandbox_id in [each for each, used in _alive.items() if used == settings]:
                if cleanup:
                    await _delete(client, sandbox_id)
                else:
                    print(f"Kept until its deadline: stockade shell {sandbox_id}")

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        async with AsyncClient() as client:
            left = [id] if id else [each.id for each in await client.sandboxes.list(metadata=_this_runner())]
            for sandbox_id in left:
                await _delete(client, sandbox_id)

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        return SandboxConnection(type="stockade", command=f"stockade shell {self.sandbox.id}")

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        options = CommandOptions(cwd=self._path(cwd or "."), env=env, user=user, timeout=timeout)
        try:
            result = await self._run(cmd, input, SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, options)
        except errors.InvalidRequest as error:  # No such program, user or directory.
            if error.message.endswith("Permission denied"):
                raise PermissionError(error.message) from None
            return ExecResult(False, 127, "", error.message)
        if result.timed_out:
            message = f"The command timed out after {timeout} s."
            raise SandboxTimeoutError(message, result.stdout + result.stderr, reason="command")
        return ExecResult(result.ok, result.exit_code, result.stdout, result.stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        await self._on_file(_WRITE, file, posixpath.dirname(self._path(file)), contents, user)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        data = await self._on_file(_READ, file, str(limit + 1), None, user)
        if len(data) > limit:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return data.decode() if text else data

    def _path(self, given: str) -> str:
        return posixpath.join(self._directory, given)

    async def _on_file(
        self, script: str, file: str, argument: str, data: str | bytes | None, user: str | None
    ) -> bytes:
        command = ["/bin/sh", "-c", script, "sh", self._path(file), argument]
        limit = max(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE + 1, 1 << 16)
        options = CommandOptions(cwd="/", env=_TOOLS, user=user, timeout=600)
        result = await self._run(command, data, limit, options)
        if result.timed_out:
            raise SandboxTimeoutError(f"Copying {file} timed out.", reason="command")
        if not result.ok:
            cause = result.stderr.rpartition(": ")[2]
            number = next((number for words, number in _FILE_ERRORS.items() if words in cause), None)
            raise OSError(number or errno.EIO, os.strerror(number) if number else result.stderr, file)
        return result.stdout_bytes

    async def _run(
        self, command: list[str], given: str | bytes | None, limit: int, options: CommandOptions
    ) -> Result:
        data = given.encode() if isinstance(given, str) else given or b""
        try:
            if len(data) > _FIRST_INPUT_BYTES:
                return await self._run_feeding(command, data, limit, options)
            options["stdin"] = data
            async with self.sandbox.stream(command, **options) as output:
                return await _tail(output, limit)
        except (errors.NotFound, errors.Conflict, errors.Unavailable, errors.ConnectionFailed) as error:
            raise SandboxUnavailableError(error.message) from error

    async def _run_feeding(
        self, command: list[str], data: bytes, limit: int, options: CommandOptions
    ) -> Result:
        process = await self.sandbox.start(command, keep_stdin_open=True, **options)

        async def feed() -> None:
            with suppress(errors.NotFound, errors.Conflict):  # It may end without reading everything.
                await process.write(data, close=True)

        try:
            async with process.output() as output, anyio.create_task_group() as tasks:
                tasks.start_soon(feed)
                result = await _tail(output, limit)
                tasks.cancel_scope.cancel()
        except BaseException as error:
            with anyio.CancelScope(shield=True), suppress(errors.StockadeError):
                await process.kill()
            if isinstance(error, ExceptionGroup):
                raise error.exceptions[0] from None
            raise
        return result

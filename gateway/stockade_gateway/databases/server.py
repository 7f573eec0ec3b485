"""The PostgreSQL in one guest. All that it sends is bounded, as its owner can make it send anything."""

import re
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from stockade_gateway.core.principal import Principal
from stockade_gateway.guests.commands import BackgroundCommand, Command, Commands, collect, interrupted
from stockade_gateway.guests.files import Files
from stockade_protos.host.v1 import guest_pb2
from stockade_services.errors import NotFound, StockadeError, TooLarge

MOUNT_PATH = "/srv/database"
PORT = 5433
_SPOOL = f"{MOUNT_PATH}/spool"
_FETCHED = "/var/tmp/wal"
_SCRIPT = (Path(__file__).parent / "guest" / "server.sh").read_text()
_SEGMENT = re.compile(r"[0-9A-F]{24}")
_SEGMENT_BYTES = 4 << 20
_SHORT_SECONDS, _LONG_SECONDS = 120, 6 * 3600
_USER = "postgres"


class StepFailed(StockadeError):
    default_code = "database_step_failed"


@dataclass
class Servers:
    _commands: Commands
    _files: Files

    def of(self, principal: Principal, sandbox_id: str | None) -> "Server":
        return Server(self._commands, self._files, (principal, sandbox_id or ""))


@dataclass
class Server:
    _commands: Commands
    _files: Files
    _who: tuple[Principal, str]

    async def claim(self) -> None:
        await self._run("claim", user="root")

    async def create_cluster(self) -> None:
        await self._run("create", seconds=_LONG_SECONDS)

    async def unpack(self, base_backup: AsyncIterable[bytes]) -> None:
        command = BackgroundCommand(argv=_argv("unpack"), user=_USER, cwd="/", keep_stdin_open=True)
        process = await self._commands.start(*self._who, command)
        await self._commands.send_input(*self._who, process.id, base_backup, close=True)
        finished = await collect(await self._commands.attach(*self._who, process.id), 4096)
        _check("unpack", finished.exit, finished.stderr)

    async def give_segment(self, name: str, content: AsyncIterable[bytes]) -> None:
        await self._files.write(*self._who, f"{_FETCHED}/{name}", content, _USER)

    async def replay(self, until: datetime | None) -> None:
        target = f"{until.astimezone(UTC):%Y-%m-%d %H:%M:%S.%f}+00" if until else ""
        await self._run("replay", target, seconds=_LONG_SECONDS)

    async def start(self, archive_seconds: int) -> None:
        command = BackgroundCommand(argv=_argv("serve", str(archive_seconds)), user=_USER, cwd="/")
        await self._commands.start(*self._who, command)
        await self._run("wait", seconds=_LONG_SECONDS)

    async def stop(self) -> None:
        await self._run("stop")

    async def set_password(self, verifier: str) -> None:
        await self._run("password", stdin=verifier)

    async def read_everything(self) -> None:
        await self._run("read-all", seconds=_LONG_SECONDS)

    async def finish_segment(self) -> None:
        """Put every commit so far in the spool."""
        await self._run("switch")

    async def spooled(self) -> list[str]:
        entries = await self._files.list_directory(*self._who, _SPOOL, _USER)
        return sorted(entry.name for entry in entries if _SEGMENT.fullmatch(entry.name))

    async def segment(self, name: str) -> AsyncIterator[bytes]:
        _, content = await self._files.read(*self._who, f"{_SPOOL}/{name}", _USER)
        size = 0
        async with aclosing(content):
            async for data in content:
                if (size := size + len(data)) > _SEGMENT_BYTES:
                    break
                yield data
        if size != _SEGMENT_BYTES:
            raise StepFailed(f"The WAL segment {name} is not {_SEGMENT_BYTES} bytes long.")

    async def forget_segment(self, name: str) -> None:
        with suppress(NotFound):
            await self._files.remove(*self._who, f"{_SPOOL}/{name}", _USER)

    async def base_backup(self, most_bytes: int) -> AsyncIterator[bytes]:
        """It raises, rather than ends, unless the backup is whole."""
        command = Command(argv=_argv("backup"), user=_USER, cwd="/", timeout_seconds=_LONG_SECONDS)
        position, complaints = 0, b""
        async with aclosing(await self._commands.run(*self._who, command)) as events:
            async for event in events:
                if event.HasField("exited"):
                    _check("backup", event.exited, complaints)
                    return
                if not event.HasField("output"):
                    continue
                if event.output.offset != position:
                    break
                if (position := position + len(event.output.data)) > most_bytes:
                    raise TooLarge("The base backup is larger than the database's volume.")
                if event.output.stream == guest_pb2.STREAM_STDERR:
                    complaints = (complaints + event.output.data)[-4096:]
                else:
                    yield event.output.data
        raise interrupted()

    async def _run(
        self, step: str, *arguments: str, user: str = _USER, stdin: str = "", seconds: int = _SHORT_SECONDS
    ) -> None:
        command = Command(
            argv=_argv(step, *arguments), user=user, cwd="/", stdin=stdin, timeout_seconds=seconds
        )
        finished = await collect(await self._commands.run(*self._who, command), 4096)
        _check(step, finished.exit, finished.stderr)


def _argv(*arguments: str) -> list[str]:
    return ["/bin/sh", "-c", _SCRIPT, "server", *arguments]


def _check(step: str, exit: guest_pb2.ProcessExit, stderr: bytes | bytearray) -> None:
    if exit.exit_code or exit.timed_out:
        said = " ".join(stderr.decode(errors="replace").replace("\0", " ").split())[-400:]
        ending = "ran out of time" if exit.timed_out else f"ended with status {exit.exit_code}"
        raise StepFailed(f"PostgreSQL's step '{step}' {ending}. {said}".strip())

"""What a deploy does inside its sandboxes: fetch, look, run, serve, and ask whether the server is well."""

import asyncio
import posixpath
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from dataclasses import dataclass

from stockade.text import decode_text
from stockade_gateway.apps.config import AppConfig
from stockade_gateway.apps.detection import TELLING_FILES
from stockade_gateway.core.principal import Principal
from stockade_gateway.guests.commands import (
    BackgroundCommand,
    Command,
    Commands,
    Events,
    collect,
    interrupted,
)
from stockade_gateway.guests.files import Files
from stockade_gateway.ingress.ports import Ports
from stockade_gateway.ingress.tunnel import Tunnel, until_first_ends
from stockade_gateway.sandboxes.model import SandboxInfo
from stockade_gateway.templates.building.log import Lines
from stockade_protos.host.v1.guest_pb2 import ProcessExit
from stockade_services.errors import InvalidArgument, NotFound, StockadeError

SERVER_TAG = "stockade-app"
SERVED = "app_served"
"""In a sandbox's settings: its count of reboots when the server was last started in it."""
_SOURCE = "/tmp/app"
_HEALTHY = "/tmp/.stockade-healthy"
_MAX_FILE_BYTES = 1 << 20
PROBE_SECONDS = 10
# An abbreviated commit, or a server that will not send a single one, needs the whole history.
_FETCH = f"""
git init -q {_SOURCE} && cd {_SOURCE} && git remote add origin "$1"
if git fetch -q --depth 1 origin "$2" 2>/dev/null; then commit=FETCH_HEAD; else
    git fetch -q --tags origin
    git remote set-head origin --auto >/dev/null 2>&1 || true
    commit=$(git rev-parse -q --verify "origin/$2^{{commit}}" || git rev-parse -q --verify "$2^{{commit}}") ||
        {{ echo "The repository has no $2."; exit 1; }}
fi
git checkout -q --detach "$commit"
[ ! -f .gitmodules ] || git submodule -q update --init --recursive
git rev-parse HEAD >{_SOURCE}.commit
rm -rf .git
[ -d "$3" ] || {{ echo "The repository has no directory $3."; exit 1; }}
"""
# Until it has been healthy once, an exit fails the deploy. After that it is started again.
_SUPERVISE = f"""
shell=$(command -v bash || echo sh)
while :; do
    "$shell" -c "$1" 2>&1
    status=$?
    [ -e {_HEALTHY} ] || exit $status
    echo "The app exited with status $status, and is started again."
    sleep 1
done
"""


def lacks_server(sandbox: SandboxInfo) -> bool:
    return sandbox.reboots > int(sandbox.settings.get(SERVED, 0))


class StepFailed(InvalidArgument):
    def __init__(self, message: str) -> None:
        super().__init__(message.strip(), code="deploy_failed")


@dataclass
class AppGuest:
    _commands: Commands
    _files: Files
    _ports: Ports
    _in: tuple[Principal, str]
    _config: AppConfig
    _log: Lines

    @property
    def _directory(self) -> str:
        return posixpath.join(_SOURCE, self._config.root_directory)

    async def fetch(self, ref: str) -> str:
        """Returns the commit."""
        arguments = [self._config.git_url, ref, self._config.root_directory]
        command = Command(argv=["sh", "-ec", _FETCH, "sh", *arguments], env={"GIT_TERMINAL_PROMPT": "0"})
        await self._run("Fetching the repository", command)
        commit = (await self._read(f"{_SOURCE}.commit")).strip()
        if not re.fullmatch("[0-9a-f]{40,64}", commit):
            raise StepFailed("git did not name the commit that it fetched.")
        return commit

    async def telling_files(self) -> dict[str, str]:
        present = Command(argv=["sh", "-c", 'for f; do [ -f "$f" ] && echo "$f"; done', "sh", *TELLING_FILES])
        listed = await collect(
            await self._commands.run(*self._in, present.model_copy(update={"cwd": self._directory}))
        )
        names = set(listed.stdout.decode(errors="replace").split()) & set(TELLING_FILES)
        return {name: await self._read(f"{self._directory}/{name}") for name in names}

    async def run(self, step: str, script: str, env: Mapping[str, str]) -> None:
        self._log.say(f"{step}: {script}")
        # One stream, so that nothing lands in the middle of a secret and hides it from the redaction.
        command = Command(cmd=f"exec 2>&1\n{script}", cwd=self._directory, env=self._env(env))
        await self._run(step, command)

    async def serve(self, script: str, env: Mapping[str, str]) -> None:
        """Start the server, and return once it is healthy."""
        argv = ["sh", "-c", _SUPERVISE, "sh", script]
        command = BackgroundCommand(argv=argv, cwd=self._directory, env=self._env(env), tag=SERVER_TAG)
        process = await self._commands.start(*self._in, command)

        async def fail_if_it_exits() -> None:
            ending = await self._copy_to_log(await self._commands.attach(*self._in, process.id))
            raise StepFailed(f"The app {_ended(ending)} before it was healthy. {self._log.last_output}")

        await until_first_ends(fail_if_it_exits(), self._until_healthy())
        await self._files.write(*self._in, _HEALTHY, _nothing())

    async def stop_server(self) -> None:
        for process in await self._commands.find(*self._in, exited=False):
            if process.command.tag == SERVER_TAG:
                with suppress(NotFound):
                    await self._commands.send_signal(*self._in, process.id, "SIGKILL")

    def _env(self, env: Mapping[str, str]) -> dict[str, str]:
        return {"PYTHONUNBUFFERED": "1", **env, "PORT": str(self._config.port)}

    async def _run(self, step: str, command: Command) -> None:
        ending = await self._copy_to_log(await self._commands.run(*self._in, command))
        if ending.exit_code:
            raise StepFailed(f"{step} {_ended(ending)}. {self._log.last_output}")

    async def _copy_to_log(self, events: Events) -> ProcessExit:
        self._log.last_output, position = "", 0
        async with aclosing(events):
            async for event in events:
                if event.HasField("exited"):
                    self._log.end_output()
                    return event.exited
                if event.HasField("output"):
                    self._log.output(event.output.data, after_gap=event.output.offset > position)
                    position = event.output.offset + len(event.output.data)
        raise interrupted()

    async def _read(self, path: str) -> str:
        _, content = await self._files.read(*self._in, path, length=_MAX_FILE_BYTES)
        data = b"".join([chunk async for chunk in content])
        return decode_text(data, "replace")

    async def _until_healthy(self) -> None:
        config, status = self._config, 0
        # Many servers have nothing at /, so without a path of its own any answer short of an error will do.
        worst = 399 if config.health_path else 499
        with suppress(TimeoutError):
            async with asyncio.timeout(config.health_timeout_seconds):
                while not 200 <= (status := await self._probe()) <= worst:
                    await asyncio.sleep(0.25)
                return
        seen = f"answered {status} on {config.health_path or '/'}" if status else "gave no HTTP answer"
        raise StepFailed(f"After {config.health_timeout_seconds} seconds, port {config.port} {seen}.")

    async def _probe(self) -> int:
        try:
            return await probe(
                self._ports.connect(*self._in, self._config.port, "http", "health_check"), self._config
            )
        except NotFound:
            raise
        except StockadeError:
            return 0


async def probe(connecting: AbstractAsyncContextManager[Tunnel], config: AppConfig) -> int:
    """The status with which the server answers a health check, or 0."""
    path, head = config.health_path or "/", b""
    request = f"GET {path} HTTP/1.1\r\nHost: localhost:{config.port}\r\nConnection: close\r\n\r\n"
    with suppress(TimeoutError):
        async with asyncio.timeout(PROBE_SECONDS), connecting as tunnel:
            await tunnel.write(request.encode())
            while len(head) < 12 and (more := await tunnel.read()):
                head += more
    answer = re.match(rb"HTTP/1\.[01] (\d{3})", head)
    return int(answer[1]) if answer else 0


def _ended(ending: ProcessExit) -> str:
    return "ran out of memory" if ending.out_of_memory else f"exited with status {ending.exit_code}"


async def _nothing() -> AsyncIterator[bytes]:
    yield b""

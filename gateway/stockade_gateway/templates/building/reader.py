"""Has a confined child read a tenant's archives, so that the process with the keys parses none of them."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TypeVar

from pydantic import TypeAdapter

from stockade_gateway.templates.building.failure import BuildFailed
from stockade_gateway.templates.settings import Settings
from stockade_guest.images.packages import Inventory
from stockade_services.errors import InvalidArgument, TooLarge
from stockade_services.logs import get_logger

T = TypeVar("T")
_MAX_REPLY_BYTES = 64 << 20
_FAILURES = {"too_large": TooLarge, "invalid_argument": InvalidArgument}
log = get_logger()


@dataclass(frozen=True)
class OpenLayer:
    id: int
    digest: str


@dataclass
class OpenImage:
    layers: list[OpenLayer] = field(default_factory=list)
    digest: str = "scratch"
    env: dict[str, str] = field(default_factory=dict)
    user: str = "root"
    workdir: str = "/"
    shell: list[str] = field(default_factory=list)
    triggers: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Selected:
    is_one_file: bool
    is_empty: bool
    digest: str


@dataclass
class Reader:
    """Every path must be in `directory`. The child's answers are checked, and none of them is a path."""

    _child: "subprocess.Popen[bytes]"
    _errors: IO[bytes]
    _seconds: int
    directory: Path
    max_bytes: int
    _files: int = 0

    def new_path(self) -> Path:
        self._files += 1
        return self.directory / f"file-{self._files}"

    async def read_archive(self, path: Path) -> OpenImage:
        """An OCI archive, a Docker archive or a root filesystem. The file is used up."""
        return await self._call(OpenImage, "read_archive", path)

    async def read_pulled(self, directory: Path) -> OpenImage:
        return await self._call(OpenImage, "read_pulled", directory)

    async def read_rootfs(self, rootfs: Path) -> OpenLayer:
        return await self._call(OpenLayer, "read_rootfs", rootfs)

    async def read_step(self, path: Path) -> OpenLayer:
        return await self._call(OpenLayer, "read_step", path)

    async def read_context(self, path: Path) -> str:
        """Returns its digest. The file is used up."""
        return await self._call(str, "read_context", path)

    async def give_text(self, source: str, name: str, text: str) -> None:
        """A file that `source` stands for in the next selection."""
        await self._call(object, "give_text", source, name, text)

    async def give_download(self, source: str, name: str, path: Path, checksum: str, *, unpack: bool) -> None:
        await self._call(object, "give_download", source, name, path, checksum, unpack)

    async def select(
        self,
        layers: Sequence[OpenLayer] | None,
        sources: Sequence[str],
        where: str,
        *,
        unpack: bool,
        parents: bool = False,
        excluded: Sequence[str] = (),
        mode: str = "",
    ) -> Selected:
        """What a COPY takes from these layers or, with None, from the context. `mode` is symbolic."""
        ids = layers and _ids(layers)
        return await self._call(Selected, "select", ids, sources, where, unpack, parents, excluded, mode)

    async def select_mounts(self, mounts: Sequence[tuple[str, str, Sequence[OpenLayer] | None, str]]) -> str:
        """Each is a name, a path, and the layers and `where` of `select`. Returns their digest."""
        named = [(name, path, layers and _ids(layers), where) for name, path, layers, where in mounts]
        return await self._call(str, "select_mounts", named)

    async def write_selection(self, path: Path) -> None:
        """The last selection, as a tar archive."""
        await self._call(object, "write_selection", path)

    async def pack(self, layers: Sequence[OpenLayer], rootfs: Path) -> None:
        await self._call(object, "pack", _ids(layers), rootfs)

    async def finish(self, layers: Sequence[OpenLayer], owner: str, workdir: str, rootfs: Path) -> str:
        """Packs the layers with their working directory, or else names the user or group that they lack."""
        return await self._call(str, "finish", _ids(layers), owner, workdir, rootfs)

    async def take_inventory(self, rootfs: Path) -> Inventory:
        return await self._call(Inventory, "take_inventory", rootfs)

    async def append(self, target: Path, part: Path, directory: str, limit: int) -> None:
        """Adds an archive's entries to `target`, under `directory`. `target` is whole after `flush`."""
        await self._call(object, "append", target, part, directory, limit)

    async def flush(self) -> None:
        await self._call(object, "flush")

    async def _call(self, result: type[T], *call: object) -> T:
        try:
            async with asyncio.timeout(self._seconds):
                return await asyncio.to_thread(self._exchange, result, json.dumps(call, default=str))
        except TimeoutError:
            raise BuildFailed(f"Reading the build's archives took over {self._seconds} seconds.") from None

    def _exchange(self, result: type[T], call: str) -> T:
        assert self._child.stdin and self._child.stdout
        with suppress(BrokenPipeError):  # Its last answer says why it has gone.
            self._child.stdin.write(f"{call}\n".encode())
            self._child.stdin.flush()
        line = self._child.stdout.readline(_MAX_REPLY_BYTES)
        if not line.endswith(b"\n"):
            self._errors.seek(0)
            # A traceback's frames, without its message, which can quote the archive.
            frames = [one.strip() for one in self._errors.readlines(1 << 14) if one.startswith(b"  File ")]
            log.warning(
                "the reader of a build's archives ended", frames=b"; ".join(frames[-5:]).decode("latin-1")
            )
            raise BuildFailed(
                "The build's archives are damaged, or take more time or memory than is allowed."
            )
        reply = json.loads(line)
        if "result" not in reply:
            raise _FAILURES.get(reply["code"], BuildFailed)(str(reply["message"])[:2000])
        return TypeAdapter(result).validate_python(reply["result"])


def _ids(layers: Sequence[OpenLayer]) -> list[int]:
    return [layer.id for layer in layers]


@asynccontextmanager
async def reading(directory: Path, settings: Settings) -> AsyncIterator[Reader]:
    """At the end the child is killed, with all that it started."""
    max_bytes, seconds = settings.max_image_mb << 20, settings.archive_seconds
    command = [sys.executable, "-P", "-m", f"{__package__}.reader_process", str(directory)]
    command += map(str, (max_bytes, settings.archive_memory_mb, seconds))
    # None of the gateway's settings or credentials. Each of malloc's arenas would take 64 MiB of the cap.
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    environment |= {"TMPDIR": str(directory), "LC_ALL": "C.UTF-8", "MALLOC_ARENA_MAX": "1"}
    with tempfile.TemporaryFile(dir=directory) as errors:
        pipe = subprocess.PIPE
        child = subprocess.Popen(
            command, env=environment, stdin=pipe, stdout=pipe, stderr=errors, start_new_session=True
        )
        try:
            yield Reader(child, errors, seconds, directory, max_bytes)
        finally:
            os.killpg(child.pid, signal.SIGKILL)
            await asyncio.to_thread(child.communicate)

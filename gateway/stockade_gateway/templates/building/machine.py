"""The microVM that a build's steps run in: an ordinary sandbox of the org, under its egress policy."""

import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stockade_gateway.core.principal import Principal
from stockade_gateway.hosts.registry import Host
from stockade_gateway.sandboxes.access import Access
from stockade_gateway.sandboxes.lifecycle import Sandboxes
from stockade_gateway.sandboxes.requests import SandboxRequest
from stockade_gateway.templates.building.failure import BuildFailed
from stockade_gateway.templates.building.log import BuildLog
from stockade_gateway.templates.storage import chunks
from stockade_guest.images.interpreter import MOUNT_POINT
from stockade_protos.host.v1 import guest_pb2 as guest
from stockade_services.errors import NotFound

_SCRIPT = Path(__file__).with_name("in_guest.py")
_STAGE = "/.stockade/scratch/stage"


@dataclass
class BuildMachine:
    """Starts at its first use, so a build that is wholly cached boots nothing."""

    _sandboxes: Sandboxes
    _access: Access
    _principal: Principal
    _request: SandboxRequest
    _options: Mapping[str, object]
    _log: BuildLog
    _host: Host | None = None
    _steps: int = 0
    sandbox_id: str = ""

    async def close(self) -> None:
        if self._host:
            self._host = None
            with suppress(NotFound):
                await self._sandboxes.delete(self._principal, self.sandbox_id)

    async def load(self, rootfs: Path) -> None:
        """Make this the image that the following steps change."""
        if self._steps:
            await self._exec(["busybox", "sh", "-c", f"umount -d {_STAGE}/0 && rm -rf {_STAGE}"], b"")
        self._steps = 0
        await self._upload(_SCRIPT, "step.py")
        await self._upload(rootfs, "image")

    async def perform(
        self, step: Mapping[str, object], upload: Path | None, layer: Path, max_bytes: int
    ) -> None:
        """Do one step, as `in_guest` describes them, and save what it changed as `layer`."""
        if upload:
            await self._upload(upload, "upload.tar")
        self._steps += 1
        await self._exec(
            ["python", f"{_STAGE}/step.py"], json.dumps({**step, "number": self._steps}).encode()
        )
        host = await self._started()
        request = guest.ReadFileRequest(
            caller=self._principal.caller, sandbox_id=self.sandbox_id, path=f"{_STAGE}/layer.tar"
        )
        with layer.open("wb") as file:
            async for part in host.guest.ReadFile(request):
                if max(part.entry.size, file.tell() + len(part.data)) > max_bytes:
                    raise BuildFailed(f"The step wrote more than the limit of {max_bytes >> 20} MiB.")
                file.write(part.data)

    async def _started(self) -> Host:
        if self._host is None:
            self._log.say("Starting a microVM for the steps")
            row = await self._sandboxes.create(
                self._principal, self._request, options=self._options, purpose="build"
            )
            self.sandbox_id = row.id
            _, self._host = await self._access.reach(self._principal, row.id)
        return self._host

    async def _upload(self, source: Path, name: str) -> None:
        host = await self._started()

        async def parts() -> AsyncIterator[guest.WriteFileRequest]:
            header = guest.WriteFileHeader(
                caller=self._principal.caller, sandbox_id=self.sandbox_id, path=f"{_STAGE}/{name}"
            )
            yield guest.WriteFileRequest(header=header)
            async for chunk in chunks(source):
                yield guest.WriteFileRequest(data=chunk)
            yield guest.WriteFileRequest(commit=True)

        await host.guest.WriteFile(parts())

    async def _exec(self, argv: Sequence[str], stdin: bytes) -> None:
        host = await self._started()
        command = guest.Command(argv=[f"{MOUNT_POINT}/{argv[0]}", *argv[1:]])
        request = guest.ExecRequest(
            caller=self._principal.caller, sandbox_id=self.sandbox_id, command=command, stdin=stdin
        )
        ending = None
        async for response in host.guest.Exec(request):
            self._log.output(response.event.output.data)
            ending = response.event.exited if response.event.HasField("exited") else ending
        self._log.end_output()
        if ending is None:
            raise BuildFailed("The build's microVM stopped during the step.")
        if ending.exit_code:
            cause = "ran out of memory" if ending.out_of_memory else f"exited with status {ending.exit_code}"
            raise BuildFailed(f"The step {cause}. {self._log.last_output}".strip())

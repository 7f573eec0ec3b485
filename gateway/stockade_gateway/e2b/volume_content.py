"""Reaches a volume's files. No host mounts a guest's filesystem, so this always goes through a sandbox."""

import posixpath
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from stockade_gateway.core.locks import Locks
from stockade_gateway.core.principal import Principal
from stockade_gateway.guests.commands import Command, Commands, collect
from stockade_gateway.guests.files import Files
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.lifecycle import Sandboxes
from stockade_gateway.sandboxes.requests import SandboxRequest
from stockade_gateway.volumes.lifecycle import Volumes
from stockade_gateway.volumes.model import State, VolumeInfo
from stockade_gateway.volumes.requests import Mount
from stockade_protos.host.v1.guest_pb2 import FileEntry
from stockade_services.errors import InvalidArgument
from stockade_services.tasks import to_completion

_MOUNT_PATH = "/volume"
_LONGEST_CALL_SECONDS = 3600


@dataclass(frozen=True)
class Mounted:
    _commands: Commands
    _files: Files
    principal: Principal
    sandbox_id: str
    root: str

    def inside(self, path: str) -> str:
        return self.root + posixpath.normpath("/" + path.lstrip("/")).rstrip("/")

    def outside(self, path: str) -> str:
        return path.removeprefix(self.root) or "/"

    async def stat(self, path: str) -> FileEntry:
        return await self._files.stat(self.principal, self.sandbox_id, path)

    async def change(self, path: str, uid: int | None, gid: int | None, mode: int | None) -> None:
        owner = f"{'' if uid is None else uid}{'' if gid is None else f':{gid}'}"
        for argv in (owner and ["chown", owner, path], mode is not None and ["chmod", f"{mode:05o}", path]):
            if argv:
                command = Command(argv=argv, user="root", timeout_seconds=60.0)
                finished = await collect(await self._commands.run(self.principal, self.sandbox_id, command))
                if finished.exit.exit_code:
                    raise InvalidArgument(finished.stderr[:500].decode(errors="replace").strip())


@dataclass
class VolumeContent:
    _locks: Locks
    _orgs: Orgs
    _sandboxes: Sandboxes
    _volumes: Volumes
    _commands: Commands
    _files: Files

    @asynccontextmanager
    async def mounted(self, principal: Principal, volume_id: str, *, writing: bool) -> AsyncIterator[Mounted]:
        """In a sandbox that has it mounted, or else in one that lives for this call and then stores it."""
        mounted = partial(Mounted, self._commands, self._files, principal)
        async with self._locks.take(f"content of {volume_id}"):
            host = _host_of(await self._volumes.get(principal, volume_id), writing)
            if host is None:
                org = await self._orgs.get(principal.org_id)
                request = SandboxRequest(ttl_seconds=min(_LONGEST_CALL_SECONDS, org.max_ttl_seconds))
                options = {"egress": "deny-all", "volumes": [Mount(name=volume_id, mount_path=_MOUNT_PATH)]}
                row = await self._sandboxes.create(principal, request, options=options, purpose="volume")
                try:
                    yield mounted(row.id, _MOUNT_PATH)
                    await self._volumes.detach(principal, row.id, volume_id)
                finally:
                    await to_completion(self._sandboxes.delete(principal, row.id))
                return
        yield mounted(*host)


def _host_of(volume: VolumeInfo, writing: bool) -> tuple[str, str] | None:
    for held in volume.attachments:
        if (
            held.mount_path
            and held.state in (State.ATTACHED, State.HIBERNATED)
            and not (writing and held.read_only)
        ):
            return held.sandbox_id, held.mount_path
    return None

"""Pulls an image with skopeo. A registry, its redirects and its token service all obey the fixed rules."""

import asyncio
import base64
import json
import os
import re
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from stockade_gateway.templates.building import confined
from stockade_gateway.templates.building.failure import BuildFailed
from stockade_gateway.templates.building.reader import Reader
from stockade_gateway.templates.programs import Finished, run_program
from stockade_guest.images.programs import SYSTEM_PATH, find
from stockade_services.destinations import Destinations, DestinationSettings
from stockade_services.errors import StockadeError
from stockade_services.tasks import Tasks

_REFERENCE = re.compile(r"[A-Za-z0-9][\w.:/-]{0,400}(@sha256:[0-9a-f]{64})?", re.ASCII)
_CONNECT = re.compile(rb"CONNECT ([\w.-]{1,253}):(\d{1,5}) ")
_CONNECT_SECONDS = 20


def registry_of(reference: str) -> str:
    """Empty for a short name, which skopeo looks up at its default registry."""
    first, slash, _ = reference.partition("/")
    return first if slash and (first == "localhost" or "." in first or ":" in first) else ""


async def pull(
    reference: str,
    reader: Reader,
    destinations: DestinationSettings,
    login: tuple[str, str] | None,
    *,
    insecure: bool,
) -> Path:
    """Return a directory of the manifest and blobs. An `insecure` registry is reached without the rules."""
    if not _REFERENCE.fullmatch(reference):
        raise BuildFailed(f"{reference[:200]!r} is not an image reference, such as HOST/NAME:TAG.")
    if "@" in reference:  # skopeo takes a tag or a digest, and the digest says more.
        reference = re.sub(r":[\w.-]+@", "@", reference)
    home, target = reader.new_path(), reader.new_path()
    home.mkdir(mode=0o700)
    logins = (
        {registry_of(reference): {"auth": base64.b64encode(":".join(login).encode()).decode()}}
        if login
        else {}
    )
    (home / "auth.json").write_text(json.dumps({"auths": logins}))
    (home / "registries.conf").touch()
    command = [find("skopeo"), "--insecure-policy", "--override-os=linux", "--override-arch=amd64"]
    command += ["copy", "--quiet", "--remove-signatures", f"--src-tls-verify={not insecure}"]
    # Without one of these it would go on to look for the host's own credentials.
    command += [f"--src-authfile={home / 'auth.json'}" if login else "--src-no-creds"]
    command += [f"docker://{reference}", f"dir:{target}"]
    environment = {"PATH": SYSTEM_PATH, "HOME": str(home), "TMPDIR": str(home)}
    environment["REGISTRIES_CONFIG_PATH"] = str(home / "registries.conf")
    if destinations.ca_file:
        environment["SSL_CERT_FILE"] = str(destinations.ca_file)
    proxy = _Proxy(Destinations(destinations), reader.max_bytes)
    try:
        done = await (run_program(command, environment) if insecure else proxy.confine(command, environment))
    finally:
        (home / "auth.json").unlink()
    if done.status:
        said = done.errors.decode(errors="replace").strip().rpartition("msg=")[2].strip('"')[-500:]
        raise BuildFailed(f"{reference} could not be pulled. {proxy.refusal or said}")
    return target


class _Proxy:
    def __init__(self, destinations: Destinations, max_bytes: int) -> None:
        self._destinations = destinations
        self._max_bytes = max_bytes
        self._carried = 0
        self.refusal = ""

    async def confine(self, command: Sequence[str], environment: dict[str, str]) -> Finished:
        """A proxy variable is not enough, because skopeo would skip the proxy for loopback."""
        script = [sys.executable, "-I", "-S", confined.__file__]
        if confined.has_landlock():
            start = [*script, "landlock"]
        else:
            start = [
                find("unshare"),
                "--net",
                *(["--map-root-user"] if os.geteuid() else []),
                *script,
                "namespace",
            ]
        ours, theirs = socket.socketpair()
        with ours, theirs:
            async with Tasks() as tasks:
                tasks.spawn(self._serve(ours, tasks), name="pull-proxy")
                whole = [*start, str(theirs.fileno()), *command]
                return await run_program(whole, environment, pass_fds=[theirs.fileno()])

    async def _serve(self, channel: socket.socket, tasks: Tasks) -> None:
        loop, arrived = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(channel.fileno(), arrived.set)
        try:
            await arrived.wait()
        finally:
            loop.remove_reader(channel.fileno())
        with socket.socket(fileno=socket.recv_fds(channel, 1, 1)[1][0]) as listener:
            listener.setblocking(False)
            while True:
                tasks.spawn(self._tunnel((await loop.sock_accept(listener))[0]), name="pull-tunnel")

    async def _tunnel(self, client: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=client)
        try:
            with suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
                if request := _CONNECT.match(await reader.readuntil(b"\r\n\r\n")):
                    far_reader, far_writer = await self._connect(request[1].decode(), int(request[2]))
                    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                    await asyncio.gather(self._carry(reader, far_writer), self._carry(far_reader, writer))
        except StockadeError as error:
            self.refusal = error.message
        finally:
            writer.close()

    async def _connect(self, host: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        for address in await self._destinations.resolve(host, port):
            with suppress(OSError, OverflowError):
                return await asyncio.wait_for(asyncio.open_connection(str(address), port), _CONNECT_SECONDS)
        raise BuildFailed(f"{host} does not answer on port {port}.")

    async def _carry(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        try:
            while chunk := await source.read(1 << 16):
                self._carried += len(chunk)
                if self._carried > self._max_bytes:
                    raise BuildFailed(f"It is larger than the limit of {self._max_bytes >> 20} MiB.")
                sink.write(chunk)
                await sink.drain()
        finally:
            sink.close()

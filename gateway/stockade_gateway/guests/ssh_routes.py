"""SSH over a WebSocket. Its server is a command like any other, so nothing listens anywhere."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from pathlib import Path

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import Field, ValidationError

from stockade_gateway.core.bodies import Body, invalid
from stockade_gateway.core.principal import Principal
from stockade_gateway.guests.commands import BackgroundCommand, Commands, Events, User, interrupted
from stockade_gateway.guests.guest import sshd
from stockade_gateway.http.sse import late_error
from stockade_gateway.identity.dependencies import SandboxUser
from stockade_protos.host.v1.guest_pb2 import STREAM_STDERR
from stockade_services.errors import Conflict, InvalidArgument, StockadeError

_PROGRAM = Path(sshd.__file__).read_text()
_OPENING_SECONDS, _CLOSING_SECONDS = 30.0, 10.0
_MAX_OPENING_CHARACTERS = 128 << 10
_MAX_COMPLAINT_BYTES = 2000


class Opening(Body):
    host_key: str = Field(min_length=1, max_length=16 << 10)
    authorized_keys: str = Field(min_length=1, max_length=64 << 10)
    user: User = ""

    def command(self) -> BackgroundCommand:
        return BackgroundCommand.parse(
            argv=["/.stockade/agent/python", "-c", _PROGRAM, self.user],
            env={sshd.HOST_KEY: self.host_key, sshd.AUTHORIZED_KEYS: self.authorized_keys},
            user="0",
            cwd="/",
            keep_stdin_open=True,
            tag="ssh",
        )


async def _opening(client: WebSocket) -> Opening:
    with suppress(TimeoutError):
        text = (await asyncio.wait_for(client.receive(), _OPENING_SECONDS)).get("text")
        if text and len(text) <= _MAX_OPENING_CHARACTERS:
            try:
                return Opening.model_validate_json(text)
            except ValidationError as error:
                raise invalid(error.errors()) from None
    raise InvalidArgument(
        "The first message is JSON text with host_key and authorized_keys, of under 128 KiB."
    )


async def _input(client: WebSocket) -> AsyncIterator[bytes]:
    while data := (await client.receive()).get("bytes"):
        yield data


async def _output(client: WebSocket, events: Events) -> None:
    complaint = b""
    async for event in events:
        if event.HasField("exited"):
            if event.exited.exit_code and complaint:
                raise Conflict(complaint.decode(errors="replace").strip(), code="ssh_failed")
            return
        if event.output.stream == STREAM_STDERR:
            complaint = (complaint + event.output.data)[-_MAX_COMPLAINT_BYTES:]
        else:
            with suppress(WebSocketDisconnect, RuntimeError):  # The server still has to be seen to end.
                await client.send_bytes(event.output.data)
    raise interrupted()


async def _serve(commands: Commands, principal: Principal, sandbox_id: str, client: WebSocket) -> None:
    events = await commands.run(principal, sandbox_id, (await _opening(client)).command())
    async with aclosing(events):
        process_id = (await anext(events)).started.id
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as deadline, asyncio.TaskGroup() as both:

                async def inward() -> None:
                    with suppress(StockadeError):  # The other direction reports it.
                        await commands.send_input(
                            principal, sandbox_id, process_id, _input(client), close=True
                        )
                    # Killing the server at once would also kill what the session left running on purpose.
                    deadline.reschedule(asyncio.get_running_loop().time() + _CLOSING_SECONDS)

                sending = both.create_task(inward())
                await _output(client, events)
                sending.cancel()


def routes(commands: Commands) -> APIRouter:
    router = APIRouter(prefix="/v1/sandboxes/{sandbox_id}")

    @router.websocket("/ssh")
    async def serve_ssh(principal: SandboxUser, client: WebSocket, sandbox_id: str) -> None:
        """After the `Opening`, binary messages are the stream. An empty one ends it, and text is an error."""
        await client.accept()
        with suppress(WebSocketDisconnect, RuntimeError):
            try:
                await _serve(commands, principal, sandbox_id, client)
            except Exception as error:
                await client.send_json(late_error(error))
            await client.close()

    return router

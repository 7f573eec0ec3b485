"""What a live app has printed lately. It is read from the guest each time, and never stored."""

import asyncio
from contextlib import aclosing, suppress

from stockade_gateway.apps.guest import SERVER_TAG
from stockade_gateway.apps.tables import AppRow, DeployRow
from stockade_gateway.apps.variables import Variables
from stockade_gateway.core.principal import Principal
from stockade_gateway.guests.commands import Commands
from stockade_gateway.http.sse import with_pauses
from stockade_gateway.templates.building.log import Lines
from stockade_services.errors import Conflict

_QUIET_SECONDS = 0.5
_MAX_BYTES = 1 << 20
_MAX_SECONDS = 5


async def recent_output(
    commands: Commands, variables: Variables, principal: Principal, app: AppRow, live: DeployRow | None
) -> list[str]:
    sandbox_id = (live and live.sandbox_id) or ""
    processes = await commands.find(principal, sandbox_id, exited=True) if sandbox_id else ()
    server = next((process for process in processes if process.command.tag == SERVER_TAG), None)
    if server is None:
        raise Conflict("The app is not running. Its last deploy's log says why.", code="app_not_running")
    lines = Lines((await variables.open(app)).secrets, prefix="")
    position = read = 0
    events = with_pauses(await commands.attach(principal, sandbox_id, server.id), _QUIET_SECONDS)
    with suppress(TimeoutError):
        async with asyncio.timeout(_MAX_SECONDS), aclosing(events):
            async for event in events:
                if event is None or read > _MAX_BYTES:
                    break
                if event.HasField("output"):
                    lines.output(event.output.data, after_gap=event.output.offset > position)
                    position = event.output.offset + len(event.output.data)
                    read += len(event.output.data)
    return lines.pending

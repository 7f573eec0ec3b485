"""More processes for one gateway, so that it can use several cores.

To the database each is a gateway of a fleet. They take HTTP connections from the first one's socket, and
leave gRPC, the databases' port and all that is done once at a start to the first.
"""

import asyncio
import os
import socket
import sys
from contextlib import suppress
from functools import partial

from stockade_gateway.core.settings import GatewaySettings
from stockade_services.errors import Unavailable
from stockade_services.serving import STOP_GRACE
from stockade_services.tasks import Tasks, to_completion


def start_others(settings: GatewaySettings, listener: socket.socket, tasks: Tasks) -> None:
    for number in range(1, settings.processes):
        tasks.keep(partial(_run, number, listener), name=f"process {number}")


def inherited_listener() -> socket.socket:
    return socket.socket(fileno=os.dup(sys.stdin.fileno()))


async def _run(number: int, listener: socket.socket) -> None:
    process = await asyncio.create_subprocess_exec(
        *("setpriv", "--pdeathsig", "KILL", sys.executable, "-P", "-m", "stockade_gateway"),
        stdin=listener.fileno(),
        env={**os.environ, "STOCKADE_GATEWAY_PROCESS": str(number)},
    )
    try:
        raise Unavailable(f"The gateway's process {number} ended with status {await process.wait()}.")
    finally:
        await to_completion(_stop(process))


async def _stop(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.terminate()
        try:
            await asyncio.wait_for(process.wait(), 3 * STOP_GRACE)
        except TimeoutError:
            process.kill()
            await process.wait()

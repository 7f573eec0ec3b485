"""Runs other programs without blocking the gateway."""

import asyncio
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Finished(NamedTuple):
    status: int
    output: bytes
    errors: bytes


async def run_program(
    command: Sequence[str], environment: Mapping[str, str], pass_fds: Sequence[int] = ()
) -> Finished:
    """If the caller is cancelled, the program is killed."""
    # The event loop's own way is a full fork, which runs gRPC's fork handlers while its threads are busy.
    process = subprocess.Popen(
        command,
        env=environment,
        pass_fds=pass_fds,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    try:
        output, errors = await asyncio.to_thread(process.communicate)
    except BaseException:
        process.kill()
        raise
    return Finished(process.returncode, output, errors)

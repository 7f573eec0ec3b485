"""Runs other programs without blocking the gateway."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple


class Finished(NamedTuple):
    status: int
    output: bytes
    errors: bytes


async def run_program(
    command: Sequence[str], environment: Mapping[str, str], pass_fds: Sequence[int] = ()
) -> Finished:
    """If the caller is cancelled, the program is killed."""
    process = await asyncio.create_subprocess_exec(
        *command,
        env=environment,
        pass_fds=pass_fds,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        output, errors = await process.communicate()
    except BaseException:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        raise
    return Finished(await process.wait(), output, errors)

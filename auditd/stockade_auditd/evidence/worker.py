"""Runs long work away from the loop that creates wait for.

A thread would still share that loop's interpreter, so anything large gets a process at a low priority.
"""

import asyncio
import os
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

from stockade_services.errors import Corrupt, Unavailable

T = TypeVar("T")

LARGE_ENTRIES = 5000
"""With fewer in the logs, starting a process costs more than the work."""
NICENESS = 10


async def run(job: Callable[[], T], *, entries: int) -> T:
    """`job` must be picklable. Cancelling the call ends its process."""
    if entries < LARGE_ENTRIES:
        return await asyncio.to_thread(job)
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe
    )
    assert process.stdin and process.stdout
    try:
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, process.pid, NICENESS)
        process.stdin.write(pickle.dumps(job))
        answer = await process.stdout.read()
        if await process.wait():
            raise Unavailable(f"auditd's worker ended with status {process.returncode}. Its log says why.")
    finally:
        process.stdin.close()
        await process.wait()
    damage, result = pickle.loads(answer)
    if damage:
        raise Corrupt(damage)
    return cast(T, result)


def _end_with_caller() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _main() -> None:
    job = pickle.load(sys.stdin.buffer)
    answer, sys.stdout = sys.stdout.buffer, sys.stderr
    threading.Thread(target=_end_with_caller, daemon=True).start()
    try:
        pickle.dump((None, job()), answer)
    except Corrupt as error:
        pickle.dump((error.message, None), answer)
    answer.flush()


if __name__ == "__main__":
    _main()

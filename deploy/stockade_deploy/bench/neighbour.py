"""One org's create while another, limited to a request a second, floods the gateway."""

import asyncio
import json
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from stockade_deploy.access import read_access
from stockade_deploy.bench.figure import Bench, Figure, Series, Target, ratio
from stockade_deploy.bench.user import Stages, create_to_first_answer
from stockade_deploy.errors import DeployError
from stockade_services.ids import new_id

CONNECTIONS = 32
_SETTLE_SECONDS = 0.5
_BLOCKS = 3
"""Quiet and flooded creates take turns this often, so that a change in load falls on both alike."""


def measure(bench: Bench) -> Figure:
    noisy = bench.operator.orgs.create(new_id("bench-"), requests_per_second=1)
    bench.resources.callback(bench.operator.deletions.terminate_org, noisy.id)
    quiet, flooded, answers = Series(), Series(), Counter[str]()

    def create(series: Series, rounds: int) -> None:
        for _ in range(rounds):
            time.sleep(_SETTLE_SECONDS)
            create_to_first_answer(bench, series, Stages())

    create(Series(), 1)
    for _ in range(1 if bench.quick else _BLOCKS):
        create(quiet, bench.share(_BLOCKS))
        with flooding(read_access(bench.home).url, noisy.api_key or "") as statuses:
            create(flooded, bench.share(_BLOCKS))
        answers += statuses
    values = {
        "quiet_ms": quiet.summary(),
        "flooded_ms": flooded.summary(),
        "ratio": ratio(flooded.median, quiet.median),
        "flood_connections": CONNECTIONS,
        "flood_answers": dict(answers),
    }
    return Figure(values, [Target("ratio", 1.5)])


@contextmanager
def flooding(url: str, api_key: str) -> Iterator[Counter[str]]:
    """From the first 429 to the end of the block, after which the counter holds the statuses.

    It runs in a process of its own, so that it takes nothing from the caller's interpreter.
    """
    statuses = Counter[str]()
    command = [sys.executable, "-m", __name__, url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as flood:
        assert flood.stdin and flood.stdout
        print(api_key, file=flood.stdin, flush=True)
        if not flood.stdout.readline():
            raise DeployError("The flood ended before any of its requests was refused.")
        yield statuses
        statuses.update(json.loads(flood.communicate()[0]))


async def _flood(url: str, api_key: str) -> None:
    """Each connection asks again as soon as it is answered, until the standard input closes."""
    statuses, stop = Counter[str](), asyncio.create_task(asyncio.to_thread(sys.stdin.read))
    trust = httpx.create_ssl_context()

    async def ask() -> None:
        headers = {"Authorization": f"Bearer {api_key}"}
        async with httpx.AsyncClient(headers=headers, verify=trust, timeout=60, trust_env=False) as client:
            while not stop.done():
                status = str((await client.get(f"{url}/v1/sandboxes")).status_code)
                statuses[status] += 1
                if status == "429" and statuses[status] == 1:
                    print("refused", flush=True)

    await asyncio.gather(*(ask() for _ in range(CONNECTIONS)))
    print(json.dumps(statuses))


if __name__ == "__main__":
    with asyncio.Runner() as runner:
        try:
            runner.run(_flood(sys.argv[1], input()))
        except httpx.HTTPError as error:
            print(f"The flood failed: {error!r}", file=sys.stderr, flush=True)
            os._exit(1)  # The thread that reads the standard input would hold an orderly exit up.

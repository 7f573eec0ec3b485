"""How the gateway's throughput grows with its processes.

A gateway and an auditd of its own run on a scratch database. Callers set a secret and read the list, which is
one recorded change and one read. No guest runs, since guests would take the cores.
"""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from stockade import Client
from stockade_deploy.backup.databases import database_at
from stockade_deploy.bench.figure import Bench, Figure
from stockade_deploy.errors import DeployError
from stockade_deploy.install import Install

_CALLERS_EACH = 6
_MOST_PROCESSES = 8
_START_SECONDS = 120


def measure(bench: Bench) -> Figure:
    if not bench.postgres_url:
        return Figure({"pairs_per_second_with_1": None, "note": "Needs --postgres-url."}, [])
    values: dict[str, float] = {}
    most = min(max(os.cpu_count() or 1, 2), _MOST_PROCESSES)
    for count in (count for count in (1, 2, 4, 8) if count <= most):
        with _gateway(bench.home.state("bench"), bench.postgres_url, count) as install:
            with Client(install.access.url, install.access.operator_key) as operator:
                orgs = [
                    operator.orgs.create(f"caller-{number}", requests_per_second=100_000)
                    for number in range(_CALLERS_EACH * most)
                ]
            keys = [org.api_key or "" for org in orgs]
            _load(install.access.url, keys, 0.2 if bench.quick else 2)
            first = psutil.Process(install.pid("gateway"))
            before = _cpu_seconds(first)
            pairs, seconds = _load(install.access.url, keys, 0.5 if bench.quick else 10)
            values[f"pairs_per_second_with_{count}"] = round(pairs / seconds)
            values[f"gateway_cores_with_{count}"] = round((_cpu_seconds(first) - before) / seconds, 2)
    return Figure(values, [])


def _cpu_seconds(first: psutil.Process) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in (first, *first.children()))


def _load(url: str, keys: list[str], seconds: float) -> tuple[int, float]:
    began = time.monotonic()

    def call(key: str) -> int:
        headers, pairs = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}, 0
        secret = json.dumps({"value": "x" * 32, "host": "api.example.test"})
        with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
            while time.monotonic() < began + seconds:
                for method, path, body in (
                    ("PUT", "/v1/secrets/bench", secret),
                    ("GET", "/v1/secrets", None),
                ):
                    connection.request(method, path, body, headers)
                    reply = connection.getresponse()
                    if (text := reply.read()) and reply.status >= 400:
                        raise DeployError(f"{method} {path} was answered {reply.status}: {text[:200]!r}")
                pairs += 1
        return pairs

    with ThreadPoolExecutor(len(keys)) as pool:
        return sum(pool.map(call, keys)), time.monotonic() - began


@contextmanager
def _gateway(parent: Path, postgres_url: str, processes: int) -> Iterator[Install]:
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent)))
        url = stack.enter_context(database_at(postgres_url).scratch(home)).url
        settings = {"PORT": "0", "DATABASE_URL": url, "PROCESSES": str(processes), "FLEET": "true"}
        environment = {f"STOCKADE_GATEWAY_{name}": value for name, value in settings.items()}
        install = Install(home, environment=environment | {"STOCKADE_AUDITD_DATABASE_URL": url})
        stack.callback(shutil.rmtree, install.home.run, ignore_errors=True)
        for name in ("auditd", "gateway"):
            stack.callback(install.stop, name)
            install.start(name)
        deadline = time.monotonic() + _START_SECONDS
        while install.daemon("gateway").log.read_text().count('"event": "started"') < processes:
            if time.monotonic() > deadline:
                raise DeployError(f"The benchmark's gateway did not start {processes} processes.")
            time.sleep(0.2)
        yield install

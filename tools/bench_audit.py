"""Measure one auditd: durable ingest, then trace, export and verify as its log grows.

    python tools/bench_audit.py [--database-url URL] [--sizes 100000 1000000]

The database must be empty. Prints one JSON line for each size.
"""

import argparse
import asyncio
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from stockade.verify.keys import KeyChain
from stockade_protos.audit.v1 import log_pb2
from stockade_protos.audit.v1.ingest_pb2 import AppendRequest, SequencedEvent
from stockade_protos.audit.v1.ingest_pb2_grpc import IngestServiceStub
from stockade_protos.audit.v1.log_pb2_grpc import LogServiceStub
from stockade_protos.common.v1.common_pb2 import Actor, Caller, Tenant
from stockade_services import rpc
from stockade_services.errors import Unavailable
from stockade_services.events import new_event
from stockade_services.home import Home
from stockade_services.ids import new_id

CALLER = Caller(
    tenant=Tenant(org_id=new_id("org_"), org_slug="bench"),
    actor=Actor(type="api_key", id=new_id("key_"), subject="runner", source_ip="203.0.113.4"),
)
LIFE = ("sandbox.created", "sandbox.exec_started", "sandbox.exec", "sandbox.destroyed", "deletion.completed")
BATCH_EVENTS = 1000
PRODUCERS = 4
ROUND_EVENTS = 20_000


class Bench:
    def __init__(self, home: Home, daemon: psutil.Process) -> None:
        self.home = home
        self.daemon = daemon
        self.channel = rpc.connect(home.address("auditd"), "auditd")
        self.log = LogServiceStub(self.channel)
        self.sandboxes: list[str] = []
        self.sequences = [0] * PRODUCERS

    async def wait_until_up(self) -> None:
        while self.daemon.status() != psutil.STATUS_ZOMBIE:
            try:
                await self.log.GetCheckpoint(log_pb2.GetCheckpointRequest(caller=CALLER))
                return
            except Unavailable:
                await asyncio.sleep(0.2)
        sys.exit("auditd did not start.")

    def batch(self, producer: int) -> AppendRequest:
        request = AppendRequest(producer=f"hostd/{producer}")
        for _ in range(BATCH_EVENTS // len(LIFE)):
            self.sandboxes.append(sandbox := new_id("sbx"))
            for name in LIFE:
                event = new_event(
                    name, CALLER, action=name, resource=("sandbox", sandbox), details={"kind": "command"}
                )
                event.resource.request_id, event.host = new_id("req_"), "host1"
                event.isolation.boundary, event.isolation.guest_kernel = "firecracker-microvm", "6.1.0"
                event.image.template, event.image.generation = "base", "0123456789abcdef"
                self.sequences[producer] += 1
                request.events.append(SequencedEvent(sequence=self.sequences[producer], event=event))
        return request

    async def ingest(self, size: int) -> dict[str, float]:
        """Only the calls are timed: each round's events are made beforehand."""
        append = IngestServiceStub(self.channel).Append

        async def send(batches: list[AppendRequest]) -> None:
            for request in batches:
                await append(request, timeout=300)

        before, seconds, cpu = sum(self.sequences), 0.0, sum(self.daemon.cpu_times()[:2])
        while sum(self.sequences) < size:
            each = ROUND_EVENTS // BATCH_EVENTS // PRODUCERS
            work = [[self.batch(producer) for _ in range(each)] for producer in range(PRODUCERS)]
            started = time.perf_counter()
            await asyncio.gather(*map(send, work))
            seconds += time.perf_counter() - started
        added = sum(self.sequences) - before
        return {
            "events": before + added,
            "ingest_per_second": added / seconds,
            "auditd_cpu_us_per_event": (sum(self.daemon.cpu_times()[:2]) - cpu) / added * 1e6,
        }

    async def trace(self) -> dict[str, float]:
        times = []
        for sandbox in random.Random(1).sample(self.sandboxes, 200):
            started = time.perf_counter()
            await self.log.Trace(log_pb2.TraceRequest(caller=CALLER, id=sandbox))
            times.append(time.perf_counter() - started)
        return {"trace_median_ms": statistics.median(times) * 1000}

    async def export(self, directory: Path) -> dict[str, float]:
        directory.mkdir(exist_ok=True)
        started = time.perf_counter()
        with (directory / "events.jsonl").open("wb") as file:
            async for part in self.log.Export(log_pb2.ExportRequest(caller=CALLER)):
                file.write(part.lines)
        chain = KeyChain.from_json({"keys": list(part.head.keys), "rotations": []})
        for name, text in (chain.files() | {"checkpoint": part.head.checkpoint}).items():
            (directory / name).write_text(text)
        return {"export_seconds": time.perf_counter() - started, "auditd_peak_mib": peak_mib(self.daemon.pid)}

    def verify(self, directory: Path) -> dict[str, float]:
        command = [
            sys.executable,
            "-m",
            "stockade",
            "audit",
            "verify",
            str(directory),
            "--home",
            str(self.home.path),
        ]
        started, peak = time.perf_counter(), 0.0
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as verifier:
            while verifier.poll() is None:
                peak = max(peak, peak_mib(verifier.pid))
                time.sleep(0.1)
        if verifier.returncode:
            sys.exit("The export did not verify.")
        return {"verify_seconds": time.perf_counter() - started, "verifier_peak_mib": peak}


def peak_mib(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


async def measure(home: Home, daemon: psutil.Process, sizes: list[int]) -> None:
    bench, exported = Bench(home, daemon), home.path / "export"
    async with bench.channel:
        await bench.wait_until_up()
        for size in sorted(set(sizes)):
            figures = await bench.ingest(size) | await bench.trace() | await bench.export(exported)
            figures |= bench.verify(exported) | {"load": os.getloadavg()[0]}
            print(json.dumps({name: round(value, 1) for name, value in figures.items()}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database-url", help="By default SQLite in a temporary directory.")
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    arguments = parser.parse_args()
    home = Home.resolve(tempfile.mkdtemp(prefix="stockade-bench-"))
    # The archive would run at a different point of each measurement.
    settings = {"STOCKADE_HOME": str(home.path), "STOCKADE_AUDITD_ARCHIVE_SECONDS": "86400"}
    if arguments.database_url:
        settings["STOCKADE_AUDITD_DATABASE_URL"] = arguments.database_url
    with subprocess.Popen([sys.executable, "-m", "stockade_auditd"], env=os.environ | settings) as daemon:
        try:
            asyncio.run(measure(home, psutil.Process(daemon.pid), arguments.sizes))
        finally:
            daemon.terminate()
            daemon.wait()
            shutil.rmtree(home.path)
            shutil.rmtree(home.run, ignore_errors=True)


if __name__ == "__main__":
    main()

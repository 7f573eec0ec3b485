"""An auditd of its own, since a benchmark's events could never be taken out of the install's log."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import grpc
import psutil

from stockade_deploy.backup.databases import database_at
from stockade_deploy.errors import DeployError
from stockade_protos.audit.v1.ingest_pb2 import AppendRequest, SequencedEvent
from stockade_protos.audit.v1.ingest_pb2_grpc import IngestServiceStub
from stockade_protos.common.v1.common_pb2 import Actor, Caller, Tenant
from stockade_services import rpc
from stockade_services.events import new_event
from stockade_services.home import Home
from stockade_services.ids import new_id
from stockade_services.outbox import BATCH_EVENTS

CALLER = Caller(
    tenant=Tenant(org_id=new_id("org_"), org_slug="bench"),
    actor=Actor(type="api_key", id=new_id("key_"), subject="runner", source_ip="203.0.113.4"),
)
PRODUCERS = 4
_LIFE = ("sandbox.created", "sandbox.exec_started", "sandbox.exec", "sandbox.destroyed", "deletion.completed")
_BATCHES_AT_ONCE = 20
_START_SECONDS = 120


class AuditRig:
    def __init__(self, home: Home, daemon: psutil.Process, channel: grpc.Channel) -> None:
        self.home = home
        self.daemon = daemon
        self.channel = channel
        self.sandboxes: list[str] = []
        self._sequences = [0] * PRODUCERS

    @property
    def size(self) -> int:
        return sum(self._sequences)

    def grow_to(self, size: int) -> float:
        """Send as four outboxes would. Returns the seconds that the calls took, without making the events."""
        append, seconds = IngestServiceStub(self.channel).Append, 0.0
        with ThreadPoolExecutor(PRODUCERS) as pool:
            while self.size < size:
                work: list[list[AppendRequest]] = [[] for _ in range(PRODUCERS)]
                for turn in range(min(_BATCHES_AT_ONCE, -((self.size - size) // BATCH_EVENTS))):
                    work[turn % PRODUCERS].append(self._batch(turn % PRODUCERS))
                started = time.perf_counter()
                list(pool.map(lambda batches: [append(batch, timeout=300) for batch in batches], work))
                seconds += time.perf_counter() - started
        return seconds

    def append_one(self) -> None:
        """As a create does: one sandbox's records, and a wait until they are stored."""
        IngestServiceStub(self.channel).Append(self._batch(0, sandboxes=1), timeout=300)

    def _batch(self, producer: int, sandboxes: int = BATCH_EVENTS // len(_LIFE)) -> AppendRequest:
        request = AppendRequest(producer=f"hostd/{producer}")
        for _ in range(sandboxes):
            self.sandboxes.append(sandbox := new_id("sbx"))
            for name in _LIFE:
                event = new_event(
                    name, CALLER, action=name, resource=("sandbox", sandbox), details={"kind": "command"}
                )
                event.resource.request_id, event.host = new_id("req_"), "host1"
                event.isolation.boundary, event.isolation.guest_kernel = "firecracker-microvm", "6.1.0"
                event.image.template, event.image.generation = "base", "0123456789abcdef"
                self._sequences[producer] += 1
                request.events.append(SequencedEvent(sequence=self._sequences[producer], event=event))
        return request


def peak_mib(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return round(sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024, 1)


@contextmanager
def audit_rig(beside: Home, postgres_url: str | None) -> Iterator[AuditRig]:
    """On a scratch database of that server, or else on SQLite on the install's own disk."""
    with ExitStack() as stack:
        home = Home.resolve(stack.enter_context(tempfile.TemporaryDirectory(dir=beside.state("bench"))))
        stack.callback(shutil.rmtree, home.run, ignore_errors=True)
        variables = {name: value for name, value in os.environ.items() if not name.startswith("STOCKADE_")}
        # The archive would run at a different point of each measurement.
        variables |= {"STOCKADE_HOME": str(home.path), "STOCKADE_AUDITD_ARCHIVE_SECONDS": "86400"}
        if postgres_url:
            scratch = stack.enter_context(database_at(postgres_url).scratch(home.path))
            variables["STOCKADE_AUDITD_DATABASE_URL"] = scratch.url
        log = stack.enter_context((home.path / "log").open("w"))
        command = [sys.executable, "-P", "-m", "stockade_auditd"]
        daemon = stack.enter_context(subprocess.Popen(command, env=variables, stderr=log))
        stack.callback(daemon.kill)
        options = [*rpc.MESSAGE_OPTIONS, ("grpc.max_reconnect_backoff_ms", 250)]
        channel = stack.enter_context(grpc.insecure_channel(home.address("auditd"), options))
        try:
            grpc.channel_ready_future(channel).result(_START_SECONDS)
        except grpc.FutureTimeoutError:
            raise DeployError(
                f"A scratch auditd did not start: {Path(log.name).read_text()[-500:]}"
            ) from None
        yield AuditRig(home, psutil.Process(daemon.pid), channel)

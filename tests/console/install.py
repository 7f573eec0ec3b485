"""What the browser is shown: the gateway in this process, a real auditd, and a host that runs no guest."""

import asyncio
import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime, timedelta

from stockade_gateway.http import server
from stockade_gateway.wiring.faces import app_of
from stockade_protos.audit.v1.ingest_pb2 import AppendRequest, SequencedEvent
from stockade_protos.audit.v1.ingest_pb2_grpc import IngestServiceStub
from stockade_protos.host.v1 import host_pb2
from stockade_services import rpc
from stockade_services.errors import StockadeError
from tests.gateway.inprocess.hosting import SETTINGS, HostingHost
from tests.gateway.inprocess.rig import Rig, until


class Host(HostingHost):
    def info(self):
        info = super().info()
        info.name, info.vmm_version, info.disk_encryption = f"{self.name}.fleet.test", "1.13.1", "encrypted"
        info.vcpus, info.vcpus_committed = 128, 2 * info.sandboxes + 20
        info.memory_mib, info.memory_committed_mib = 256 << 10, 210 << 10
        info.memory_available_mib, info.disk_available_mib = 90 << 10, 900 << 10
        return info

    def start(self, caller, spec, *arguments):
        started = super().start(caller, spec, *arguments)
        self.auditd.gathered[-1].isolation.egress_policy = spec.egress.label or "deny-all"
        return started

    def GetMetrics(self, request, _):
        now, reply = datetime.now(UTC), host_pb2.GetMetricsResponse()
        for n in range(30):
            reply.samples.add(
                at=now - timedelta(seconds=30 * (30 - n)),
                cpu_ms=9000 * n + 4000 * (n % 3),
                memory_bytes=(60 + 4 * n) << 20,
                disk_written_bytes=n * n << 18,
                network_received_bytes=n // 4 << 22,
            )
        return reply


class Install(Rig):
    """`auditd` only gathers the host's events here. `deliver` takes them to the real one."""

    def __init__(self, home):
        super().__init__(home, Host, 2, SETTINGS)
        self._undelivered, self._numbers = [], Counter()
        self.auditd.gathered, self.auditd.add = self._undelivered, self._undelivered.append

    def connect(self, address, peer):
        return rpc.connect(address, peer) if peer == "auditd" else super().connect(address, peer)

    async def start_auditd(self):
        with (self.home.path / "auditd.log").open("ab") as log:
            self._auditd = subprocess.Popen(
                [sys.executable, "-m", "stockade_auditd"],
                env=os.environ | {"STOCKADE_HOME": str(self.home.path)},
                stdout=log,
                stderr=log,
            )

        async def answers():
            assert self._auditd.poll() is None, (self.home.path / "auditd.log").read_text()
            try:
                return await self.deliver()
            except StockadeError:
                await asyncio.sleep(0.2)

        await until(answers, "auditd", 60)

    def stop_auditd(self):
        self._auditd.kill()
        self._auditd.wait()

    @contextmanager
    def auditd_hung(self):
        self._auditd.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._auditd.send_signal(signal.SIGCONT)

    async def deliver(self, *events):
        request = AppendRequest(producer="hostd/console")
        for event in (*self._undelivered, *events):
            self._numbers[event.tenant.org_id] += 1
            request.events.append(SequencedEvent(sequence=self._numbers[event.tenant.org_id], event=event))
        self._undelivered.clear()
        async with rpc.connect(self.home.address("auditd"), "auditd") as channel:
            return await IngestServiceStub(channel).Append(request)

    @asynccontextmanager
    async def listening(self, tls=None):
        """Gives its URL."""
        settings = self.settings.model_copy(update={"port": 0, "tls": tls})
        self._app = self._app or app_of(self.gateway)
        with server.bind(settings) as listener:
            url = f"{'https' if tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}"
            async with server.serve(self._app, listener, settings):
                yield url

"""A sandbox's recent history, on each face."""

import time
from collections import deque

from stockade_hostd.lifecycle.metrics import keep
from stockade_protos.host.v1 import guest_pb2, host_pb2
from tests.gateway.inprocess.rig import ok


async def test_each_face_gives_the_history_and_none_wakes_the_sandbox(rig, org):
    sandbox, now = await org.sandbox(cpu=2), int(time.time())
    samples = [
        host_pb2.Sample(at={"seconds": now - ago}, cpu_ms=cpu_ms, memory_bytes=memory)
        for ago, cpu_ms, memory in ((60, 0, 1), (50, 5000, 2), (40, 26_000, 500), (0, 26_000, 4))
    ]
    usage = guest_pb2.GetUsageResponse(cpu_used_percent=7, memory_used_bytes=9, memory_total_bytes=100)
    rig.host.GetMetrics = lambda *_: host_pb2.GetMetricsResponse(samples=samples)
    rig.host.GetUsage = lambda *_: usage

    async def e2b(**range):
        found = ok(await org.get(f"/sandboxes/{sandbox}/metrics", params=range))
        return [(one["cpuUsedPct"], one["memUsed"]) for one in found]

    path = f"/v1/sandboxes/{sandbox}"
    assert [one["cpu_percent"] for one in ok(await org.get(f"{path}/metrics"))] == [None, 25, 100, 0]
    assert await e2b() == [(25, 2), (100, 100), (7, 9)]
    assert await e2b(start=now - 45, end=now - 30) == [(100, 100)]
    assert await e2b(start=now + 3600) == []

    ok(await org.post(f"{path}/hibernate"))
    assert ok(await org.get(f"{path}/metrics")) == await e2b() == []
    assert ok(await org.get(path))["status"] == "hibernated"


def test_asking_each_second_does_not_shorten_the_history():
    samples = deque(maxlen=90)
    for second in range(600):
        keep(samples, host_pb2.Sample(at={"seconds": second}), 9000)
    assert [one.at.seconds for one in samples] == [*range(0, 600, 9), 599]

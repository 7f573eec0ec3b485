"""A sandbox's metrics in E2B's shape."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from stockade_gateway.guests.metrics import Sample
from stockade_protos.host.v1.guest_pb2 import GetUsageResponse

_BUCKET_SECONDS = 5


def readings(
    history: Sequence[Sample], usage: GetUsageResponse, now: datetime, start: int | None, end: int | None
) -> Iterator[dict[str, object]]:
    """The host's earlier readings, and in place of its last one what the guest itself says."""
    memory, disk = usage.memory_total_bytes, usage.disk_total_bytes
    points = [
        (one.at, one.cpu_percent, min(one.memory_bytes, memory), 0, min(one.disk_bytes, disk))
        for one in history[:-1]
        if one.cpu_percent is not None and one.at < now
    ]
    points.append(
        (
            now,
            usage.cpu_used_percent,
            usage.memory_used_bytes,
            usage.memory_cache_bytes,
            usage.disk_used_bytes,
        )
    )
    for at, cpu_percent, memory_used, cached, disk_used in points:
        if at.timestamp() >= (start or 0) and (end is None or at.timestamp() <= end + _BUCKET_SECONDS):
            yield {
                "timestamp": at.isoformat(),
                "timestampUnix": int(at.timestamp()),
                "cpuCount": usage.cpu_count,
                "cpuUsedPct": cpu_percent,
                "memUsed": memory_used,
                "memTotal": memory,
                "memCache": cached,
                "diskUsed": disk_used,
                "diskTotal": disk,
            }

"""Durable, batched ingest into one org's log on PostgreSQL."""

from stockade_deploy.bench.audit_rig import audit_rig
from stockade_deploy.bench.figure import Bench, Figure, Target


def measure(bench: Bench) -> Figure:
    targets = [Target("events_per_second", at_least=10_000)]
    if not bench.postgres_url:
        return Figure({"events_per_second": None, "note": "Needs --postgres-url."}, targets)
    with audit_rig(bench.home, bench.postgres_url) as rig:
        rig.grow_to(1)
        before, cpu = rig.size, sum(rig.daemon.cpu_times()[:2])
        seconds = rig.grow_to(before + (2000 if bench.quick else 200_000))
        events, cpu = rig.size - before, sum(rig.daemon.cpu_times()[:2]) - cpu
    values = {
        "events": events,
        "events_per_second": round(events / seconds),
        "auditd_cpu_per_event_us": round(cpu / events * 1e6),
    }
    return Figure(values, targets)

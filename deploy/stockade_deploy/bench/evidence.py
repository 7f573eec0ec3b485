"""How trace, export, verify and pack grow when a log grows tenfold."""

import random
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from stockade_deploy.bench.audit_rig import CALLER, AuditRig, audit_rig, peak_mib
from stockade_deploy.bench.figure import Bench, Figure, Series, Target, ratio
from stockade_deploy.errors import DeployError
from stockade_evidence.export import CHECKPOINT_FILE, EVENTS_FILE
from stockade_evidence.keys import KeyChain
from stockade_protos.audit.v1 import evidence_pb2, log_pb2
from stockade_protos.audit.v1.evidence_pb2_grpc import EvidenceServiceStub
from stockade_protos.audit.v1.log_pb2_grpc import LogServiceStub

# Linear growth is a ratio of 10, and flat memory one of 1. Each has room for noise.
_LIMITS = {
    "trace_ms": 2,
    "export_s": 15,
    "verify_s": 15,
    "pack_s": 15,
    "auditd_peak_mib": 1.25,
    "verifier_peak_mib": 1.25,
}


def measure(bench: Bench) -> Figure:
    found = []
    with audit_rig(bench.home, bench.postgres_url) as rig:
        for size in (1000, 2000) if bench.quick else (100_000, 1_000_000):
            bench.progress(f"Measuring evidence at {size:,} events")
            rig.grow_to(size)
            found.append(_at_this_size(rig, traces=bench.rounds * 3))
    small, large = found
    ratios = {f"{name.rpartition('_')[0]}_ratio": ratio(large[name], small[name]) for name in _LIMITS}
    values = {
        "database": "postgresql" if bench.postgres_url else "sqlite",
        "small": small,
        "large": large,
        **ratios,
    }
    return Figure(
        values, [Target(key, at_most=limit) for key, limit in zip(ratios, _LIMITS.values(), strict=True)]
    )


def _at_this_size(rig: AuditRig, traces: int) -> dict[str, float]:
    tracing, directory = Series(), rig.home.path / "export"
    for sandbox in random.Random(1).choices(rig.sandboxes, k=traces):
        with tracing.timing():
            LogServiceStub(rig.channel).Trace(log_pb2.TraceRequest(caller=CALLER, id=sandbox))
    pack = evidence_pb2.MakePackRequest(caller=CALLER)
    pack.end.GetCurrentTime()
    peaks: list[float] = []
    return {
        "events": rig.size,
        "trace_ms": round(tracing.median, 1),
        "export_s": _seconds(lambda: _export(rig, directory)),
        "verify_s": _seconds(lambda: _verify(rig, directory, peaks)),
        "pack_s": _seconds(lambda: list(EvidenceServiceStub(rig.channel).MakePack(pack))),
        "auditd_peak_mib": peak_mib(rig.daemon.pid),
        "verifier_peak_mib": max(peaks),
    }


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return round(time.perf_counter() - started, 3)


def _export(rig: AuditRig, directory: Path) -> None:
    directory.mkdir(exist_ok=True)
    with (directory / EVENTS_FILE).open("wb") as file:
        for part in LogServiceStub(rig.channel).Export(log_pb2.ExportRequest(caller=CALLER)):
            file.write(part.lines)
    chain = KeyChain.from_json({"keys": list(part.head.keys), "rotations": []})
    for name, text in (chain.files() | {CHECKPOINT_FILE: part.head.checkpoint}).items():
        (directory / name).write_text(text)


def _verify(rig: AuditRig, directory: Path, peaks: list[float]) -> None:
    command = [
        sys.executable,
        "-P",
        "-m",
        "stockade",
        "audit",
        "verify",
        str(directory),
        "--home",
        str(rig.home.path),
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as verifier:
        while verifier.poll() is None:
            peaks.append(peak_mib(verifier.pid))
            time.sleep(0.05)
    if verifier.returncode:
        raise DeployError("The benchmark's export did not verify.")

"""What a period's pack costs after a longer history, and what it costs the creates that go on meanwhile."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from threading import Event

from stockade_deploy.bench.audit_rig import CALLER, AuditRig, audit_rig
from stockade_deploy.bench.figure import Bench, Figure, Series, Target, alternate, ratio
from stockade_deploy.bench.user import create_to_first_answer
from stockade_protos.audit.v1.evidence_pb2 import MakePackRequest
from stockade_protos.audit.v1.evidence_pb2_grpc import EvidenceServiceStub

_SETTLE_SECONDS = 0.5


def measure(bench: Bench) -> Figure:
    size = 1000 if bench.quick else 50_000
    with audit_rig(bench.home, bench.postgres_url) as rig:
        bench.progress(f"Writing two periods of {size:,} events")
        early, late = (_period(rig, history, size) for history in (size, 10 * size))
        with (first := Series()).timing():
            _pack(rig, late)
        short, long = alternate(bench.share(10), partial(_timed, rig, early), partial(_timed, rig, late))
        quiet, busy = _creates(bench, rig, partial(_pack, rig, late))
    values = {
        "period_events": size,
        "short_history_ms": round(short.median),
        "long_history_ms": round(long.median),
        "long_history_first_ms": round(first.median),
        "history_ratio": ratio(long.median, short.median),
        "create_ms": quiet.summary(),
        "create_meanwhile_ms": busy.summary(),
        "create_ratio": ratio(busy.median, quiet.median),
    }
    return Figure(values, [Target("history_ratio", 1.3), Target("create_ratio", 1.2)])


def _period(rig: AuditRig, history: int, size: int) -> MakePackRequest:
    request = MakePackRequest(caller=CALLER)
    rig.grow_to(history)
    time.sleep(0.01)
    request.start.GetCurrentTime()
    rig.grow_to(rig.size + size)
    time.sleep(0.01)
    request.end.GetCurrentTime()
    return request


def _pack(rig: AuditRig, request: MakePackRequest) -> None:
    for _ in EvidenceServiceStub(rig.channel).MakePack(request):
        pass


def _timed(rig: AuditRig, request: MakePackRequest, series: Series) -> None:
    with series.timing():
        _pack(rig, request)


def _creates(bench: Bench, rig: AuditRig, pack: Callable[[], None]) -> tuple[Series, Series]:
    """The install's auditd is not the one that packs, so each create also waits for a record in that one."""
    quiet, busy = Series(), Series()

    def create(series: Series) -> None:
        for _ in range(bench.share(3)):
            time.sleep(_SETTLE_SECONDS)
            with (stored := Series()).timing():
                rig.append_one()
            create_to_first_answer(bench, series)
            series.values[-1] += stored.median

    create_to_first_answer(bench, Series())
    for _ in range(bench.share(10)):
        create(quiet)
        with _repeating(pack):
            create(busy)
    return quiet, busy


@contextmanager
def _repeating(work: Callable[[], None]) -> Iterator[None]:
    done = Event()

    def repeat() -> None:
        while not done.is_set():
            work()

    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
        repeating.result()

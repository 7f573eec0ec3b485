"""Traces and metrics. Until an operator configures an exporter, each call here does next to nothing.

Only names from our own code go in: never a URL, a command, an id or the text of an error.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_services.config import ServiceSettings
from stockade_services.telemetry.settings import TelemetrySettings

if TYPE_CHECKING:
    from stockade_services.telemetry.recorder import Recorder

TRACE_KEY = "traceparent"

_recorder: "Recorder | None" = None


@contextmanager
def running(settings: ServiceSettings) -> Iterator[None]:
    """Exports for the length of the block, if `[telemetry]` says where to."""
    global _recorder
    wanted = TelemetrySettings.load(settings.home)
    if not wanted.otlp_endpoint and settings.service not in wanted.prometheus:
        yield
        return
    from stockade_services.telemetry.exporters import exporting

    with exporting(settings, wanted) as _recorder:
        try:
            yield
        finally:
            _recorder = None


def active() -> "Recorder | None":
    return _recorder


def stage(name: str) -> AbstractContextManager[object]:
    """Times one step of a request, as a span and in `stockade.stage.duration`."""
    return _recorder.stage(name) if _recorder else nullcontext()


def served(method: str, traceparent: str | bytes | None) -> AbstractContextManager[object]:
    """Times a gRPC call that this daemon answers, and continues the caller's trace."""
    return _recorder.served(method, traceparent) if _recorder else nullcontext()


def outgoing() -> tuple[tuple[str, str], ...]:
    """The metadata that carries this task's trace to another daemon."""
    return _recorder.outgoing() if _recorder else ()


def count_events(events: Iterable[Event]) -> None:
    if _recorder:
        _recorder.count_events(events)


def gauge(name: str, description: str, read: Callable[[], float]) -> None:
    """`read` is called from another thread, at each export."""
    if _recorder:
        _recorder.gauge(name, description, read)

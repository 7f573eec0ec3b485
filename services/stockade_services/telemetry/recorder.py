"""The spans and instruments of one daemon."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar

from opentelemetry.context import Context
from opentelemetry.metrics import Histogram, Meter, Observation
from opentelemetry.trace import INVALID_SPAN, Span, SpanKind, StatusCode, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_services import logs
from stockade_services.errors import StockadeError

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
_PUBLIC_METHODS = "/stockade.gateway."
# Other events' reasons may be an operator's own words.
_FIXED_REASONS = ("sandbox.destroyed",)
_propagator = TraceContextTextMapPropagator()
# OpenTelemetry's own current span must be detached where it was attached, which a stream cannot promise.
_current: ContextVar[Span] = ContextVar("span", default=INVALID_SPAN)

Labels = dict[str, str]


class Recorder:
    """Only a customer's request begins a trace, so the daemons' own polling makes none."""

    def __init__(self, tracer: Tracer, meter: Meter) -> None:
        self._tracer = tracer
        self._meter = meter
        self._requests = self._histogram("stockade.http.duration", "HTTP requests, to the end of the reply")
        self._calls = self._histogram("stockade.rpc.duration", "gRPC calls that this daemon answered")
        self._stages = self._histogram("stockade.stage.duration", "Stages of starting a sandbox")
        self._events = meter.create_counter(
            "stockade.events", description="Audit events that this daemon made"
        )

    @contextmanager
    def http_request(self) -> Iterator[Labels]:
        """The caller fills in `method`, `route` and `status` before the block ends."""
        labels: Labels = {}
        with self._timed("request", SpanKind.SERVER, Context(), self._requests, labels) as span:
            try:
                yield labels
            finally:
                span.update_name(f"{labels['method']} {labels['route']}")
                if labels["status"].startswith("5"):
                    span.set_status(StatusCode.ERROR)

    def served(self, method: str, traceparent: str | bytes | None) -> AbstractContextManager[Span]:
        parent = None
        if isinstance(traceparent, str):
            parent = _propagator.extract({"traceparent": traceparent}, Context())
        elif method.startswith(_PUBLIC_METHODS):
            parent = Context()
        name = method.removeprefix("/")
        return self._timed(name, SpanKind.SERVER, parent, self._calls, {"method": name})

    def stage(self, name: str) -> AbstractContextManager[Span]:
        return self._timed(name, SpanKind.INTERNAL, _in_progress(), self._stages, {"stage": name})

    def outgoing(self) -> tuple[tuple[str, str], ...]:
        carrier: Labels = {}
        if context := _in_progress():
            _propagator.inject(carrier, context)
        return tuple(carrier.items())

    def count_events(self, events: Iterable[Event]) -> None:
        for event in events:
            reason = event.outcome.reason if event.event in _FIXED_REASONS else ""
            self._events.add(1, {"event": event.event, "status": event.outcome.status, "reason": reason})

    def gauge(self, name: str, description: str, read: Callable[[], float]) -> None:
        def observe(_: object) -> list[Observation]:
            with suppress(RuntimeError):  # The event loop changed a collection while this thread read it.
                return [Observation(read())]
            return []

        self._meter.create_observable_gauge(name, [observe], description=description)

    def _histogram(self, name: str, description: str) -> Histogram:
        return self._meter.create_histogram(
            name, "s", description, explicit_bucket_boundaries_advisory=_SECONDS
        )

    @contextmanager
    def _timed(
        self, name: str, kind: SpanKind, parent: Context | None, histogram: Histogram, labels: Labels
    ) -> Iterator[Span]:
        span = INVALID_SPAN if parent is None else self._tracer.start_span(name, parent, kind)
        outer, began, code = _current.get(), time.perf_counter(), "ok"
        _current.set(span)
        try:
            yield span
        except BaseException as error:
            code = _code(error)
            span.set_status(StatusCode.ERROR)
            raise
        finally:
            _current.set(outer)
            if "status" not in labels:
                labels["code"] = code
            histogram.record(time.perf_counter() - began, labels)
            span.set_attributes({**labels, "request_id": logs.request_id.get()})
            span.end()


def _in_progress() -> Context | None:
    """A task that outlives the request that spawned it still holds that request's span, which has ended."""
    span = _current.get()
    return set_span_in_context(span, Context()) if span.is_recording() else None


def _code(error: BaseException) -> str:
    if isinstance(error, StockadeError):
        return error.code
    return "internal" if isinstance(error, Exception) else "cancelled"

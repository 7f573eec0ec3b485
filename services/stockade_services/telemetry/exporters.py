"""Sets OpenTelemetry up, with exactly the exporters that were configured."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import TraceIdRatioBased
from prometheus_client import start_http_server

from stockade_services.announcement import release
from stockade_services.config import ConfigError, ServiceSettings
from stockade_services.telemetry.recorder import Recorder
from stockade_services.telemetry.settings import TelemetrySettings

# Also the longest that a dead collector can hold up a daemon's stop, for each of the two signals.
_EXPORT_TIMEOUT_SECONDS = 3
_PORTS_APART = 100


@contextmanager
def exporting(daemon: ServiceSettings, settings: TelemetrySettings) -> Iterator[Recorder]:
    resource = Resource(
        {
            "service.name": f"stockade-{daemon.service}",
            "service.version": release(),
            "service.instance.id": f"{socket.gethostname()}/{settings.home.instance}{daemon.suffix}",
        }
    )
    # The ratio is applied to the trace's id, so every daemon keeps the same traces.
    sampler = TraceIdRatioBased(settings.trace_ratio if settings.otlp_endpoint else 0)
    traces = TracerProvider(sampler, resource, shutdown_on_exit=False)
    readers: list[MetricReader] = []
    with ExitStack() as stack:
        for service, address in settings.prometheus.items():
            if service == daemon.service:
                stack.enter_context(_scrape_endpoint(address, daemon.process))
                readers.append(PrometheusMetricReader(scope_info_enabled=False))
        if settings.otlp_endpoint:
            period = settings.export_seconds * 1000
            spans = OTLPSpanExporter(**_otlp(settings, "traces"))
            traces.add_span_processor(BatchSpanProcessor(spans, schedule_delay_millis=min(period, 5000)))
            readers.append(
                PeriodicExportingMetricReader(OTLPMetricExporter(**_otlp(settings, "metrics")), period)
            )
        metrics = MeterProvider(readers, resource, shutdown_on_exit=False)
        stack.callback(traces.shutdown)
        stack.callback(metrics.shutdown)
        yield Recorder(traces.get_tracer("stockade"), metrics.get_meter("stockade"))


def _otlp(settings: TelemetrySettings, signal: str) -> dict[str, Any]:
    if settings.otlp_ca_file and not settings.otlp_ca_file.is_file():
        raise ConfigError(
            f"otlp_ca_file under [telemetry] names {settings.otlp_ca_file}, which is not a file."
        )
    return {
        "endpoint": f"{str(settings.otlp_endpoint).rstrip('/')}/v1/{signal}",
        "headers": {name: value.get_secret_value() for name, value in settings.otlp_headers.items()},
        "certificate_file": str(settings.otlp_ca_file) if settings.otlp_ca_file else None,
        "timeout": _EXPORT_TIMEOUT_SECONDS,
    }


@contextmanager
def _scrape_endpoint(address: str, process: int) -> Iterator[None]:
    host, _, port = address.rpartition(":")
    try:
        server, _thread = start_http_server(int(port) + _PORTS_APART * process, host.strip("[]"))
    except (OSError, OverflowError) as error:
        raise ConfigError(f"Cannot serve metrics on {address}: {error}.") from None
    with server:
        try:
            yield
        finally:
            server.shutdown()

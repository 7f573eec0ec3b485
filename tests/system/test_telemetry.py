"""Traces and metrics from the five real daemons, as a collector and a Prometheus server get them."""

import re
import secrets
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import yaml
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from stockade_deploy.daemon import DAEMONS
from stockade_services import telemetry
from stockade_services.home import Home
from tests.harness.programs import free_port
from tests.harness.stack import running_stack

ALERTS = Path(__file__).parents[2] / "deploy/prometheus/alerts.yml"
MARKER = "customer" + secrets.token_hex(8)


@pytest.fixture(scope="module")
def observed():
    """An install that exports both ways, after one sandbox's life."""
    received = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.append(SimpleNamespace(path=self.path, token=self.headers["X-Token"], body=body))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    ports = {name: free_port() for name in DAEMONS}
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        settings = {
            "STOCKADE_TELEMETRY_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}",
            "STOCKADE_TELEMETRY_OTLP_HEADERS": '{"X-Token": "let-me-in"}',
            "STOCKADE_TELEMETRY_EXPORT_SECONDS": "1",
            **{
                f"STOCKADE_TELEMETRY_PROMETHEUS__{name.upper()}": f"127.0.0.1:{ports[name]}"
                for name in DAEMONS
            },
        }
        with running_stack(settings) as stack:
            with stack.sandbox(env={"NAME": MARKER}, metadata={"name": MARKER}) as sandbox:
                sandbox.exec(f"echo {MARKER}")
                assert (
                    stack.request("GET", f"/v1/sandboxes/{sandbox.id}/fs?path=/{MARKER}").status_code == 404
                )
                assert stack.request("GET", f"/{MARKER}").status_code == 404
                created = stack.wait_for_event("sandbox.created", resource=sandbox.id)
            stack.wait_for_event("sandbox.destroyed", resource=sandbox.id)
            scraped = {
                name: httpx.get(f"http://127.0.0.1:{port}/metrics").text for name, port in ports.items()
            }
        collector.shutdown()
    return SimpleNamespace(received=received, scraped=scraped, request_id=created["resource"]["request_id"])


def attributes(holder):
    return {pair.key: pair.value.string_value for pair in holder.attributes}


def spans(observed):
    for delivery in observed.received:
        if delivery.path == "/v1/traces":
            for batch in ExportTraceServiceRequest.FromString(delivery.body).resource_spans:
                service = attributes(batch.resource)["service.name"].removeprefix("stockade-")
                yield from ((service, span) for scope in batch.scope_spans for span in scope.spans)


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def test_a_create_is_one_trace_across_the_services_with_its_stages(observed):
    (root,) = [span for _, span in spans(observed) if span.name == "POST /v1/sandboxes"]
    assert attributes(root)["request_id"] == observed.request_id
    trace = [(service, span) for service, span in spans(observed) if span.trace_id == root.trace_id]
    assert {"gateway", "hostd", "netd"} <= {service for service, _ in trace}
    assert {"record", "resume", "prepare"} <= {span.name for service, span in trace if service == "hostd"}
    ids = {span.span_id for _, span in trace}
    assert [span.name for _, span in trace if span.parent_span_id not in ids] == [root.name]


def test_only_requests_begin_traces(observed):
    assert {service for service, span in spans(observed) if not span.parent_span_id} == {"gateway"}


def test_every_daemon_exports_metrics_both_ways(observed):
    exporters = {
        attributes(batch.resource)["service.name"]
        for delivery in observed.received
        if delivery.path == "/v1/metrics"
        for batch in ExportMetricsServiceRequest.FromString(delivery.body).resource_metrics
    }
    assert exporters == {f"stockade-{name}" for name in DAEMONS}
    assert {delivery.token for delivery in observed.received} == {"let-me-in"}
    assert all("stockade_" in text for text in observed.scraped.values())
    ended = [
        each for each in samples(observed.scraped["hostd"]) if each.labels.get("event") == "sandbox.destroyed"
    ]
    assert [(each.labels["reason"], each.value) for each in ended] == [("client_kill", 1)]


def test_no_customer_content_is_exported(observed):
    assert any(attributes(span).get("status") == "404" for _, span in spans(observed))
    assert not any(MARKER.encode() in delivery.body for delivery in observed.received)
    assert not any(MARKER in text for text in observed.scraped.values())


def test_the_example_alerts_use_metrics_and_labels_that_exist(observed):
    labels = {}
    for sample in samples("\n".join(observed.scraped.values())):
        labels.setdefault(sample.name, set()).update(sample.labels)
    rules = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
    used = [found for rule in rules for found in re.findall(r"(stockade_\w+)(\{.*?\})?", rule["expr"])]
    assert len(used) >= len(rules) - 1
    for name, selector in used:
        assert set(re.findall(r"(\w+)=", selector)) <= labels[name]


def test_nothing_is_exported_unless_it_is_configured(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as collector:
        collector.setblocking(False)
        # OpenTelemetry's own variable, which a host may have set for other programs.
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{collector.getsockname()[1]}")
        with telemetry.running(SimpleNamespace(home=Home(tmp_path), service="gateway")):
            assert telemetry.active() is None
            with telemetry.served("/stockade.gateway.v1.SandboxService/Get", None):
                assert telemetry.outgoing() == ()
        with pytest.raises(BlockingIOError):
            collector.accept()

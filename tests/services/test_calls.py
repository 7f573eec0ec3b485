import asyncio

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from stockade_protos.audit.v1 import ingest_pb2, ingest_pb2_grpc
from stockade_services import errors, logs, rpc
from stockade_services.config import ConfigError
from stockade_services.serving import Server


class Scripted(ingest_pb2_grpc.IngestServiceServicer):
    failure = None

    async def Append(self, request, context):
        self.request_id, self.remaining = logs.request_id.get(), context.time_remaining()
        if self.failure:
            raise self.failure
        return ingest_pb2.AppendResponse()


@pytest.fixture
async def peer(tmp_path):
    servicer, server, address = Scripted(), Server(), f"unix:{tmp_path}/s"
    ingest_pb2_grpc.add_IngestServiceServicer_to_server(servicer, server.grpc)
    async with server.listen(address), rpc.connect(address, "auditd") as channel:
        servicer.channel = channel
        servicer.call = lambda: ingest_pb2_grpc.IngestServiceStub(channel).Append(ingest_pb2.AppendRequest())
        yield servicer


@pytest.mark.parametrize("kind", errors.KINDS.values())
async def test_an_error_crosses_a_call_whole(peer, kind):
    peer.failure = kind("Nö 🙂", code="some_slug", retry_after=2.5)
    with pytest.raises(errors.StockadeError) as caught:
        await peer.call()
    error = caught.value
    assert (type(error), error.message, error.code, error.retry_after) == (kind, "Nö 🙂", "some_slug", 2.5)


async def test_a_very_long_message_keeps_its_kind(peer):
    peer.failure = errors.NotFound("🙂" * 50_000)
    with pytest.raises(errors.NotFound):
        await peer.call()


async def test_the_text_of_an_unexpected_error_does_not_reach_the_caller(peer):
    peer.failure = ValueError("customer text")
    with pytest.raises(errors.StockadeError, match="ValueError") as caught:
        await peer.call()
    assert "customer text" not in caught.value.message


async def test_a_call_carries_the_request_id_and_a_deadline(peer):
    logs.begin_request("req_1")
    await peer.call()
    assert peer.request_id == "req_1"
    assert 0 < peer.remaining < rpc.UNARY_DEADLINE + 1


async def test_each_service_reports_its_health(peer):
    request = health_pb2.HealthCheckRequest(service="stockade.audit.v1.IngestService")
    assert (await health_pb2_grpc.HealthStub(peer.channel).Check(request)).status == 1


async def test_a_peer_that_is_down_is_named_and_retryable(tmp_path):
    async with rpc.connect(f"unix:{tmp_path}/none", "netd") as channel:
        with pytest.raises(errors.Unavailable, match="netd cannot be reached") as caught:
            await ingest_pb2_grpc.IngestServiceStub(channel).Append(ingest_pb2.AppendRequest())
    assert caught.value.retry_after


async def test_a_failing_request_stream_raises_its_own_error(tmp_path):
    async def drain(requests, context):
        return b"".join([request async for request in requests])

    async def source():
        yield b"x"
        await asyncio.sleep(0.01)
        raise errors.TooLarge("too much")

    server, address = Server(), f"unix:{tmp_path}/s"
    handlers = {"Drain": grpc.stream_unary_rpc_method_handler(drain)}
    server.grpc.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("t.T", handlers)])
    async with server.listen(address), rpc.connect(address, "t") as channel:
        with pytest.raises(errors.TooLarge):
            await channel.stream_unary("/t.T/Drain")(source())


async def test_plaintext_is_refused_off_loopback():
    with pytest.raises(ConfigError, match="without TLS"):
        async with Server().listen("0.0.0.0:0"):
            pass

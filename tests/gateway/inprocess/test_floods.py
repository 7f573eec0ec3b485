"""An org that goes on past its rate costs the others, the database and the log next to nothing."""

import asyncio
from types import SimpleNamespace

import grpc.aio
import pytest
import sqlalchemy

from stockade_gateway.core.principal import Principal, requester
from stockade_gateway.http import floods
from stockade_gateway.http.requests import REFUSALS_STORED_SINGLY
from stockade_gateway.identity import rates
from stockade_protos.gateway.v1 import sandbox_pb2, sandbox_pb2_grpc
from tests.gateway.inprocess.rig import ok
from tests.gateway.inprocess.test_bounds import grpc_face


@pytest.fixture
async def spent(rig, monkeypatch):
    """An org whose next request is refused."""
    monkeypatch.setattr(rates, "_REMEMBER_SECONDS", 10)
    org = await rig.new_org(requests_per_second=0.1)
    ok(await org.get("/v1/me"))
    return org


@pytest.fixture
def holds(monkeypatch):
    """How long each refusal would have been held, by its org."""
    noted = []

    async def note(seconds):
        noted.append((requester.get().principal.org_id, seconds))

    monkeypatch.setattr(floods, "asyncio", SimpleNamespace(sleep=note))
    monkeypatch.setattr(floods, "FORGIVEN_PER_SECOND", 0.01)
    return noted


async def test_a_flood_is_counted_in_the_orgs_log_and_only_its_start_is_stored(rig, spent, holds):
    for _ in range(2):
        assert {(await spent.get("/v1/me")).status_code for _ in range(100)} == {429}
        await rig.gateway.request_log.summarize()
    refusals = [e for e in await rig.events("http.request", spent) if e["details"]["status"] == 429]
    counts = [e["details"]["count"] for e in refusals if e["outcome"]["reason"] == "summary"]
    assert len(refusals) - len(counts) == REFUSALS_STORED_SINGLY
    assert sum(counts) == 200 - REFUSALS_STORED_SINGLY


@pytest.mark.parametrize("path", ["/v1/sandboxes", "/sandboxes"])
async def test_a_spent_key_is_refused_without_the_database(rig, spent, path):
    assert (await spent.post(path, json={})).status_code == 429
    statements, task = [], asyncio.current_task()

    def note(connection, cursor, statement, *_):
        if asyncio.current_task() is task:
            statements.append(statement)

    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", note)
    try:
        reply = await spent.post(path, json={})
        assert (reply.status_code, reply.headers["Retry-After"], statements) == (429, "10", [])
        ok(await rig.operator.get("/v1/me"))
        assert statements, "a key that is served is looked up"
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", note)


async def test_a_spent_keys_body_is_not_read(spent):
    async def body():
        pytest.fail("the body was read")
        yield b""

    await spent.get("/v1/me")
    assert (await spent.post("/v1/sandboxes", content=body())).status_code == 429


async def test_only_the_flooding_org_is_slowed_on_http_and_on_grpc(rig, spent, org, holds):
    key = [("authorization", spent.headers["Authorization"])]
    async with grpc_face(rig) as (_, channel):

        async def by_grpc():
            with pytest.raises(grpc.aio.AioRpcError, match="requests a second"):
                stub = sandbox_pb2_grpc.SandboxServiceStub(channel)
                await stub.ListSandboxes(sandbox_pb2.ListSandboxesRequest(), metadata=key)

        for refused in (lambda: spent.get("/v1/me"), by_grpc):
            for _ in range(floods.PROMPT_REFUSALS[429]):
                await refused()
            assert holds == []
            for _ in range(110):
                await refused()
            ok(await org.get("/v1/me"))
            assert {org_id for org_id, _ in holds} == {spent.id}
            assert holds[0][1] < holds[-1][1] == floods.LONGEST_HOLD_SECONDS
            holds.clear()


def test_a_source_that_stops_is_forgiven(monkeypatch):
    brake, stranger = floods.Floods(), Principal(source_ip="192.0.2.1")
    monkeypatch.setattr(floods.time, "monotonic", lambda: 0)
    assert [brake.hold_seconds(stranger, 401) for _ in range(5000)][-1] == floods.LONGEST_HOLD_SECONDS
    monkeypatch.setattr(floods.time, "monotonic", lambda: 6)
    assert brake.hold_seconds(stranger, 401) == 0

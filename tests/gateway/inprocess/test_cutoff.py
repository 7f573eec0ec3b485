"""Whatever is open ends with the access that opened it, on each face and on every gateway."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import timedelta

import grpc
import httpx
import pytest
from sqlalchemy import event, update
from websockets.asyncio.client import connect

from stockade_gateway.core import cutoff
from stockade_gateway.core.peers import Peers
from stockade_gateway.core.tables import now
from stockade_gateway.http import server as http
from stockade_gateway.identity.tables import KeyRow
from stockade_gateway.wiring.daemon import opened
from stockade_gateway.wiring.faces import app_of, server_of
from stockade_protos.gateway.v1 import guest_pb2, guest_pb2_grpc
from stockade_protos.host.v1 import guest_pb2 as pb
from tests.gateway.inprocess.rig import URL, ok, running_rig, until
from tests.gateway.inprocess.test_grants import SECRET, WITH_SECRET, Files
from tests.harness.programs import PATIENCE


class EndlessHost(Files):
    """Its commands and its server's answers never end, even with their sandbox."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.killed = []

    def _wait(self, context):
        with self.changed:
            while context.is_active():
                self.changed.wait(0.1)

    def Exec(self, request, context):
        yield pb.ExecResponse(event={"started": {"id": "endless", "pid": 7}})
        if b"BEGIN CERTIFICATE" not in request.stdin:  # The gateway's own, which adds its authority.
            self._wait(context)

    def SendSignal(self, request, _):
        self.killed.append(request.process.id)
        return pb.SendSignalResponse()

    def Tunnel(self, requests, context):
        next(requests)
        yield pb.TunnelResponse()
        yield pb.TunnelResponse(data=b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")
        self._wait(context)


@pytest.fixture(autouse=True)
def quick_checks(monkeypatch):
    monkeypatch.setattr(cutoff, "CHECK_SECONDS", 0.05)
    monkeypatch.setattr(cutoff, "_GRACE_SECONDS", 0.05)


@asynccontextmanager
async def listening(gateway):
    """Its HTTP address, and a gRPC channel."""
    settings = gateway.settings.model_copy(update={"port": 0})
    address = f"unix:{settings.home.path}/grpc"
    with http.bind(settings) as listener:
        async with (
            http.serve(app_of(gateway), listener, settings),
            server_of(gateway, URL).listen(address),
            grpc.aio.insecure_channel(address) as channel,
        ):
            yield f"127.0.0.1:{listener.getsockname()[1]}", channel


@asynccontextmanager
async def streams(faces, key):
    """One of each kind, as tasks that give the last that they were told."""
    address, channel = faces
    headers = {"Authorization": f"Bearer {key}", "X-API-Key": key}
    async with AsyncExitStack() as held:
        client = await held.enter_async_context(
            httpx.AsyncClient(base_url=f"http://{address}", headers=headers, trust_env=False, timeout=None)
        )
        made = ok(await client.post("/sandboxes", json={"templateID": "base"}))
        sandbox = made["sandboxID"]
        path = f"/v1/sandboxes/{sandbox}"

        async def response(method, url, **options):
            answer = await held.enter_async_context(client.stream(method, url, **options))
            assert answer.status_code == 200, await answer.aread()

            async def rest():
                body = b""
                with suppress(httpx.RemoteProtocolError):
                    async for chunk in answer.aiter_bytes():
                        body += chunk
                    pytest.fail(f"{url} ended as if it were whole")
                return body.decode(errors="replace")

            return rest()

        async def tunnel():
            socket = await held.enter_async_context(
                connect(f"ws://{address}{path}/ports/80/tunnel", additional_headers=headers, proxy=None)
            )

            async def rest():
                await socket.wait_closed()
                return socket.close_reason

            return rest()

        async def call():
            request = guest_pb2.ExecRequest(sandbox_id=sandbox, invocation={"command": {"shell": "sleep"}})
            replies = guest_pb2_grpc.CommandServiceStub(channel).Exec(
                request, metadata=[("authorization", headers["Authorization"])]
            )
            await replies.read()

            async def rest():
                return (await replies.code()).name

            return rest()

        start = b'{"process": {"cmd": "sleep"}}'
        e2b = {
            "content": b"\0" + len(start).to_bytes(4) + start,
            "headers": {
                "X-Access-Token": made["envdAccessToken"],
                "E2b-Sandbox-Id": sandbox,
                "Content-Type": "application/connect+json",
            },
        }
        opening = {
            "command": await response("POST", f"{path}/exec/stream", json={"cmd": "sleep"}),
            "proxy": await response("GET", f"{path}/proxy/80/"),
            "signed URL": await response("GET", ok(await client.post(f"{path}/ports/80/url"))["url"]),
            "E2B": await response("POST", "/process.Process/Start", **e2b),
            "tunnel": await tunnel(),
            "gRPC": await call(),
        }
        tasks = {name: asyncio.create_task(rest) for name, rest in opening.items()}
        try:
            yield tasks
        finally:
            for task in tasks.values():
                task.cancel()


async def last_words(tasks):
    await asyncio.wait(tasks.values(), timeout=10 * PATIENCE)
    assert [name for name, task in tasks.items() if not task.done()] == []
    return {name: task.result() for name, task in tasks.items()}


async def new_key(org):
    return ok(await org.post("/v1/keys", json={"name": "ci"}))


async def test_revocation_expiry_and_termination_each_cut_their_own_streams_and_no_others():
    async with running_rig(EndlessHost) as rig, listening(rig.gateway) as faces, AsyncExitStack() as held:
        org = await rig.new_org()
        keys = revoked, expired, _ = [await new_key(org) for _ in range(3)]
        left = [await held.enter_async_context(streams(faces, key["api_key"])) for key in keys]

        async def expire():
            async with rig.store.change() as change:
                soon = now() + timedelta(seconds=0.2)
                await change.execute(update(KeyRow).filter_by(id=expired["id"]).values(expires_at=soon))

        for code, end in (
            ("key_revoked", lambda: org.delete(f"/v1/keys/{revoked['id']}")),
            ("key_expired", expire),
            ("org_terminated", lambda: rig.operator.delete(f"/v1/orgs/{org.id}")),
        ):
            assert not any(task.done() for tasks in left for task in tasks.values())
            await end()
            told = await last_words(left.pop(0))
            assert (told["tunnel"], told["gRPC"]) == (code, "UNAUTHENTICATED")
            assert "event: error" in told["command"] and code in told["command"]
            assert told["proxy"] == told["signed URL"] == "half"
        await until(lambda: len(rig.host.killed) >= 6, "the commands to be killed")


async def test_streams_are_cut_when_their_sandbox_gains_a_secret_that_their_key_is_not_granted():
    async with running_rig(EndlessHost) as rig, listening(rig.gateway) as faces:
        org = await rig.new_org()
        async with streams(faces, (await new_key(org))["api_key"]) as tasks:
            (sandbox,) = ok(await org.get("/v1/sandboxes"))
            ok(await org.put("/v1/secrets/token", json=SECRET))
            ok(await org.put(f"/v1/sandboxes/{sandbox['id']}/egress", json={"egress": WITH_SECRET}))
            told = await last_words(tasks)
            assert (told["tunnel"], told["gRPC"]) == ("not_granted", "PERMISSION_DENIED")


async def test_a_revocation_on_one_gateway_cuts_the_streams_of_another(postgres_url):
    async with running_rig(EndlessHost, database_url=postgres_url) as rig:
        org = await rig.new_org()
        key = await new_key(org)
        async with (
            listening(rig.gateway) as faces,
            streams(faces, key["api_key"]) as tasks,
            opened(rig.settings, Peers(rig.settings, rig.connect)) as other,
        ):
            await other.api_keys.revoke(await other.orgs.system(org.id), key["id"])
            assert (await last_words(tasks))["tunnel"] == "key_revoked"


async def test_a_signed_url_is_cut_at_its_expiry_and_nothing_is_asked_while_no_stream_is_open():
    async with running_rig(EndlessHost) as rig, listening(rig.gateway) as (address, _):
        org, asked = await rig.new_org(), []
        event.listen(rig.store.engine.sync_engine, "before_cursor_execute", lambda *a: asked.append(a[2]))
        signing = f"/v1/sandboxes/{await org.sandbox()}/ports/80/url"
        url = ok(await org.post(signing, json={"expires_in_seconds": int(PATIENCE)}))["url"]
        async with httpx.AsyncClient(trust_env=False, timeout=20 * PATIENCE) as client:
            with pytest.raises(httpx.RemoteProtocolError):
                await client.get(url.replace("localhost", address))
        assert any("api_keys.id IN" in statement for statement in asked)
        asked.clear()
        await asyncio.sleep(0.5)
        assert not any("api_keys.id IN" in statement for statement in asked)

"""Pausing, hibernating and waking real guests."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import grpc
import pytest

from stockade import errors
from stockade_protos.snapshot.v1.store_pb2 import DropCacheRequest
from stockade_protos.snapshot.v1.store_pb2_grpc import StoreServiceStub
from tests.harness import leaks
from tests.harness.programs import eventually

COUNTER = "n=0; while read _; do echo $((n += 1)); done"


def _drop_cache(stack):
    with grpc.insecure_channel(stack.home.address("snapshotd")) as channel:
        StoreServiceStub(channel).DropCache(DropCacheRequest(), timeout=60)


def _shorten(stack, sandbox, **change):
    stack.request("PATCH", f"{sandbox.path}/lifecycle", json=change).raise_for_status()


def test_files_and_memory_survive_every_cycle_and_old_images_go(stack, sandbox):
    counter, deadline = sandbox.start(COUNTER, keep_stdin_open=True), sandbox.info.expires_at
    for cycle in range(5):
        sandbox.exec(f"echo {cycle} > /tmp/cycle{cycle}").check()
        counter.write("\n")
        assert sandbox.hibernate().status == "hibernated" and sandbox.info.host is None
        assert not leaks.vmm_pids(sandbox.id)
        _drop_cache(stack)
    assert sandbox.refresh().status == "hibernated", "looking must not wake it"
    assert sandbox.exec("cat /tmp/cycle*").stdout == "0\n1\n2\n3\n4\n"
    counter.close_stdin()
    assert counter.wait().stdout == "1\n2\n3\n4\n5\n"
    assert abs(sandbox.refresh().expires_at - deadline) < timedelta(seconds=10), "the deadline is hard"

    def images(event):
        found = stack.events(event=event)
        return {one["resource"]["id"] for one in found if one["details"].get("sandbox_id") == sandbox.id}

    eventually(lambda: len(images("snapshot.deleted")) == 5, "the five images to be deleted")
    assert images("snapshot.deleted") == images("snapshot.created")
    assert stack.client.snapshots.list(sandbox_id=sandbox.id) == []


def test_a_server_is_still_listed_after_a_wake_and_killing_it_frees_its_port(sandbox):
    listen = "import socket, time; s = socket.create_server(('127.0.0.1', 8000)); time.sleep(3600)"
    server = sandbox.start(["python", "-Sc", listen])

    def listening():
        return b":1F40 00000000:0000 0A" in sandbox.files.read("/proc/net/tcp")

    eventually(listening, "the server")
    sandbox.hibernate()
    assert [(one.id, one.info.pid) for one in sandbox.processes()] == [(server.id, server.info.pid)]
    assert listening()
    server.kill()
    assert server.wait().signal == 9 and not listening()


@pytest.mark.parametrize(
    ("sandboxes", "cycles"),
    [(2, 2), pytest.param(5, 20, marks=[pytest.mark.soak, pytest.mark.timeout(1800)])],
)
def test_back_to_back_cycles_always_end_in_a_guest_that_answers(new_sandbox, sandboxes, cycles):
    def cycle(sandbox):
        for number in range(cycles):
            for stop, start in ((sandbox.pause, sandbox.resume), (sandbox.hibernate, sandbox.wake)):
                stop()
                assert start().status == "running"
                assert sandbox.exec(f"echo {number}").stdout == f"{number}\n"

    with ThreadPoolExecutor(sandboxes) as pool:
        list(pool.map(cycle, [new_sandbox() for _ in range(sandboxes)]))


def test_requests_at_once_wake_it_once_and_a_paused_one_says_so(stack, sandbox):
    sandbox.pause()
    with pytest.raises(errors.Conflict, match="paused"):
        sandbox.exec("true")
    sandbox.hibernate()
    sandbox.hibernate()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: sandbox.exec(f"echo {n}").stdout, range(4))) == [
            f"{n}\n" for n in range(4)
        ]
    assert len(stack.events(event="sandbox.woken", resource=sandbox.id)) == 1


def test_it_can_hibernate_when_idle_and_in_place_of_expiring(stack, new_sandbox):
    idle, expiring = new_sandbox(on_idle="hibernate"), new_sandbox(on_expiry="hibernate")
    for sandbox in (idle, expiring):
        sandbox.files.write("/tmp/work", sandbox.id)
    _shorten(stack, idle, idle_seconds=1)
    _shorten(stack, expiring, ttl_seconds=3)
    for sandbox, reason in ((idle, "idle"), (expiring, "ttl_expired")):
        assert stack.wait_for_event("sandbox.hibernated", resource=sandbox.id)["outcome"]["reason"] == reason
        eventually(lambda sandbox=sandbox: sandbox.refresh().status == "hibernated", "the hibernation")
    assert expiring.info.expires_at > datetime.now(UTC) + timedelta(days=29)
    _shorten(stack, idle, idle_seconds=0)
    _shorten(stack, expiring, ttl_seconds=600)
    for sandbox in (idle, expiring):
        assert sandbox.files.read_text("/tmp/work") == sandbox.id


@pytest.mark.parametrize("reason", ["client_kill", "ttl_expired"])
def test_a_hibernated_sandbox_ends_with_one_record_and_its_image_goes(stack, sandbox, reason):
    sandbox.hibernate()
    if reason == "client_kill":
        sandbox.delete()
    else:
        sandbox.set_ttl(8)
        sandbox.hibernate()
    ended = stack.wait_for_event("sandbox.destroyed", resource=sandbox.id)
    assert (ended["outcome"]["reason"], ended["details"]["hibernated"]) == (reason, True)
    assert ended["lifetime_ms"] > 0 and ended["image"]["generation"] == sandbox.info.generation
    assert stack.request("POST", f"{sandbox.path}/wake").status_code == 404
    artifacts = stack.wait_for_event("deletion.completed", resource=sandbox.id)["details"]["artifacts"]
    assert {one["type"] for one in artifacts if one["of"] == "hibernated_image"} >= {"data_key", "objects"}
    assert len(stack.events(event="sandbox.destroyed", resource=sandbox.id)) == 1


def test_a_wake_that_cannot_be_recorded_leaves_it_hibernated(stack, sandbox):
    sandbox.files.write("/tmp/work", "kept")
    sandbox.hibernate()
    with stack.without("auditd"):
        refused = stack.request("POST", f"{sandbox.path}/wake")
        assert (refused.status_code, refused.json()["code"]) == (503, "audit_unavailable")
        assert sandbox.refresh().status == "hibernated" and not leaks.vmm_pids(sandbox.id)
    assert sandbox.files.read_text("/tmp/work") == "kept"

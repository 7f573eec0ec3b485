"""Snapshots and forks of real guests."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from stockade import errors
from tests.harness.programs import eventually

SOAK = pytest.mark.soak


def test_a_snapshot_holds_memory_and_disk_as_they_were_and_outlives_its_ancestors(stack, new_sandbox):
    parent = new_sandbox(env={"FROM": "parent"})
    holder = parent.start("read kept; read _; echo $kept", stdin="in memory\n", keep_stdin_open=True)
    parent.exec("echo one > /tmp/log").check()
    first = parent.snapshot("first")
    parent.exec("echo parent only >> /tmp/log").check()

    child = new_sandbox(from_snapshot=first.id)
    child.exec("echo two >> /tmp/log").check()
    second = child.snapshot()
    child.delete(keep_snapshots=True)
    child.delete()
    parent.delete()
    assert [one.id for one in stack.client.snapshots.list() if one.id in (first.id, second.id)] == [second.id]
    stack.wait_for_event("deletion.completed", resource=parent.id)
    assert (
        stack.wait_for_event("snapshot.deleted", resource=first.id)["outcome"]["reason"] == "sandbox_deleted"
    )

    heir = new_sandbox(from_snapshot=second.id)
    stack.client.snapshots.delete(second.id)
    stack.wait_for_event("deletion.completed", resource=second.id)
    assert heir.exec("cat /tmp/log; echo $FROM; hostname").stdout == f"one\ntwo\nparent\n{heir.id}\n"
    process = heir.process(holder.id)
    process.write("\n")
    assert process.wait().stdout == "in memory\n"
    created = stack.wait_for_event("sandbox.created", resource=heir.id)
    assert created["details"]["from_snapshot"] == heir.info.from_snapshot == second.id
    assert created["image"]["generation"] == heir.info.generation == parent.info.generation
    with pytest.raises(errors.NotFound):
        stack.client.sandboxes.create(from_snapshot=second.id)


@pytest.mark.parametrize("wait", [4, pytest.param(60, marks=SOAK)])
def test_a_restored_guest_knows_the_time(sandbox, new_sandbox, wait):
    snapshot = sandbox.snapshot()
    time.sleep(wait)
    restored = new_sandbox(from_snapshot=snapshot.id)
    before = time.time()
    said = float(restored.exec(["date", "+%s.%N"]).stdout)
    assert before - 1 < said < time.time() + 1


@pytest.mark.parametrize("count", [3, pytest.param(10, marks=SOAK)])
def test_forks_differ_in_entropy_see_only_their_own_writes_and_outlive_the_parent(stack, new_sandbox, count):
    parent = new_sandbox(metadata={"job": "search"}, idle_seconds=900)
    children = parent.fork(count, metadata={"role": "branch"})
    draw = (
        "od -An -N16 -tx8 /dev/urandom; touch /tmp/by-$(hostname); "
        "python -Sc 'import random, uuid; print(uuid.uuid4()); print(random.random())'"
    )
    try:
        with ThreadPoolExecutor(count + 1) as pool:
            drawn = list(
                pool.map(lambda one: one.exec(draw).check().stdout.splitlines(), [parent, *children])
            )
        assert [len(set(column)) for column in zip(*drawn, strict=True)] == [count + 1] * 3
        receipt = stack.request("GET", f"/v1/deletions/{parent.delete()}").json()
        assert sorted(receipt["living_forks"]) == sorted(child.id for child in children)
        for child in children:
            assert child.exec("echo /tmp/by-*").stdout == f"/tmp/by-{child.id}\n"
            assert (child.info.parent_id, child.info.idle_seconds) == (parent.id, 900)
            assert child.info.metadata == {"job": "search", "role": "branch"}
        children += children[0].fork()
        children[0].delete()
    finally:
        parent.delete(forks=True)
    for child in children:
        assert stack.request("GET", child.path).status_code == 404
        stack.assert_gone(child.id)


@pytest.mark.parametrize("rounds", [2, pytest.param(50, marks=[SOAK, pytest.mark.timeout(1800)])])
def test_a_snapshot_during_a_stream_stalls_neither_parent_nor_child(stack, sandbox, rounds):
    with sandbox.stream("i=0; while [ ! -e /tmp/stop ]; do echo $((i += 1)); sleep 0.02; done") as output:
        with ThreadPoolExecutor(1) as pool:
            reading = pool.submit(output.result)
            try:
                for _ in range(rounds):
                    with stack.sandbox(from_snapshot=sandbox.snapshot().id) as child:
                        assert child.exec("echo child").stdout == "child\n"
                    assert sandbox.exec("echo parent").stdout == "parent\n"
            finally:
                sandbox.files.write("/tmp/stop", "")
        numbers = [int(line) for line in reading.result().check().stdout.split()]
    assert numbers and numbers == list(range(1, len(numbers) + 1))


def test_a_sandbox_can_be_deleted_while_it_starts(stack):
    org, client = stack.new_org()
    caught = 0
    with ThreadPoolExecutor(1) as pool:
        for _ in range(20):
            creating = pool.submit(stack.request, "POST", "/v1/sandboxes", org.api_key)
            while not (found := client.sandboxes.list()):
                assert not creating.done() or creating.result().is_success, creating.result().text
            found[0].delete()
            found[0].delete()
            assert stack.request("GET", found[0].path, org.api_key).status_code == 404
            assert creating.result().status_code in (201, 404, 409)
            stack.assert_gone(found[0].id)
            caught += creating.result().is_error
            if caught == 2:
                break
    assert caught, "no delete ever overtook a create"

    def ids(event):
        return sorted(one["resource"]["id"] for one in stack.events(org.api_key, event=event))

    eventually(lambda: ids("sandbox.created") == ids("sandbox.destroyed"), "each record to be closed once")


@pytest.mark.parametrize("step", ["snapshot", "hibernate"])
def test_a_delete_that_races_a_save_leaves_no_snapshot(stack, sandbox, step):
    def save():
        with suppress(errors.NotFound, errors.Conflict):
            getattr(sandbox, step)()

    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(save)
        time.sleep(0.15)
        deletion = sandbox.delete()
        saving.result()
    assert stack.client.snapshots.list(sandbox_id=sandbox.id) == []
    eventually(lambda: stack.request("GET", f"/v1/deletions/{deletion}").json()["status"] == "complete")
    assert len(eventually(lambda: stack.events(event="sandbox.destroyed", resource=sandbox.id))) == 1

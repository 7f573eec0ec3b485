import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime

import pytest

from stockade import Client, NotFound, Unavailable
from stockade_deploy.daemon import DAEMONS
from tests.harness import leaks
from tests.harness.programs import PATIENCE, eventually


def machines(stack):
    groups = {path for path in leaks.install_traces(stack.home)["cgroups"] if "sbx" in path}
    return groups | set(leaks.owners(stack.home))


def test_ttl_fires_while_the_gateway_is_down(stack, sandbox):
    sandbox.set_ttl(int(3 * PATIENCE))
    with stack.without("gateway", kill=True):
        assert leaks.vmm_pids(sandbox.id)
        eventually(lambda: not leaks.vmm_pids(sandbox.id), "the deadline")
        assert datetime.now(UTC) >= sandbox.info.expires_at
    destroyed = stack.wait_for_event("sandbox.destroyed", resource=sandbox.id)
    assert destroyed["outcome"]["reason"] == "ttl_expired"
    eventually(lambda: stack.request("GET", sandbox.path).status_code == 404, "the gateway to hear of it")


def test_without_auditd_nothing_starts_but_a_delete_works_and_is_recorded_later(stack, sandbox):
    before = machines(stack)
    with stack.without("auditd"):
        with pytest.raises(Unavailable, match="audit") as refusal:
            Client(stack.url, stack.access.api_key, retries=0).sandboxes.create()
        assert refusal.value.retry_after
        assert machines(stack) <= before
        sandbox.delete()
        assert leaks.vmm_pids(sandbox.id) == []
        with pytest.raises(NotFound):
            sandbox.refresh()
    assert (
        stack.wait_for_event("sandbox.destroyed", resource=sandbox.id)["outcome"]["reason"] == "client_kill"
    )
    for created in stack.events(event="sandbox.created"):
        if created["resource"].get("request_id") == refusal.value.request_id:
            closed = stack.wait_for_event("sandbox.destroyed", resource=created["resource"]["id"])
            assert closed["outcome"]["reason"] == "create_failed"


def test_a_sandbox_outlives_the_killing_of_each_daemon(stack, sandbox, new_sandbox):
    background = sandbox.start("cat", keep_stdin_open=True)
    pids = leaks.vmm_pids(sandbox.id)
    for name in DAEMONS:
        with stack.without(name, kill=True):
            assert leaks.vmm_pids(sandbox.id) == pids
        assert sandbox.exec(["echo", name]).stdout == f"{name}\n"
        background.write(f"{name}\n")
    background.close_stdin()
    assert background.wait().stdout.split() == list(DAEMONS)
    assert new_sandbox().exec("true").ok
    assert len(stack.events(resource=sandbox.id, event="sandbox.created")) == 1
    assert stack.events(resource=sandbox.id, event="sandbox.destroyed") == []


def test_a_vmm_that_dies_is_recorded_as_crashed(stack, sandbox):
    for pid in leaks.vmm_pids(sandbox.id):
        os.kill(pid, signal.SIGKILL)
    assert stack.wait_for_event("sandbox.destroyed", resource=sandbox.id)["outcome"]["reason"] == "crashed"


def test_only_an_unused_sandbox_is_reaped_as_idle(stack, new_sandbox):
    seconds = int(2 * PATIENCE)
    sandbox = new_sandbox()
    with sandbox.stream(["sleep", str(2 * seconds)]) as output:
        sandbox.set_lifecycle(idle_seconds=seconds)
        assert output.result().ok
    used_until = time.time()
    destroyed = stack.wait_for_event("sandbox.destroyed", resource=sandbox.id)
    assert destroyed["outcome"]["reason"] == "idle"
    assert datetime.fromisoformat(destroyed["occurred_at"]).timestamp() > used_until


def test_a_gateway_that_is_killed_among_revocations_leaves_none_unrecorded(stack):
    org, client = stack.new_org()
    keys = [client.keys.create(f"key {number}") for number in range(40)]
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(stack.request, "DELETE", f"/v1/keys/{key.id}", org.api_key) for key in keys]
        calls[10].result()
        with stack.without("gateway", kill=True):
            wait(calls)
    revoked = {key.id for key in client.keys.list() if key.revoked_at}
    assert 1 < len(revoked) <= len(keys)  # One is the first key, which was claimed.
    assert {event["resource"]["id"] for event in stack.events(org.api_key, event="key.revoked")} == revoked


def test_status_shows_a_job_that_keeps_failing(stack, sandbox):
    def failing():
        return json.loads(stack.cli("status", "--json").stdout)["failing_jobs"]

    snapshot = sandbox.snapshot()
    with stack.without("snapshotd"):
        receipt = stack.client.snapshots.delete(snapshot.id)
        eventually(lambda: any(receipt in job["arguments"] for job in failing()), "the job to fail")
    stack.client.deletions.wait(receipt)
    eventually(lambda: not any(receipt in job["arguments"] for job in failing()), "the job to go")

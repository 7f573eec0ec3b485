"""Two gateways on PostgreSQL and two hosts on S3, with real guests."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from stockade import errors
from tests.harness import leaks
from tests.harness.programs import eventually


@pytest.fixture(scope="module")
def hosts(fleet):
    return fleet.gateway.operator.hosts


def _other(fleet, host):
    return next(one for one in fleet.hosts if one is not host)


def _files_of(host, name):
    return [
        path for path in (host.home.path / "snapshotd").rglob("*") if name in str(path) and path.is_file()
    ]


def _objects_of(fleet, name):
    listed = fleet.s3.client().list_objects_v2(Bucket=fleet.bucket).get("Contents", [])
    return [one["Key"] for one in listed if name in one["Key"]]


@contextmanager
def _pinned(fleet, org, host):
    """The org's next machines can start only on that host."""
    operator = fleet.gateway.operator
    operator.hosts.update(host.name, region=host.name)
    operator.orgs.update(org.id, region=host.name)
    try:
        yield
    finally:
        operator.orgs.update(org.id, region="")


def test_a_fork_a_wake_and_a_restore_cross_hosts_and_a_delete_clears_both(fleet):
    org, client = fleet.gateway.new_org()
    second = fleet.gateways[1]
    with fleet.sandbox(client=client) as parent, ExitStack() as cleanup:
        home = fleet.host_of(parent)
        away = _other(fleet, home)
        holder = parent.start("read kept; read _; echo $kept", stdin="in memory\n", keep_stdin_open=True)
        snapshot = parent.snapshot()
        with fleet.sandbox(client=client, from_snapshot=snapshot.id) as nearby:
            assert nearby.info.host == home.name, "it goes where the snapshot is cached"

        with _pinned(fleet, org, away):
            (child,) = second.client_for(org.api_key).sandboxes.get(parent.id).fork()
            cleanup.callback(child.delete)
            restored = cleanup.enter_context(fleet.sandbox(client=client, from_snapshot=snapshot.id))
            parent.hibernate()
            with ThreadPoolExecutor(2) as pool:
                through_each = [
                    one.client_for(org.api_key).sandboxes.get(parent.id) for one in fleet.gateways
                ]
                assert list(pool.map(lambda one: one.exec("echo up").stdout, through_each)) == ["up\n"] * 2
        assert {one.refresh().host for one in (child, restored, parent)} == {away.name}
        assert len(second.events(org.api_key, event="sandbox.woken", resource=parent.id)) == 1
        for sandbox, reason in ((child, "fork"), (parent, "wake")):
            moved = second.wait_for_event("sandbox.moved", org.api_key, resource=sandbox.id)
            assert moved["outcome"]["reason"] == reason
            assert (moved["details"]["from_host"], moved["details"]["to_host"]) == (home.name, away.name)
        created = second.wait_for_event("sandbox.created", org.api_key, resource=child.id)
        assert (created["host"], created["details"]["parent_id"]) == (away.name, parent.id)

        assert _objects_of(fleet, snapshot.id) and all(_files_of(host, snapshot.id) for host in fleet.hosts)
        parent.delete()
        eventually(lambda: not client.deletions.list(status="pending"), "every deletion")
        assert not _objects_of(fleet, org.id) and not any(_files_of(host, org.id) for host in fleet.hosts)
        for survivor in (child, restored):
            process = survivor.process(holder.id)
            process.write("\n")
            assert process.wait().stdout == "in memory\n"


def test_a_drained_host_gives_up_its_sandboxes_and_can_be_removed_and_added_again(fleet, hosts):
    def host_command(*arguments):
        done = fleet.gateway.cli("host", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    with fleet.sandbox() as sandbox:
        sandbox.files.write("note", "kept")
        home, deadline = fleet.host_of(sandbox), sandbox.info.expires_at
        with pytest.raises(errors.Conflict, match="Drain"):
            hosts.remove(home.name)
        try:
            assert json.loads(host_command("drain", home.name, "--json"))["sandboxes"] == 0
            eventually(
                lambda: sandbox.refresh().status == "running" and sandbox.info.host != home.name,
                "it to wake elsewhere by itself",
            )
            assert abs(sandbox.info.expires_at - deadline).total_seconds() < 30
            assert sandbox.files.read_text("note") == "kept"
            assert not any(
                home.home.instance in Path(f"/proc/{pid}/cgroup").read_text()
                for pid in leaks.vmm_pids(sandbox.id)
            )
            hosts.remove(home.name)
            assert [one.id for one in fleet.gateways[1].operator.hosts.list()] == [sandbox.info.host]
            with pytest.raises(errors.Conflict, match="did not answer"):
                hosts.add("impostor", home.address)
            host_command("add", home.name, home.address)
        finally:
            if home.name not in [one.id for one in hosts.list()]:
                hosts.add(home.name, home.address)
            hosts.reopen(home.name)
            fleet.wait_until_ready()


def test_a_dedicated_host_runs_one_org_and_the_record_says_so(fleet, hosts):
    org, client = fleet.gateway.new_org()

    def shared(sandbox, key=None):
        created = fleet.gateway.wait_for_event("sandbox.created", key, resource=sandbox.id)
        return created["isolation"]["shared_with_other_tenants"]

    with fleet.sandbox() as stranger:
        common = fleet.host_of(stranger)
        own = _other(fleet, common)
        with pytest.raises(errors.Conflict, match="first drain"):
            hosts.update(common.name, dedicated_org=org.slug)
        hosts.update(own.name, dedicated_org=org.slug)
        try:
            with (
                fleet.sandbox(client=client) as private,
                fleet.sandbox(client=fleet.gateways[1].client) as another,
            ):
                assert (private.info.host, shared(private, org.api_key)) == (own.name, False)
                assert (another.info.host, shared(another)) == (common.name, True)
                with pytest.raises(errors.Conflict, match="first drain"):
                    hosts.update(own.name, dedicated_org="")
        finally:
            hosts.update(own.name, dedicated_org="")


def test_quotas_rates_and_idempotency_hold_across_gateways(fleet):
    def everywhere(count, org, *arguments, **options):
        with ThreadPoolExecutor(4) as pool:
            return list(
                pool.map(
                    lambda n: fleet.gateways[n % 2].request(*arguments, key=org.api_key, **options),
                    range(count),
                )
            )

    for headers, statuses in (({}, [201, 429, 429, 429]), ({"Idempotency-Key": "once"}, [201] * 4)):
        org, client = fleet.gateway.new_org(max_sandboxes=1)
        replies = everywhere(4, org, "POST", "/v1/sandboxes", headers=headers)
        (only,) = client.sandboxes.list()
        only.delete()
        assert sorted(reply.status_code for reply in replies) == statuses
        assert all(reply.headers.get("Retry-After") or reply.json()["id"] == only.id for reply in replies)

    org, _ = fleet.gateway.new_org(requests_per_second=0.4)
    replies = everywhere(8, org, "GET", "/v1/me")
    served = 1 + sum(reply.is_success for reply in replies)  # The org's first request claimed it.
    assert 4 <= served < 8, "each gateway alone would allow 4"
    assert all(reply.is_success or int(reply.headers["Retry-After"]) >= 1 for reply in replies)

    org, _ = fleet.gateway.new_org(region="atlantis")
    refusal = fleet.gateway.request("POST", "/v1/sandboxes", org.api_key).json()
    assert refusal["code"] == "no_open_host" and "atlantis" in refusal["error"]


def test_a_rolling_restart_loses_no_sandbox_and_a_fleet_refuses_emulation_unless_told(fleet):
    first, second = fleet.gateways
    with fleet.sandbox() as sandbox:
        counter = sandbox.start("n=0; while read _; do n=$((n + 1)); done; echo $n", keep_stdin_open=True)
        through_second = second.client.sandboxes.get(sandbox.id).process(counter.id)
        home = fleet.host_of(sandbox)
        with first.without("gateway"):
            through_second.write("\n")
        for machine, name in ((fleet.auditds[0], "auditd"), *((home, name) for name in home.services)):
            machine.stop(name)
            machine.start(name)
            eventually(lambda: first.request("GET", f"{sandbox.path}/processes").is_success, "the sandbox")
            counter.write("\n")
        second.stop("gateway")
        counter.write("\n", close=True)
        assert counter.wait().stdout == "6\n"

        opted_in = second.environment.pop("STOCKADE_GATEWAY_ALLOW_EMULATION")
        try:
            second.start("gateway")
            if sandbox.info.isolation.boundary == "qemu-emulated":
                eventually(lambda: second.request("GET", "/readyz").is_success, "its hosts")
                assert second.request("POST", "/v1/sandboxes").json()["code"] == "emulation_refused"
        finally:
            second.environment["STOCKADE_GATEWAY_ALLOW_EMULATION"] = opted_in
            second.stop("gateway")
            second.start("gateway")
        fleet.wait_until_ready()
    assert len(eventually(lambda: second.events(event="sandbox.destroyed", resource=sandbox.id))) == 1
    assert second.events(event="alert.raised", resource=sandbox.id) == []

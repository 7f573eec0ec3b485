"""Egress from real guests, to servers on the sealed network's internet."""

import json
import os
import secrets
import sqlite3
from contextlib import closing, suppress

import psutil
import pytest

from stockade import ServerError
from tests.harness import leaks
from tests.harness.internet import HOST_ADDRESS, LINK_LOCAL_ADDRESS, PRIVATE_ADDRESS
from tests.harness.programs import eventually

TRUST = dict.fromkeys(("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"), "/tmp/ca.pem")
CURL_FAILED_TO_RESOLVE, CURL_FAILED_TO_CONNECT = 6, 7


@pytest.fixture(scope="module")
def org(stack):
    info, client = stack.new_org()
    stack.operator.egress.set_ceiling(info.id, "open", reason="Tests of every mode.")
    return info, client


@pytest.fixture
def guest(org, new_sandbox, internet):
    def make(egress, **options):
        sandbox = new_sandbox(client=org[1], egress=egress, env=TRUST, **options)
        sandbox.files.write("/tmp/ca.pem", internet.authority.pem)
        return sandbox

    return make


@pytest.fixture
def record(stack, org):
    def find(sandbox, event, **details):
        def matching():
            events = stack.events(org[0].api_key, resource=sandbox.id, event=event)
            return [each for each in events if details.items() <= each["details"].items()]

        return eventually(matching, f"{event} with {details}")[-1]

    return find


def curl(sandbox, url):
    return sandbox.exec(["curl", "-fsS", url])


@pytest.mark.soak
def test_pip_git_and_curl_reach_allowed_hosts_and_fail_at_once_on_others(guest, internet, record):
    for domain in ("good.test", "other.test"):
        internet.serve_package(f"pip.{domain}", "greeting", "print('installed')", tls=True)
        internet.serve_git(f"git.{domain}", {"README": "cloned\n"}, tls=True)
        internet.serve(f"www.{domain}", tls=True)
    sandbox = guest({"allow": ["*.good.test"]})
    commands = {
        "pip": "pip install -q --retries 0 --no-compile --target . -i https://pip.{0}/simple greeting"
        " && cat greeting.py",
        "git": "git clone -q https://git.{0}/repo.git {0} && cat {0}/README",
        "www": "curl -fsS https://www.{0}/",
    }
    for (host, command), expected in zip(commands.items(), ("installed", "cloned", "hello"), strict=True):
        denied = sandbox.exec(command.format("other.test"))
        allowed = sandbox.exec(command.format("good.test")).check()
        assert expected in allowed.stdout and not denied.ok
        # Nothing waited out a timeout: the shortest, the resolver's, would add ten seconds.
        assert denied.duration_ms < 2 * allowed.duration_ms + 4000
        facts = {"policy": "inline", "policy_version": 1}
        record(sandbox, "egress.allowed", destination=f"{host}.good.test", rule="allow:*.good.test", **facts)
        record(sandbox, "egress.denied", destination=f"{host}.other.test", rule="no-entry", **facts)
        assert f"{host}.other.test" not in internet.queries

    moved = internet.serve("www.good.test", tls=True, address=internet.new_address())
    curl(sandbox, moved.url).check()
    assert len(moved.requests) == 1


def test_the_fixed_rules_hold_in_open_mode(guest, internet, record, stack, org):
    public = internet.serve("anywhere.other.test")
    forbidden = {
        "fixed:link-local": internet.serve("local.other.test", address=LINK_LOCAL_ADDRESS),
        "fixed:private-range": internet.serve("inside.other.test", address=PRIVATE_ADDRESS),
        "fixed:mining-port": internet.serve("pool.other.test", port=3333),
    }
    sandbox = guest("open")
    created = stack.wait_for_event("sandbox.created", org[0].api_key, resource=sandbox.id)
    assert created["isolation"]["egress_policy"] == "open:open@1"
    curl(sandbox, public.url).check()
    for rule, site in forbidden.items():
        assert curl(sandbox, f"http://{site.address}:{site.port}/").exit_code == CURL_FAILED_TO_CONNECT
        record(sandbox, "egress.denied", address=site.address, rule=rule)
    assert curl(sandbox, "http://local.other.test/").exit_code == CURL_FAILED_TO_RESOLVE
    assert curl(sandbox, f"http://{HOST_ADDRESS}/").exit_code == CURL_FAILED_TO_CONNECT
    record(sandbox, "egress.denied", rule="fixed:host-address")
    assert not any(site.requests for site in forbidden.values())


def test_a_changed_policy_holds_at_once_and_after_a_wake_and_in_a_fork(guest, internet, record):
    site = internet.serve("changes.good.test")
    address = internet.address_of("held.good.test")
    internet.serve_tcp(address, 7000, lambda peer: (peer.sendall(b"open\n"), peer.recv(1)))
    sandbox = guest({"allow": [site.name, "held.good.test:7000"]})
    curl(sandbox, site.url).check()
    [allowed_fork] = sandbox.fork()
    with allowed_fork:
        curl(allowed_fork, site.url).check()

    held = sandbox.start("cat </dev/tcp/held.good.test/7000")
    record(sandbox, "egress.allowed", destination="held.good.test")
    assert sandbox.egress.set("deny-all").connections_cut == 1
    assert "reset" in held.wait().stderr
    record(sandbox, "sandbox.egress_changed", previous="allow-list:inline@1", egress_policy="deny-all")

    def denied(each):
        by_address = curl(each, f"http://{site.address}/").exit_code
        return (curl(each, site.url).exit_code, by_address) == (
            CURL_FAILED_TO_RESOLVE,
            CURL_FAILED_TO_CONNECT,
        )

    assert denied(sandbox)
    sandbox.hibernate()
    assert denied(sandbox)
    [fork] = sandbox.fork()
    with fork:
        assert denied(fork)

    sandbox.hibernate()
    sandbox.egress.set({"allow": [site.name]})
    assert sandbox.refresh().status == "hibernated"
    curl(sandbox, site.url).check()
    assert sandbox.egress.get().in_force


def test_running_sandboxes_follow_their_policy_and_the_ceiling_even_through_an_outage(
    stack, new_sandbox, internet
):
    first, second = internet.serve("first.follow.test"), internet.serve("second.follow.test")
    info, client = stack.new_org()
    client.egress.save("ci", [first.name], reason="Tests.")
    client.egress.set_default("ci")
    follower, pinned = new_sandbox(client=client), new_sandbox(client=client, egress="ci@1")
    client.egress.save("ci", [second.name], reason="Tests.")
    assert [curl(each, second.url).ok for each in (follower, pinned)] == [True, False]
    assert [curl(each, first.url).ok for each in (follower, pinned)] == [False, True]

    with stack.without("netd", kill=True):
        assert not curl(follower, first.url).ok
        stack.operator.egress.set_ceiling(info.id, "allow-list", allow=[first.name], reason="Narrower.")
        assert not follower.egress.get().in_force
    eventually(lambda: follower.egress.get().in_force)
    assert not curl(follower, second.url).ok and curl(pinned, first.url).ok
    changes = stack.events(info.api_key, resource=follower.id, event="sandbox.egress_changed")
    assert [event["details"]["cause"] for event in changes] == ["policy_saved", "ceiling_changed"]


def test_observing_then_enforcing_the_suggestion_leaves_the_workload_working(
    guest, internet, org, stack, tmp_path
):
    sites = [
        internet.serve("api.seen.test", tls=True),
        internet.serve("cache.seen.test", port=8080),
        internet.serve("bare.seen.test", port=9000),
    ]
    workload = f"curl -fsS {sites[0].url} {sites[1].url} http://{sites[2].address}:9000/"
    client, key = org[1], {"STOCKADE_API_KEY": org[0].api_key}
    client.egress.save("trial", ["kept.good.test"], mode="observe", reason="Known already.")
    sandbox = guest("trial")
    sandbox.exec(workload).check()
    curl(sandbox, f"http://{LINK_LOCAL_ADDRESS}/")
    expected = {"api.seen.test", "cache.seen.test:8080", f"{sites[2].address}:9000"}
    eventually(
        lambda: {each.destination for each in client.egress.suggest(policy="trial").suggested} == expected
    )

    (file := tmp_path / "trial.txt").write_text(
        stack.cli("egress", "suggest", "--policy", "trial", env=key).stdout
    )
    saved = json.loads(stack.cli("egress", "set", "trial", file, "--json", env=key).stdout)
    assert saved["mode"] == "allow-list"
    assert {entry["destination"] for entry in saved["allow"]} == expected | {"kept.good.test"}
    sandbox.exec(workload).check()
    assert not curl(sandbox, internet.serve("unseen.other.test").url).ok


def test_an_injected_secret_reaches_its_host_and_is_in_no_guest_snapshot_or_file(
    org, new_sandbox, internet, stack, record
):
    (info, client), token, marker = org, secrets.token_hex(16), secrets.token_hex(16)
    site = internet.serve("api.secret.test", tls=True)
    arguments = ("secret", "set", "api", "--host", site.name, "--prefix", "Bearer")
    assert stack.cli(*arguments, input=token + "\r\n", env={"STOCKADE_API_KEY": info.api_key}).returncode == 0
    sandbox = new_sandbox(client=client, egress={"secrets": ["api"]}, env={"MARKER": marker})
    curl(sandbox, site.url).check()
    sandbox.exec(["python", "-c", f"import urllib.request; urllib.request.urlopen('{site.url}')"]).check()
    record(sandbox, "egress.allowed", destination=site.name, secrets=["api"])
    assert sandbox.exec(
        f"test -O .pki/nssdb/cert9.db && grep -l {info.id} .pki/nssdb/* ${{JDK_JAVA_OPTIONS#*=}}"
    ).stdout.split() == [".pki/nssdb/cert9.db", "/etc/ssl/certs/java/cacerts"]

    snapshot = sandbox.snapshot()
    restored = new_sandbox(client=client, from_snapshot=snapshot.id)
    for each in (sandbox, restored):
        assert found_in_machine(each, [marker, token]) == [marker]
    curl(restored, site.url).check()
    assert [request.headers["Authorization"] for request in site.requests] == [f"Bearer {token}"] * 3
    small_files = (
        path for path in stack.home.path.rglob("*") if path.is_file() and path.stat().st_size < 64 << 20
    )
    assert not [path for path in small_files if token.encode() in read_if_there(path)]

    client.secrets.set("api", "Bearer rotated", host=site.name)
    curl(restored, site.url).check()
    assert site.requests[-1].headers["Authorization"] == "Bearer rotated"
    receipt = f"/v1/deletions/{client.secrets.delete('api')}"
    assert not curl(restored, site.url).ok
    eventually(lambda: stack.request("GET", receipt, info.api_key).json()["status"] == "complete")


@pytest.mark.parametrize(
    "change", ["sealed = (SELECT sealed FROM secrets WHERE id = :source)", "host = 'b.other.test'"]
)
def test_a_ciphertext_does_not_open_in_another_row_or_for_another_host(org, stack, change):
    client = org[1]
    source, target = (client.secrets.set(name, name, host="a.secret.test") for name in ("source", "target"))
    with closing(sqlite3.connect(stack.home.path / "gateway/gateway.db", timeout=60)) as database, database:
        database.execute(
            f"UPDATE secrets SET {change} WHERE id = :target", {"source": source.id, "target": target.id}
        )
    with pytest.raises(ServerError) as refusal:
        client.sandboxes.create(egress={"secrets": ["target"]})
    assert refusal.value.code == "secret_corrupt"


def read_if_there(path):
    with suppress(FileNotFoundError):
        return path.read_bytes()
    return b""


def found_in_machine(sandbox, texts):
    """Searches the VMM's large mappings, which are the guest's RAM, and the disks that it can write."""
    found = set()

    def search(file, start, end):
        for offset in range(start, end, 16 << 20):
            with suppress(OSError):
                data = os.pread(file.fileno(), min(end - offset, (16 << 20) + 64), offset)
                found.update(text for text in texts if text.encode() in data)

    for process in map(psutil.Process, leaks.vmm_pids(sandbox.id)):
        with open(f"/proc/{process.pid}/mem", "rb", 0) as memory:
            for mapping in process.memory_maps(grouped=False):
                start, end = (int(bound, 16) for bound in mapping.addr.split("-"))
                if end - start >= 128 << 20 and mapping.perms.startswith("rw-"):
                    search(memory, start, end)
        for disk in process.open_files():
            if disk.mode == "r+":
                with open(f"/proc/{process.pid}/fd/{disk.fd}", "rb", 0) as file:
                    for start, end in extents(file.fileno()):
                        search(file, start, end)
    return [text for text in texts if text in found]


def extents(descriptor):
    end = 0
    with suppress(OSError):
        while True:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
            yield start, (end := os.lseek(descriptor, start, os.SEEK_HOLE))

"""The chart on a real cluster. Only `make test-kubernetes`, which builds the images, runs this.

The tests share one install and two guests, and run in order.
"""

import secrets
from pathlib import Path

import pytest

from stockade import StockadeError
from tests.harness.postgres import running_postgres
from tests.harness.programs import PATIENCE, eventually
from tests.kubernetes.cluster import NODE, running_cluster
from tests.kubernetes.release import HOST, Release
from tests.templates.test_builds import IMAGE, LOGIN, registry  # noqa: F401

pytestmark = pytest.mark.timeout(1800)
SETTINGS = ("vm/overcommit_memory", "kernel/panic", "kernel/panic_on_oops", "net/netfilter/nf_conntrack_max")
FIRST_MARK = "head -c 8M /dev/urandom >/dev/shm/mark; md5sum /dev/shm/mark"
MARK = "md5sum /dev/shm/mark"


@pytest.fixture(scope="module")
def release(internet, s3):
    before = [Path("/proc/sys", name).read_text() for name in SETTINGS]
    with running_postgres() as postgres, running_cluster() as cluster:
        release = Release(cluster, internet, postgres, s3)
        release.install()
        release.connect()
        yield release
    assert [Path("/proc/sys", name).read_text() for name in SETTINGS] == before


@pytest.fixture(scope="module")
def guests(release, internet):
    """A lasting sandbox, one that is restored from its snapshot, and the digest of a file in their memory."""
    create = release.client.sandboxes.create
    lasting = create("base", ttl_seconds=3600, on_expiry="hibernate", egress={"allow": ["site.test"]})
    mark = lasting.exec(FIRST_MARK).check().stdout
    return lasting, create(from_snapshot=lasting.snapshot().id, ttl_seconds=3600), mark


def patiently(call):
    """The first calls after a roll may meet a connection that is being made again."""

    def attempt():
        try:
            return [call()]
        except StockadeError as error:
            if error.status not in (None, 503):
                raise
            return None

    return eventually(attempt, "the install to answer")[0]


def vmms(release):
    return sorted(release.cluster.on_node("pgrep", "--full", "^[^ ]*qemu-system", check=False).split())


def assert_untouched(release, guests, before):
    assert vmms(release) == before
    for sandbox in guests[:2]:
        assert patiently(sandbox.refresh).status == "running"
        assert patiently(lambda: sandbox.exec("echo alive")).stdout == "alive\n"  # noqa: B023


def replaced(release, component, old):
    pods = release.pods(component)
    fresh = [pod["metadata"]["uid"] for pod in pods] != [pod["metadata"]["uid"] for pod in old]
    return (
        fresh and len(pods) == 1 and any(c["ready"] for c in pods[0]["status"].get("containerStatuses", ()))
    )


def test_a_sandbox_runs_and_another_is_restored_lazily(release, guests):
    assert guests[0].refresh().host == HOST
    maps = [release.cluster.on_node("cat", f"/proc/{pid}/maps") for pid in vmms(release)]
    assert sorted("/pages/" in each for each in maps) == [False, True]


@pytest.mark.parametrize(
    "workload",
    [
        "daemonset/hostd",
        "daemonset/netd",
        "daemonset/snapshotd",
        "deployment/auditd",
        "deployment/gateway",
        f"deployment/node-{HOST}",
    ],
)
def test_a_roll_ends_and_hibernates_nothing(release, guests, workload):
    component = workload.partition("/")[2]
    before, old = vmms(release), release.pods(component)
    release.cluster.kubectl("rollout", "restart", workload.replace("/", "/stockade-"))
    release.cluster.wait_for_roll(workload.replace("/", "/stockade-"))
    eventually(lambda: replaced(release, component, old), "the old pod to go")
    assert_untouched(release, guests, before)


def test_after_the_rolls_guests_have_their_memory_and_their_network(guests, internet):
    lasting, restored, mark = guests
    assert [lasting.exec(MARK).stdout, restored.exec(MARK).stdout] == [mark, mark]  # Its first read of these.
    sites = [internet.serve(name) for name in ("site.test", "other.test")]
    for site in sites:
        lasting.exec(["python3", "-c", f"import urllib.request as r; r.urlopen('{site.url}', timeout=30)"])
    assert [len(site.requests) for site in sites] == [1, 0]


def test_an_upgrade_ends_and_keeps_the_first_keys(release, guests):
    before, keys = vmms(release), release.cluster.get("secret", "stockade-first-keys")["data"]
    old, pages = release.pods("snapshotd"), release.pods("pageserver")
    release.helm("upgrade", "--set=settings.snapshotd.cache_mib=4096", "--wait=legacy")
    eventually(lambda: replaced(release, "snapshotd", old), "snapshotd to take its new settings")
    assert not replaced(release, "pageserver", pages)
    assert release.cluster.get("secret", "stockade-first-keys")["data"] == keys
    assert_untouched(release, guests, before)


def test_the_page_servers_pod_goes_only_once_no_guest_needs_it(release, guests):
    _, restored, mark = guests
    old = release.pods("pageserver")
    release.cluster.kubectl("delete", "pod", old[0]["metadata"]["name"], "--timeout=8s", check=False)
    assert "deletionTimestamp" in release.pods("pageserver")[0]["metadata"]
    assert restored.exec(f"echo 3 >/proc/sys/vm/drop_caches; {MARK}").stdout == mark
    restored.delete()
    eventually(lambda: replaced(release, "pageserver", old), "a new page server")


def test_a_drain_hibernates_lasting_sandboxes_and_closes_the_host_until_it_is_undone(release, guests):
    lasting, _, mark = guests
    kubectl = release.cluster.kubectl
    # The gateway and auditd stay, as they would on their own nodes.
    others = "--pod-selector=app.kubernetes.io/component notin (gateway, auditd)"
    kubectl("drain", NODE, others, "--ignore-daemonsets", f"--timeout={300 * PATIENCE:.0f}s")
    assert vmms(release) == []
    eventually(lambda: lasting.refresh().status == "hibernated", "the gateway to say so", 10)

    # hostd closes itself for a minute after saving. One that has just started has forgotten that.
    old = release.pods("hostd")
    kubectl("delete", "pod", old[0]["metadata"]["name"])
    eventually(lambda: replaced(release, "hostd", old), "a new hostd")
    eventually(lambda: release.operator.hosts.list()[0].connected, "the gateway to hear from it")
    with pytest.raises(StockadeError, match="shutting down"):
        release.client.sandboxes.create("base")

    kubectl("uncordon", NODE)
    release.cluster.wait_for_roll(f"deployment/stockade-node-{HOST}")
    assert patiently(lambda: lasting.exec(MARK)).stdout == mark
    lasting.delete()


def test_the_gateways_pod_pulls_builds_and_has_a_scanner(release, registry):  # noqa: F811
    word = secrets.token_hex(8)
    dockerfile = f"FROM {IMAGE}\nRUN echo {word} >/built\n"
    release.client.templates.build("built", dockerfile=dockerfile, memory_mb=256, **LOGIN)
    with release.client.sandboxes.create("built") as sandbox:
        assert sandbox.exec("cat /built").stdout == f"{word}\n"
    in_pod = ("exec", "deployment/stockade-gateway", "--container=gateway", "--")
    assert "osv-scanner version" in release.cluster.kubectl(*in_pod, "osv-scanner", "--version")
    status = release.cluster.kubectl(*in_pod, "cat", "/proc/1/status")
    assert {"Seccomp:\t2", "NoNewPrivs:\t1", f"CapEff:\t{0:016}"} <= set(status.splitlines())


def test_without_the_quota_this_cluster_refuses_the_priority_class_as_gke_does(release):
    trial = ["run", "trial", "--image=none", "--dry-run=server"]
    trial.append('--overrides={"spec": {"priorityClassName": "system-node-critical"}}')
    release.cluster.kubectl(*trial)
    release.cluster.kubectl("delete", "resourcequota", "stockade-hosts")
    with pytest.raises(AssertionError, match="insufficient quota to match these scopes"):
        release.cluster.kubectl(*trial)

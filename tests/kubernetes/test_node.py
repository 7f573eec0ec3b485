"""What lets guests outlive the daemons' pods, and what saves them from a node's end. It needs no cluster."""

import os
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from stockade_deploy.kubernetes.node import copy_identity, node_is_going
from stockade_hostd.host.admission import Admission
from stockade_hostd.host.cgroups import Cgroup
from stockade_hostd.host.layout import Layout
from stockade_hostd.settings import HostdSettings
from stockade_protos.snapshot.v1.store_pb2 import ReleaseRequest
from stockade_services.errors import Unavailable
from stockade_services.home import Home
from stockade_services.keys.root import FileRootKey, KeyRefused
from tests.harness import sealed_network
from tests.harness.programs import PATIENCE, running
from tests.snapshotd.bundles import MIB, noise, open_memory, save, sealed

DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


def disrupted(status):
    return {
        "conditions": [{"type": "Ready", "status": "True"}, {"type": "DisruptionTarget", "status": status}]
    }


@pytest.mark.parametrize(
    ("status", "pod", "going"),
    [
        pytest.param(200, {"metadata": DELETED, "status": {}}, False, id="a roll"),
        pytest.param(200, {"metadata": DELETED, "status": disrupted("False")}, False, id="an old eviction"),
        pytest.param(404, {}, False, id="a forced delete"),
        pytest.param(200, {"metadata": DELETED, "status": disrupted("True")}, True, id="a drain"),
        pytest.param(200, {"metadata": {}, "status": {}}, True, id="a shutdown"),
        pytest.param(503, {}, True, id="no answer"),
    ],
)
def test_only_the_nodes_end_hibernates(status, pod, going):
    server = httpx.MockTransport(lambda _: httpx.Response(status, json=pod))
    assert node_is_going(httpx.Client(base_url="https://api.test", transport=server), "pod") is going


def test_a_renewed_identity_reaches_the_node_and_stays_private(tmp_path):
    secret, copy = tmp_path / "secret", tmp_path / "identity"
    (secret / "..data").mkdir(parents=True)
    (secret / "hostd.pem").symlink_to("..data/hostd.pem")
    for content in ("first", "renewed"):
        (secret / "..data/hostd.pem").write_text(content)
        copy_identity(secret, copy)
        assert [(f.name, f.read_text(), f.stat().st_mode & 0o777) for f in copy.iterdir()] == [
            ("hostd.pem", content, 0o600)
        ]


def test_a_drained_host_refuses_machines_and_reports_no_room(tmp_path):
    class Empty:
        present = list

    layout = Layout(Home(tmp_path))
    layout.drained = tmp_path / "drained"
    admission = Admission(HostdSettings(home=Home(tmp_path)), layout, Empty())
    admission.check(1, 1)
    layout.drained.touch()
    assert admission.room().memory_available_mib == 0
    with pytest.raises(Unavailable, match="shutting down"):
        admission.check(1, 1)


def test_a_root_key_that_is_mounted_read_only_works_and_says_why_it_is_not_rotated(tmp_path):
    sealed_network.require()
    root = FileRootKey(tmp_path / "root.key")
    wrapped = root.wrap(bytes(32), "org_a")
    subprocess.run(["mount", "--bind", "-o", "ro", tmp_path, tmp_path], check=True)
    try:
        with pytest.raises(KeyRefused, match="read-only"):
            root.rotate()
        assert root.unwrap(wrapped, "org_a") == bytes(32)
    finally:
        subprocess.run(["umount", tmp_path], check=True)


def test_a_vmm_leaves_the_groups_by_which_a_container_is_killed():
    pod = Path(f"/sys/fs/cgroup/devices/stockade-test-{os.getpid()}")
    if not pod.parent.exists():
        pytest.skip("with cgroup v2 a process is in one group only")
    pod.mkdir()
    try:
        with running(["sleep", "60"], os.devnull) as vmm:
            (pod / "cgroup.procs").write_text(str(vmm.pid))
            Cgroup(1, "unused", "unused").detach(vmm.pid)
            assert (pod / "cgroup.procs").read_text() == "" and vmm.poll() is None
    finally:
        pod.rmdir()


def test_a_page_server_of_its_own_outlasts_snapshotd_and_ends_only_when_idle(run_snapshotd, tmp_path):
    with run_snapshotd() as snapshotd:
        snapshotd.teardown()
        snapshotd.env |= {"STOCKADE_SNAPSHOTD_RUNS_PAGE_SERVER": "false", "FUSE_LIBRARY_NAME": "fuse3"}
        command = [sys.executable, "-m", "stockade_snapshotd.pageserver"]
        with running(command, snapshotd.log, 9, env=snapshotd.env) as server:
            snapshotd.start()
            snapshotd.process.terminate()
            snapshotd.process.wait(60)
            snapshotd.start()
            snapshot, memory = sealed(), noise(MIB)
            save(snapshotd, snapshot, memory, tmp_path)
            served = Path(open_memory(snapshotd, snapshot, "guest"))
            server.terminate()
            with pytest.raises(subprocess.TimeoutExpired):
                server.wait(1.5)
            assert served.read_bytes() == memory
            snapshotd.stub.Release(ReleaseRequest(holder="guest"))
            assert server.wait(20 * PATIENCE) == 0

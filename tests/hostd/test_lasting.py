"""Crashes, patches and volumes in use, as hostd handles them. tests/system has the same through the API."""

import os
import shutil
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from stockade_protos.host.v1 import host_pb2 as pb
from stockade_protos.snapshot.v1.store_pb2 import KIND_VOLUME, Access
from stockade_services import errors
from tests.harness.markers import files_holding
from tests.harness.programs import eventually
from tests.hostd.rig import sealed

ENV_KEY = os.urandom(32)


def crash(rig, sandbox_id):
    """Kills its VMM, and hibernates what is left as a gateway would."""
    os.kill(rig.get(sandbox_id).vmm_pid, signal.SIGKILL)
    eventually(lambda: rig.get(sandbox_id).hibernation_due == "crashed")
    with pytest.raises(errors.Conflict, match="has crashed"):
        rig.run(sandbox_id, "true")
    image = sealed()
    return rig.call(
        "HibernateSandbox", sandbox_id=sandbox_id, snapshot=image, reason="crashed"
    ).sandbox, image


def test_a_crashed_sandbox_boots_from_a_full_disk_with_its_environment_and_restarts_only_so_often(rig):
    token = os.urandom(8).hex()
    image = rig.register(
        disk_mb=64, start_command="echo started >> /dev/shm/starts", ready_command="test -s /dev/shm/starts"
    ).ref
    sandbox = rig.create(image, env={"TOKEN": token}, env_key=ENV_KEY)
    assert "jbd2" in rig.run(sandbox.id, "cat /proc/[0-9]*/comm"), "the scratch disk has no journal"
    rig.run(
        sandbox.id, "echo gone > /dev/shm/note; echo 10.9.9.9 mine >> /etc/hosts; cat /dev/zero > /fill; sync"
    )
    first, disk = crash(rig, sandbox.id)
    assert first.restart
    assert rig.event("sandbox.stopped", sandbox.id)["details"]["memory_lost"] is True
    rig.stack.assert_gone(sandbox.id)

    woken = rig.create(image, disk, wake=True, id=sandbox.id, env_key=ENV_KEY)
    assert (woken.memory_lost, woken.reboots, woken.created_at) == ("crashed", 1, sandbox.created_at)
    assert rig.event("sandbox.woken", sandbox.id)["details"]["memory_lost"] == "crashed"
    seen = rig.run(
        sandbox.id, "rm /fill && echo $TOKEN $(hostname) $(ls /dev/shm) $(grep -c mine /etc/hosts)"
    )
    assert seen.split() == [token, sandbox.id, "starts", "1"]
    assert files_holding(token.encode(), rig.home.path / "hostd") == []

    rig.run(sandbox.id, "echo again > /dev/shm/note")
    (child,) = rig.call("ForkSandbox", sandbox_id=sandbox.id, image=image, children=[rig.spec()]).children
    assert rig.run(child.id, "cat /dev/shm/note") == "again\n"
    assert not crash(rig, sandbox.id)[0].restart


@contextmanager
def qemu_patched_to(rig, version, refusing_state=False):
    """hostd on a QEMU that calls itself that version."""
    real = shutil.which("qemu-system-x86_64")
    refusal = 'case "$*" in *-incoming*) [ "$(ls -l /proc/$$/fd | grep -c /pages/)" = 0 ] || exit 1 ;; esac'
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        program = Path(directory, "qemu")
        program.write_text(
            f'#!/bin/sh\n[ "$1" != --version ] || exec echo "QEMU emulator version {version}"\n'
            f'{refusal if refusing_state else ""}\nexec {real} "$@"\n'
        )
        program.chmod(0o755)
        rig.stack.stop("hostd")
        rig.stack.environment["STOCKADE_HOSTD_QEMU"] = str(program)
        try:
            rig.stack.start("hostd")
            yield
        finally:
            del rig.stack.environment["STOCKADE_HOSTD_QEMU"]
            rig.stack.stop("hostd")
            rig.stack.start("hostd")


def test_memory_outlives_a_patch_and_a_wake_boots_from_disk_if_the_patched_vmm_refuses_it(rig):
    host = rig.call("GetHost").host
    if not host.boundary.startswith("qemu"):
        pytest.skip("it patches QEMU, and this host runs Firecracker")
    sandbox, images = rig.create(), [sealed(), sealed()]
    rig.run(sandbox.id, "echo memory > /dev/shm/note; echo disk > /note")
    rig.call("SnapshotSandbox", sandbox_id=sandbox.id, snapshot=images[0])
    rig.call("HibernateSandbox", sandbox_id=sandbox.id, snapshot=images[1])
    patch = f"{host.vmm_version.rpartition('.')[0]}.999"

    with qemu_patched_to(rig, patch):
        copy = rig.create(snapshot=images[0])
        assert (copy.memory_lost, rig.run(copy.id, "cat /dev/shm/note /note")) == ("", "memory\ndisk\n")
    with qemu_patched_to(rig, patch, refusing_state=True):
        assert rig.create(id=sandbox.id, snapshot=images[1], wake=True).memory_lost == "incompatible_host"
        assert rig.run(sandbox.id, "ls /dev/shm; cat /note") == "disk\n"


def test_a_volume_in_use_is_stored_as_what_changed_and_each_state_opens_whole(rig):
    key = sealed(KIND_VOLUME, id="busy")

    def state(version):
        access = Access(ref=key.ref, key=key.key)
        access.ref.version = version
        return access

    def store(version, latest):
        request = {"volume_id": "busy", "store_as": state(version), "latest_version": latest}
        return rig.call("StoreVolume", sandbox_id=writer.id, **request)

    def read(version):
        volume = pb.Volume(id="busy", content=state(version), mount_path="/data", read_only=True)
        rig.call("AttachVolume", sandbox_id=reader.id, volume=volume)
        seen = rig.run(reader.id, "cd /data; md5sum *")
        rig.call("DetachVolume", sandbox_id=reader.id, volume_id="busy")
        return seen

    def write(line):
        return rig.run(writer.id, f"cd /data; {line}; md5sum *")

    writer = rig.create(volumes=[pb.Volume(id="busy", size_bytes=64 << 20, mount_path="/data")])
    reader = rig.create()
    first_files = write("head -c 8M /dev/urandom > large; head -c 1M /dev/urandom > doomed")
    whole = store("1", "")
    idle = store("idle", "1")  # A new ext4 goes on writing its inode tables by itself for a while.
    assert idle.stored_bytes < 1 << 20
    latest = "idle" if idle.stored else "1"
    second_files = write("rm doomed; echo new > small")
    difference = store("2", latest)
    assert (whole.base_version, difference.base_version) == ("", "1")
    assert difference.stored_bytes < 1 << 20 < 9 << 20 < whole.stored_bytes
    write("echo later > small")
    assert store("2", latest) == difference
    assert (read("1"), read("2")) == (first_files, second_files)
    # The caller never heard of "2", so nothing may build on what the host remembers.
    assert store("3", latest).base_version == ""
    rig.call("DetachVolume", sandbox_id=writer.id, volume_id="busy")

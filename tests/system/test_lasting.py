"""What was asked to last outlives a shutdown, a patch, a crash, a power cut and a neighbour's writes."""

import os
import shutil
import signal
import subprocess
from datetime import UTC, datetime

import e2b
import psutil
import pytest

from stockade import Conflict, DiskFull
from tests.harness import leaks
from tests.harness.disks import loop_disk
from tests.harness.programs import PATIENCE, eventually
from tests.harness.stack import running_stack

RESERVE = 256 << 20
DATA = {"name": "data", "mount_path": "/data"}


@pytest.fixture(scope="module")
def disk():
    with loop_disk(1600) as made:
        yield made


@pytest.fixture(scope="module")
def site(disk):
    with running_stack({"STOCKADE_GATEWAY_VOLUMES__STORE_SECONDS": "4"}, parent=disk.path) as stack:
        yield stack


@pytest.fixture
def client(site):
    """An org whose sandboxes are deleted afterwards."""
    org, client = site.new_org(allow_persistent=True)
    client.key = org.api_key
    yield client
    for sandbox in client.sandboxes.list():
        sandbox.delete()


def run(sandbox, line):
    result = sandbox.exec(line, user="root")
    assert result.exit_code == 0, result.stderr
    return result.stdout


def cut_power(site, disk):
    """Ends all that a power cut would: unflushed writes, the install's processes and its files in memory."""
    disk.cut_power()
    try:
        for pid in leaks.install_pids(site.home):
            os.kill(pid, signal.SIGKILL)
        eventually(lambda: not leaks.install_pids(site.home))
        subprocess.run(["umount", "--lazy", site.home.run / "hostd", site.home.run / "pages"], check=True)
    finally:
        disk.unmount()
        disk.mount()


def test_a_power_cut_loses_nothing_that_a_guest_had_flushed(site, disk, client):
    client.volumes.create("data", size_mb=32)
    sandbox = client.sandboxes.create(persistent=True, env={"COLOUR": "red"}, volumes=[DATA])
    brief = client.sandboxes.create(ttl_seconds=600)
    noise = "head -c 1M /dev/urandom | dd status=none conv=fsync of="
    sums = run(sandbox, f"{noise}/file; {noise}/data/file; md5sum /file /data/file")
    (disk.path / "unflushed").write_bytes(b"only in the host's memory")

    cut_power(site, disk)
    assert not any(path.read_bytes() for path in disk.path.glob("unflushed"))
    site.up()

    stopped = site.wait_for_event("sandbox.stopped", client.key, resource=sandbox.id)
    assert stopped["details"]["cause"] == "host_crashed"
    eventually(lambda: sandbox.refresh().reboots, "it to boot again by itself")
    assert sandbox.info.memory_lost == "crashed"
    assert run(sandbox, "md5sum /file /data/file; echo $COLOUR") == f"{sums}red\n"
    assert (
        site.wait_for_event("sandbox.destroyed", client.key, resource=brief.id)["outcome"]["reason"]
        == "crashed"
    )


def test_a_volume_whose_host_is_given_up_has_what_it_had_when_it_was_last_stored(site, client):
    client.volumes.create("data", size_mb=32)
    writer = client.sandboxes.create(volumes=[DATA])
    for name in ("first", "second"):
        run(writer, f"echo {name} >> /data/log")
        written = datetime.now(UTC)
        eventually(lambda at=written: (client.volumes.get("data").stored_at or at) > at, "it to be stored")
    client.volumes.detach("data", writer.id, force=True)
    assert run(client.sandboxes.create(volumes=[DATA]), "cat /data/log") == "first\nsecond\n"


def test_a_sandbox_boots_again_after_its_page_server_dies_and_after_a_reboot_and_when_asked(site, client):
    sandbox = client.sandboxes.create(ttl_seconds=3600, on_expiry="hibernate")
    run(sandbox, "head -c 16M /dev/urandom > /dev/shm/noise; echo kept > /note")
    sandbox.hibernate()
    assert sandbox.wake().memory_lost is None
    (server,) = (
        p for p in map(psutil.Process, leaks.install_pids(site.home)) if "pageserver" in " ".join(p.cmdline())
    )
    server.kill()
    with pytest.raises(Conflict, match="keeping its files"):
        run(sandbox, "md5sum /dev/shm/noise")
    eventually(lambda: sandbox.refresh().reboots == 1, "it to boot again by itself")

    with pytest.raises(Conflict, match="keeping its files"):
        run(sandbox, "echo more >> /note; /.stockade/agent/busybox reboot -f")
    assert run(sandbox, "cat /note; echo unflushed > /note; touch /dev/shm/note") == "kept\nmore\n"

    at_e2b = {
        "api_url": site.url,
        "sandbox_url": site.url,
        "api_key": client.key,
        "request_timeout": 120 * PATIENCE,
    }
    e2b.Sandbox.pause(sandbox.id, keep_memory=False, **at_e2b)
    woken = sandbox.wake()
    assert (woken.memory_lost, woken.reboots) == ("not_kept", 3)
    assert run(sandbox, "cat /note; ls /dev/shm; touch /dev/shm/note") == "unflushed\n"
    sandbox.hibernate()
    assert sandbox.wake(keep_memory=False).memory_lost == "not_kept"
    assert run(sandbox, "cat /note; ls /dev/shm") == "unflushed\n"


def test_a_guest_that_fills_the_disk_is_paused_and_nobody_else_suffers(site, disk, client):
    _, others = site.new_org()
    others.volumes.create("data", size_mb=32)
    hog, filler = client.sandboxes.create(), disk.path / "filler"
    with filler.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(disk.path).free - RESERVE - (200 << 20))
    with site.sandbox(client=others, volumes=[DATA]) as neighbour:
        with pytest.raises(DiskFull, match="filling the host's disk"):
            run(hog, "dd if=/dev/zero of=/fill bs=1M count=600 conv=fsync")
        assert shutil.disk_usage(disk.path).free > RESERVE
        assert (
            run(neighbour, "head -c 1M /dev/zero | dd status=none conv=fsync of=/data/file && echo ok")
            == "ok\n"
        )
        with site.sandbox(client=others) as newcomer:
            assert run(newcomer, "echo ok") == "ok\n"
        with pytest.raises(DiskFull):
            hog.resume()
        paused = site.wait_for_event("sandbox.paused", client.key, resource=hog.id)
        assert paused["outcome"]["reason"] == "disk_full"
        filler.unlink()
        site.wait_for_event("sandbox.resumed", client.key, resource=hog.id)
        assert run(hog, "echo ok") == "ok\n"


def test_down_saves_what_lasts_and_what_it_cannot_save_keeps_its_disk(site, client):
    lasting = [
        client.sandboxes.create(persistent=True),
        client.sandboxes.create(ttl_seconds=600, on_expiry="hibernate"),
    ]
    brief = client.sandboxes.create(ttl_seconds=600)
    for sandbox in lasting:
        run(sandbox, "hostname > /dev/shm/note")

    said = site.cli("down").stderr
    assert "Hibernating sandboxes: 2 of 2" in said and "2 saved, 1 destroyed." in said, said
    site.up()
    assert run(lasting[0], "cat /dev/shm/note; echo unflushed > /note") == f"{lasting[0].id}\n"
    assert (
        site.wait_for_event("sandbox.destroyed", client.key, resource=brief.id)["outcome"]["reason"]
        == "host_shutdown"
    )

    site.stop("gateway")
    outcome = site.down()
    assert (outcome.saved, outcome.kept, outcome.destroyed) == (0, 1, 0)
    site.up()
    eventually(lambda: lasting[0].refresh().status == "hibernated")
    assert run(lasting[0], "cat /note") == "unflushed\n"

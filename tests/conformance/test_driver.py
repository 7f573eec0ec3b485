"""What hostd relies on in a driver, shown on real guests."""

import asyncio
import dataclasses
import os
import secrets
import socket
from pathlib import Path

import pytest

from stockade_guest import images
from stockade_hostd.guest.client import Guest
from stockade_hostd.host import sparse
from stockade_hostd.vmm import pages
from stockade_hostd.vmm.protocol import CONSOLE_LIMIT_BYTES, Disk, MemoryPatch, RestoreSource
from stockade_hostd.vmm.trial import trial_boot
from stockade_protos.host.v1.guest_pb2 import Command, ExecRequest
from stockade_services import guest_network
from stockade_services.errors import StockadeError
from stockade_services.home import Home
from tests.conformance.bench import WAIT, Saved, ends, vmm_pids
from tests.harness.programs import PATIENCE


def status(path):
    rows = (line.partition(":") for line in Path(path, "status").read_text().splitlines())
    return {name: value.split() for name, _, value in rows}


async def snapshot(bench, running, parent):
    """Saves a running machine as hostd does, and lets it carry on."""
    directory = bench.directory / secrets.token_hex(4)
    directory.mkdir()
    saved = Saved(directory / "state", directory / "memory", directory / "scratch")
    machine = running.machine
    await machine.pause()
    running.guest.reset()
    await machine.save_state(saved.state)
    sparse.clone(parent.memory, saved.memory)
    regions = machine.ram()
    changed = pages.private_pages(machine.pid, regions)
    with open(f"/proc/{machine.pid}/mem", "rb", 0) as ram, saved.memory.open("r+b", 0) as memory:
        for region in regions:
            for address, offset, length in region.addresses(changed):
                os.pwrite(memory.fileno(), os.pread(ram.fileno(), length, address), offset)
    saved.memory.chmod(0o444)
    sparse.clone(running.spec.workspace.directory / "scratch", saved.scratch)
    await machine.resume()
    return saved, changed


async def test_the_trial_boot_passes_and_leaves_nothing(bench):
    home = Home(bench.directory / "home")
    await trial_boot(bench.driver, home, WAIT)
    assert not list(home.state("hostd").iterdir())
    assert not list(Path("/sys/fs/cgroup").glob(f"**/stockade-{home.instance}"))
    assert not home.run.exists()


def test_the_initramfs_leaves_the_last_page_of_ram_to_the_firmware():
    assert images.boot_artifacts().initramfs.stat().st_size % pages.PAGE_BYTES == 0


async def test_clones_of_one_bake_share_no_memory_and_no_disk(bench, baked):
    before = baked.memory.stat().st_mtime_ns, baked.scratch.stat().st_mtime_ns
    first, second = await asyncio.gather(bench.restore(baked), bench.restore(baked))
    await first.run("echo first | tee /dev/shm/mark > /mark; sync")
    assert await second.run("ls /dev/shm/mark /mark 2>/dev/null | wc -l") == "0"
    assert await first.run("cat /dev/shm/mark /mark") == "first\nfirst"
    assert await first.run("uname -r") != os.uname().release
    assert (baked.memory.stat().st_mtime_ns, baked.scratch.stat().st_mtime_ns) == before


async def test_a_restored_guest_does_not_run_until_it_is_resumed(bench, baked):
    running = await bench.restore(baked, resume=False)
    machine = running.machine
    # Firecracker's devices are live after a load, and may yet write to their rings.
    ceiling = pages.private_pages(machine.pid, machine.ram()).size_bytes + 8 * pages.PAGE_BYTES
    await asyncio.sleep(0.5)
    assert pages.private_pages(machine.pid, machine.ram()).size_bytes <= ceiling
    await machine.resume()
    assert await running.run("echo awake") == "awake"
    assert pages.private_pages(machine.pid, machine.ram()).size_bytes > ceiling


async def test_the_vmm_is_confined(bench, baked):
    running = await bench.restore(baked)
    workspace, process = running.spec.workspace, Path(f"/proc/{running.machine.pid}")
    threads = [status(task) for task in (process / "task").iterdir()]
    assert len(threads) >= 3
    for thread in threads:
        if thread["Name"][0].startswith("kvm-"):  # Newer kernels run KVM's own workers as the VMM's threads.
            continue
        assert thread["Uid"] == thread["Gid"] == [str(workspace.uid)] * 4
        assert thread["CapEff"] == thread["CapPrm"] == ["0" * 16]
        assert (thread["Seccomp"], thread["NoNewPrivs"]) == (["2"], ["1"])
    assert (process / "ns/net").stat().st_ino == running.spec.network.namespace.stat().st_ino
    assert (process / "ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    for directory in workspace.cgroup.directories:
        assert str(running.machine.pid) in (directory / "cgroup.procs").read_text().split()


async def test_the_guest_is_offered_no_virtualization(bench, baked):
    running = await bench.restore(baked)
    await running.run("grep -qw sse2 /proc/cpuinfo && ! grep -qwE 'vmx|svm' /proc/cpuinfo")


async def test_pause_stops_the_guest_and_new_connections_work_after_it(bench, baked):
    running = await bench.restore(baked)
    machine, scratch = running.machine, running.spec.workspace.directory / "scratch"
    await running.guest.start("while :; do echo $((n+=1)) > /count; sync /count; done", user="root")
    await running.run("until [ -s /count ]; do sleep 0.1; done")
    await machine.pause()
    await machine.pause()
    written = scratch.stat().st_mtime_ns
    await asyncio.sleep(1)
    assert scratch.stat().st_mtime_ns == written
    await machine.resume()
    await machine.resume()
    running.guest.reset()
    assert await running.run("echo again") == "again"
    async with asyncio.timeout(WAIT):
        while scratch.stat().st_mtime_ns == written:
            await asyncio.sleep(0.05)


async def test_memory_disk_and_processes_survive_generations_of_snapshots(bench, baked):
    running, saved = await bench.restore(baked), baked
    await running.guest.start("exec sleep 12345", user="root")
    for generation in range(3):
        await running.run(f"echo {generation} | tee -a /dev/shm/memory >> /disk")
        saved, _ = await snapshot(bench, running, saved)
        await running.run("echo parent | tee -a /dev/shm/memory >> /disk")
        await running.machine.kill()
        running = await bench.restore(saved)
    seen = await running.run("sync; echo 3 > /proc/sys/vm/drop_caches; cat /dev/shm/memory /disk")
    assert seen.split() == list("012012")
    assert await running.run("cat /proc/[0-9]*/comm 2>/dev/null | grep -cx sleep") == "1"


async def test_a_patch_is_laid_over_memory_or_refused(bench, baked):
    running = await bench.restore(baked)
    await running.run("echo patched > /dev/shm/mark")
    saved, changed = await snapshot(bench, running, baked)
    assert 0 < changed.size_bytes < baked.memory.stat().st_size / 2
    patched = bench.restore(
        dataclasses.replace(saved, memory=baked.memory), patch=MemoryPatch(saved.memory, changed)
    )
    if bench.driver.accepts_patch:
        assert await (await patched).run("cat /dev/shm/mark") == "patched"
    else:
        with pytest.raises(StockadeError, match="patch"):
            await patched


async def test_a_busy_guest_and_its_clone_both_answer_after_a_snapshot(bench, baked):
    running = await bench.restore(baked)
    stream = asyncio.create_task(running.guest.run("while :; do seq 2000; done", timeout=WAIT))
    for _ in range(3):
        await asyncio.sleep(0.3)
        saved, _ = await snapshot(bench, running, baked)
        assert await running.run("echo parent") == "parent"
    stream.cancel()
    await asyncio.wait([stream])
    await running.machine.kill()
    assert await (await bench.restore(saved)).run("echo clone") == "clone"


async def test_a_guest_that_writes_to_a_connection_which_ended_during_a_pause_answers(bench, baked):
    running = await bench.restore(baked)
    started = running.guest.processes.start("proc_busy", ExecRequest(command=Command(argv=["yes"])))
    while not (await anext(started)).HasField("output"):
        pass
    saved, _ = await snapshot(bench, running, baked)
    await started.aclose()
    clone = await bench.restore(saved, resume=False)
    await clone.machine.resume()
    await asyncio.sleep(1)  # Each goes on writing, to nobody.
    assert (await running.run("echo parent"), await clone.run("echo clone")) == ("parent", "clone")


async def test_the_first_call_after_a_save_is_never_cut_off(bench, baked):
    """The guest is saved as it takes in a connection's end, which is how each bake is made."""
    running = await bench.restore(baked)
    for delay in (0, 0.001, 0.005):
        await running.guest.set_clock()
        running.guest.reset()
        await asyncio.sleep(delay * PATIENCE)
        saved, _ = await snapshot(bench, running, baked)
        clone = await bench.restore(saved)
        assert await clone.run("hostname") == clone.spec.workspace.id
        await clone.machine.kill()


async def test_the_guest_answers_after_a_save_that_failed(bench, baked):
    running = await bench.restore(baked)
    await running.machine.pause()
    running.guest.reset()
    with pytest.raises((OSError, StockadeError)):
        await running.machine.save_state(bench.directory / "no such directory" / "state")
    await running.machine.resume()
    assert await running.run("echo alive") == "alive"


async def test_a_disk_can_be_replaced_and_the_machine_still_saved(bench, baked):
    running = await bench.restore(baked)
    volume, blank = (running.spec.workspace.directory / name for name in ("large", "small"))
    volume.write_bytes(b"from the host\n".ljust(1 << 20, b"\0"))
    sparse.blank(blank, 4096)
    await running.machine.replace_disk(Disk("volume0", volume, read_only=False))
    await running.run("until [ $(cat /sys/block/vdb/size) = 2048 ]; do sleep 0.1; done")
    assert await running.run("head -n 1 /dev/vdb") == "from the host"
    await running.run("echo from the guest | dd of=/dev/vdb conv=fsync status=none")
    assert volume.read_bytes().startswith(b"from the guest\n")
    await running.machine.replace_disk(Disk("volume0", blank, read_only=False))
    await running.run("until [ $(cat /sys/block/vdb/size) = 8 ]; do sleep 0.1; done")
    assert volume.stat().st_nlink == 1
    saved, _ = await snapshot(bench, running, baked)
    assert await (await bench.restore(saved)).run("cat /sys/block/vdb/size") == "8"


async def test_the_shared_image_cannot_be_written(bench, baked):
    running = await bench.restore(baked)
    assert await running.run("cat /sys/block/vd[abcd]/ro") == "1\n0\n0\n1"


async def test_the_guests_frames_come_out_of_its_own_tap(bench, baked):
    running = await bench.restore(baked)
    with guest_network.entered(running.spec.network.namespace):
        listener = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(0x0806))
    with listener:
        listener.setblocking(False)
        await running.run(f"bash -c 'echo > /dev/udp/{guest_network.GATEWAY_ADDRESS}/9'")
        frame = await asyncio.wait_for(asyncio.get_running_loop().sock_recv(listener, 100), WAIT)
    assert frame[6:12].hex(":") == guest_network.GUEST_MAC


async def test_the_console_outlives_the_vmm(bench, baked):
    running = await bench.restore(baked)
    await running.run("(seq 2000; sleep 1; echo last words) > /dev/console")
    async with asyncio.timeout(WAIT):
        while b"last words" not in await running.machine.console():
            await asyncio.sleep(0.1)
    await running.machine.kill()
    console = await running.machine.console()
    assert b"last words" in console[-200:]
    assert b"1999\r\n2000\r\n" in console


@pytest.mark.soak
async def test_the_console_is_bounded(bench, baked):
    running = await bench.restore(baked)
    await running.run("echo first words > /dev/console")
    for _ in range(10):
        await running.run(f"yes {'y' * 99} | head -c {CONSOLE_LIMIT_BYTES // 8} > /dev/console")
    console = await running.machine.console()
    assert len(console) == CONSOLE_LIMIT_BYTES
    assert b"first words" not in console


@pytest.mark.parametrize("key", ["b", "c"], ids=["reboot", "panic"])
async def test_a_guest_that_stops_ends_its_vmm(bench, baked, key):
    running = await bench.restore(baked)
    await running.guest.start(f"sleep 1; echo {key} > /proc/sysrq-trigger", user="root")
    await ends(running.machine)
    assert not vmm_pids(running.spec.workspace)


@pytest.mark.parametrize("paused", [False, True], ids=["running", "paused"])
async def test_another_hostd_adopts_the_machine(bench, baked, new_driver, paused):
    spec = bench.spec(baked.scratch)

    async def first_hostd():
        machine = await (await new_driver()).restore(spec, RestoreSource(baked.state, baked.memory))
        await machine.resume()
        guest = Guest(machine.connect_agent)
        await guest.run("echo before > /dev/shm/mark", timeout=WAIT)
        await guest.close()
        if paused:
            await machine.pause()
        return machine.pid

    pid = await asyncio.to_thread(asyncio.run, first_hostd())
    running = bench.attend(spec, await bench.driver.adopt(spec.workspace))
    assert running.machine.pid == pid
    await running.machine.resume()
    assert await running.run("cat /dev/shm/mark") == "before"
    saved, _ = await snapshot(bench, running, baked)
    assert await (await bench.restore(saved)).run("cat /dev/shm/mark") == "before"
    await running.machine.kill()
    await running.machine.kill()
    assert await bench.driver.adopt(spec.workspace) is None


async def test_damaged_state_is_refused_and_leaves_no_process(bench, baked):
    damaged = bench.directory / "damaged"
    damaged.write_bytes(baked.state.read_bytes()[:1000])
    spec = bench.spec(baked.scratch)
    with pytest.raises(StockadeError):
        await bench.driver.restore(spec, RestoreSource(damaged, baked.memory))
    assert not vmm_pids(spec.workspace)


async def test_a_cancelled_restore_leaves_no_process(bench, baked):
    cancelled = 0
    for delay in (0, 0.002, 0.01, 0.03):
        spec = bench.spec(baked.scratch)
        start = asyncio.create_task(bench.driver.restore(spec, RestoreSource(baked.state, baked.memory)))
        await asyncio.sleep(delay * PATIENCE)
        start.cancel()
        await asyncio.wait([start])
        if start.cancelled():
            cancelled += 1
        else:
            await start.result().kill()
        assert not vmm_pids(spec.workspace)
    assert cancelled

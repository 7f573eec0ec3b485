"""What the driver says to Firecracker and its jailer. The conformance suite runs the real programs."""

import asyncio
import contextlib
import itertools
import json
import os
import socket
import subprocess
from dataclasses import replace
from datetime import date
from pathlib import Path

import pytest

from stockade_guest.agent.wire import VSOCK_PORT
from stockade_hostd.host.cgroups import Cgroup
from stockade_hostd.vmm.firecracker import api, jail, requests
from stockade_hostd.vmm.firecracker.limits import RateLimits
from stockade_hostd.vmm.firecracker.machine import FirecrackerMachine
from stockade_hostd.vmm.firecracker.output import Tail
from stockade_hostd.vmm.firecracker.release import Release
from stockade_hostd.vmm.process import VmmProcess
from stockade_hostd.vmm.protocol import Disk, MachineSpec, Network, Workspace
from stockade_hostd.vmm.qmp import VmmError

RELEASE = Release(Path("/opt/firecracker"), Path("/opt/jailer"), "1.15.1", date(2026, 9, 9))
NETWORK = Network(Path("/run/slot7"), "tap0", "06:00:00:00:00:02")
LIMITS = RateLimits(disk_mib_per_second=3, disk_operations_per_second=4, network_mib_per_second=5)


def workspace_in(directory, version=2):
    group = Cgroup(version, "stockade-home", "abc", directory / "cgroup")
    return Workspace("abc", directory, directory, 70001, group)


def spec_in(directory):
    disks = [Disk("rootfs", directory / "image", True), Disk("scratch", directory / "writes", False)]
    return MachineSpec(workspace_in(directory), 2, 512, disks, NETWORK)


@pytest.fixture
def made(tmp_path):
    made = jail.Jail(workspace_in(tmp_path), RELEASE)
    made.make()
    return made


@contextlib.asynccontextmanager
async def answering(made, reply):
    heard = []

    async def answer(reader, writer):
        heard.append(await reader.read(65536))
        writer.write(reply)
        writer.close()

    with contextlib.chdir(made.exchange):
        server = await asyncio.start_unix_server(answer, Path(jail.API_SOCKET).name)
    async with server:
        yield heard


def test_the_jailer_is_told_to_confine_in_every_way(tmp_path):
    assert " ".join(jail.Jail(workspace_in(tmp_path), RELEASE).command(NETWORK.namespace)) == (
        f"/opt/jailer --exec-file /opt/firecracker --id abc --uid 70001 --gid 70001 "
        f"--chroot-base-dir {tmp_path}/jail --netns /run/slot7 --new-pid-ns --resource-limit no-file=2048 "
        f"--cgroup-version 2 --parent-cgroup stockade-home/abc "
        f"-- --api-sock /run/firecracker.socket --log-path /log --level Error"
    )


def test_on_cgroup_v1_the_jailer_joins_every_controller_and_loosens_none(tmp_path):
    workspace = workspace_in(tmp_path, version=1)
    (tmp_path / "cgroup/pids/stockade-home/abc").mkdir(parents=True)
    (tmp_path / "cgroup/pids/stockade-home/abc/pids.max").write_text("130\n")
    command = jail.Jail(workspace, RELEASE).command(NETWORK.namespace)
    values = [value for option, value in itertools.pairwise(command) if option == "--cgroup"]
    assert {value.partition(".")[0] for value in values} == {
        path.parts[-3] for path in workspace.cgroup.directories
    }
    assert {"pids.max=130", "memory.swappiness=0"} < set(values)
    assert "--cgroup-version 1 --parent-cgroup stockade-home " in " ".join(command)


def test_a_boot_names_only_paths_in_the_jail_and_starts_nothing(tmp_path):
    sent = {request.path: request.body for request in requests.boot(spec_in(tmp_path), "quiet", LIMITS)}
    assert list(sent) == [
        *("/machine-config", "/cpu-config", "/boot-source", "/drives/rootfs", "/drives/scratch"),
        *("/network-interfaces/eth0", "/vsock", "/entropy"),
    ]
    assert str(tmp_path) not in json.dumps(sent)
    assert sent["/machine-config"] == {"vcpu_count": 2, "mem_size_mib": 512}
    assert {"reboot=k", "console=ttyS0", "quiet"} < set(sent["/boot-source"]["boot_args"].split())
    assert (sent["/drives/rootfs"]["is_read_only"], sent["/drives/scratch"]["is_read_only"]) == (True, False)
    assert sent["/drives/scratch"]["cache_type"] == "Writeback", "A guest's flush must reach the disk."


def test_a_boot_hides_vmx_and_svm_and_nothing_else(tmp_path):
    sent = {request.path: request.body for request in requests.boot(spec_in(tmp_path), "", LIMITS)}
    assert {
        (leaf["leaf"], change["register"], change["bitmap"])
        for leaf in sent["/cpu-config"]["cpuid_modifiers"]
        for change in leaf["modifiers"]
    } == {
        ("0x1", "ecx", "0bxxxxxxxxxxxxxxxxxxxxxxxxxx0xxxxx"),
        ("0x80000001", "ecx", "0bxxxxxxxxxxxxxxxxxxxxxxxxxxxxx0xx"),
    }


def test_a_restore_stays_paused_and_sets_todays_limits(tmp_path):
    load, *drives, interface = requests.restore(spec_in(tmp_path), LIMITS)
    assert (load.path, load.body["resume_vm"]) == ("/snapshot/load", False)
    assert load.body["mem_backend"] == {"backend_type": "File", "backend_path": "/memory"}
    limiter = {"bandwidth": {"size": 3 << 20, "refill_time": 1000}, "ops": {"size": 4, "refill_time": 1000}}
    assert [drive.body["rate_limiter"] for drive in drives] == [limiter, limiter]
    assert {interface.body[f"{way}_rate_limiter"]["bandwidth"]["size"] for way in ("rx", "tx")} == {5 << 20}


async def test_a_refusal_carries_firecrackers_reason(made):
    body = b'{"fault_message":"no such drive"}'
    async with answering(made, b"HTTP/1.1 400 \r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)) as heard:
        with pytest.raises(api.Refused, match="PATCH /vm: no such drive"):
            await api.call(made, requests.PAUSE)
    assert heard[0].startswith(b"PATCH /vm HTTP/1.1\r\n")
    assert heard[0].endswith(b'\r\n\r\n{"state": "Paused"}')


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        b"not HTTP\r\n\r\n",
        b"HTTP/1.1 200 \r\nContent-Length: 2\r\n\r\n[]",
        b"HTTP/1.1 200 \r\nContent-Length: 9000\r\n\r\n" + b"[" * 9000,
        b"HTTP/1.1 200 \r\nContent-Length: 100002\r\n\r\n{" + b" " * 100000 + b"}",
    ],
    ids=["nothing", "not HTTP", "a list", "deep", "long"],
)
async def test_a_malformed_answer_is_an_error(made, reply):
    async with answering(made, reply):
        with pytest.raises(VmmError):
            await api.call(made, requests.DESCRIBE)


def test_links_in_the_jail_are_not_followed(made, tmp_path):
    with contextlib.chdir(tmp_path), socket.create_server("other", family=socket.AF_UNIX):
        made.exchanged(jail.VSOCK).symlink_to(tmp_path / "other")
        with pytest.raises(OSError, match="not the kind of file"):
            made.connect(jail.VSOCK)
    (tmp_path / "private").write_text("private")
    made.exchanged(jail.SAVED_STATE).symlink_to(tmp_path / "private")
    with pytest.raises(OSError, match="not the kind of file"), made.written(jail.SAVED_STATE, 100):
        pass


async def test_a_flood_of_output_keeps_only_its_end_and_the_next_hostd_has_it(made):
    with contextlib.closing(Tail(made.console_pipe, 1000)) as tail, made.console_pipe.open("wb", 0) as pipe:
        for number in range(500):
            pipe.write(b"%099d\n" % number)
            assert len(tail.read()) <= 1000
    assert max(os.path.getsize(path) for path in made.console_pipe.parent.glob("console.*")) <= 2000
    with contextlib.closing(Tail(made.console_pipe, 1000)) as tail:
        assert [int(line) for line in tail.read().split()] == list(range(490, 500))


@contextlib.asynccontextmanager
async def dialling(tmp_path, version, replies, *, started=True):
    """A machine whose vsock gives each connection the next of those replies."""
    made = jail.Jail(workspace_in(tmp_path), replace(RELEASE, version=version))
    made.make()

    async def guest(reader, writer):
        assert await reader.readline() == b"CONNECT %d\n" % VSOCK_PORT
        writer.write(replies.pop(0))
        writer.close()

    with contextlib.chdir(made.exchange):
        server = await asyncio.start_unix_server(guest, Path(jail.VSOCK).name)
    with subprocess.Popen(["sleep", "600"]) as stand_in:
        machine = FirecrackerMachine(made, VmmProcess(stand_in.pid), started=started)
        try:
            yield machine
        finally:
            server.close()
            await machine.kill()


async def first_frame(machine):
    with await machine.connect_agent() as connection:
        return await asyncio.get_running_loop().sock_recv(connection, 100)


async def test_a_booting_guest_is_not_dialled_again(tmp_path):
    async with dialling(tmp_path, "1.17.0", [b"", b"OK 1\n"], started=False) as machine:
        with pytest.raises(ConnectionRefusedError):
            await machine.connect_agent()


@pytest.mark.parametrize(("version", "used"), [("1.15.1", b"second"), ("1.16.2", b"first")])
async def test_a_restore_spends_a_connection_only_where_one_can_overtake_the_reset(tmp_path, version, used):
    async with dialling(tmp_path, version, [b"", b"OK 1\nfirst", b"", b"OK 2\nsecond"]) as machine:
        assert await first_frame(machine) == used


async def test_a_connection_that_was_asked_for_before_a_save_is_not_used(tmp_path):
    async with dialling(tmp_path, "1.17.0", [b"OK 1\ndoomed", b"OK 2\nsound"]) as machine:
        dial = asyncio.create_task(first_frame(machine))
        await asyncio.sleep(0)
        with pytest.raises(VmmError):  # Even a save that fails may have queued the reset.
            await machine.save_state(tmp_path / "state")
        assert await dial == b"sound"

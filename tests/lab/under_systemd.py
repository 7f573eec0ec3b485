"""Follows the operator's guide in the lab host, and takes a sandbox through what the units promise.

It rewrites /etc and /opt, so it runs nowhere else.
"""

import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

from stockade import Client, errors
from stockade_deploy.daemon import DAEMONS
from stockade_deploy.install import Install
from tests.harness import leaks

PATIENT_SECONDS = 1200
install = Install(progress=print)


def shell(line):
    print(f"[{time.monotonic():.0f} s] {line}")
    return subprocess.run(line, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout


def eventually(check, what):
    deadline = time.monotonic() + PATIENT_SECONDS
    while True:
        try:
            if result := check():
                return result
        except errors.StockadeError as error:
            print(f"Waiting for {what}: {error}")
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(5)


def follow_the_guide(firecracker_dir):
    """Its first steps need a network, and were taken outside."""
    Path("/opt/stockade").symlink_to(sys.prefix)
    shell(f"/opt/stockade/bin/stockade firecracker install --from {shlex.quote(firecracker_dir)}")
    Path("/etc/stockade").mkdir()
    Path("/etc/stockade/environment").write_text(
        "STOCKADE_HOSTD_DRIVER=firecracker\nSTOCKADE_NETD_POOL_SIZE=1\nSTOCKADE_PATIENCE=10\n"
        "STOCKADE_GATEWAY_TEMPLATES__WARM='[\"base\"]'\n"
    )
    steps = re.search(r"^cp deploy/systemd.*?(?=```)", Path("docs/operations.md").read_text(), re.S | re.M)
    for step in steps[0].splitlines():
        shell(step)


def wait_until_ready(templates=()):
    eventually(lambda: all(map(install.pid, DAEMONS)), "the daemons")
    install.wait_until_ready(templates)


def check_confinement():
    for name in DAEMONS:
        status = dict(re.findall(r"(\w+):\s*(\S+)", Path(f"/proc/{install.pid(name)}/status").read_text()))
        held = int(status["CapEff"], 16).bit_count()
        print(f"{name}: uid {status['Uid']}, {held} capabilities, seccomp mode {status['Seccomp']}")
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
        assert held == {"hostd": 12, "snapshotd": 4, "netd": 3}.get(name, 0)
        assert (status["Uid"] == "0") == (held > 0)


def main(firecracker_dir):
    assert Path("/lab/job").exists() and Path("/proc/1/comm").read_text() == "systemd\n", __doc__
    follow_the_guide(firecracker_dir)
    wait_until_ready(("base",))
    check_confinement()
    client = Client(install.access.url, install.access.api_key, timeout=PATIENT_SECONDS)

    parent = client.sandboxes.create("base", ttl_seconds=3600)
    assert parent.info.isolation.boundary == "firecracker-microvm"
    assert parent.exec("echo hello").stdout == "hello\n"
    parent.files.write("note", "kept")
    (child,) = parent.fork()
    parent.hibernate()
    assert parent.files.read_text("note") == "kept"
    print("Created on Firecracker, forked, hibernated and woken.")

    vmms = [leaks.vmm_pids(one.id) for one in (parent, child)]
    assert all(vmms)
    assert set(shell("systemctl show 'stockade-*' --property NRestarts --value").split()) == {"0"}
    for name in DAEMONS:
        before = install.pid(name)
        shell(f"systemctl restart stockade-{name}")
        wait_until_ready()
        assert install.pid(name) != before
    for one in (parent, child):
        assert eventually(lambda one=one: one.exec("cat note"), "a command").stdout == "kept"
    assert [leaks.vmm_pids(one.id) for one in (parent, child)] == vmms
    print("Both sandboxes outlived a restart of each unit.")

    shell("cp deploy/backup/stockade-backup.* /etc/systemd/system && systemctl daemon-reload")
    shell("systemctl start stockade-backup.timer stockade-backup.service")
    assert any(Path("/var/backups/stockade").iterdir())
    print("The backup unit has made and tested a backup.")

    lasting = client.sandboxes.create("base", ttl_seconds=3600, on_expiry="hibernate")
    lasting.files.write("/dev/shm/note", "in memory")
    shell("systemctl stop stockade.target 'stockade-*'")
    assert set(shell("systemctl show --all 'stockade-*' --property Result --value").split()) <= {"success"}
    left = leaks.install_traces(install.home)
    left.pop("files", None)  # tmpfiles.d owns the directory of the sockets.
    assert not left, left

    shell("systemctl start stockade.target")
    wait_until_ready()
    for one in (parent, child):
        ends = eventually(
            lambda one=one: list(client.audit.events(resource=one.id, event="sandbox.destroyed")), "its end"
        )
        assert len(ends) == 1
    assert lasting.files.read_text("/dev/shm/note") == "in memory"
    shell(
        'eval "$(/opt/stockade/bin/stockade env)" && /opt/stockade/bin/stockade audit export --out /lab/log'
        " && /opt/stockade/bin/stockade audit verify /lab/log"
    )
    print("Stopping the target saved one sandbox, destroyed two with their records, and the log verifies.")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception:
        os.system("journalctl --no-pager --output cat --lines 60 --unit 'stockade-*'")
        raise

"""Installs the units as the operator's guide says, and uses them. It changes the machine: lab host only."""

import os
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import httpx

from stockade import Client
from stockade_deploy.daemon import DAEMONS
from stockade_deploy.install import Install
from stockade_services.home import DEFAULT_HOME
from tests.harness import leaks

REPOSITORY = Path(__file__).parents[2]
PREFIX = Path("/opt/stockade")
PATIENCE = float(os.environ.get("STOCKADE_PATIENCE", "1"))


def run(*command):
    print("+", *command, flush=True)
    subprocess.run(command, check=True)


def install_code():
    """This checkout and this environment's libraries, where the units look for an installed wheel."""
    libraries = PREFIX / f"lib/python{sysconfig.get_python_version()}/site-packages"
    for source, target in ((sysconfig.get_path("purelib"), libraries), (REPOSITORY, PREFIX / "source")):
        target.mkdir(parents=True, exist_ok=True)
        run("mount", "--bind", source, target)
    interpreter = Path(sys.executable).resolve()
    (PREFIX / "bin").mkdir(exist_ok=True)
    (PREFIX / "bin/python").symlink_to(interpreter)
    (PREFIX / "pyvenv.cfg").write_text(f"home = {interpreter.parent}\n")
    return ":".join(sorted({str(package.parent) for package in PREFIX.glob("source/*/stockade*/")}))


def install_units(settings):
    units = REPOSITORY / "deploy/systemd"
    shutil.rmtree(DEFAULT_HOME, ignore_errors=True)
    for unit in units.glob("stockade*"):
        shutil.copy(unit, "/etc/systemd/system")
    run("systemd-sysusers", units / "sysusers.conf")
    run("systemd-tmpfiles", "--create", units / "tmpfiles.conf")
    Path("/etc/stockade/environment").write_text("".join(f"{name}={settings[name]}\n" for name in settings))
    run("systemctl", "daemon-reload")


def start(install, unit, daemons):
    run("systemctl", "restart", unit)
    eventually(lambda: all(each.healthy for each in install.status() if each.name in daemons), unit, 90)


def use(install):
    start(install, "stockade.target", DAEMONS)
    install.wait_until_ready()
    for name in DAEMONS:
        status = dict(
            line.split(":", 1) for line in Path(f"/proc/{install.pid(name)}/status").read_text().splitlines()
        )
        print(name, "uid", status["Uid"].split()[0], "capabilities", status["CapBnd"].strip(), flush=True)
        assert (
            (status["Uid"].split()[0] != "0")
            == (int(status["CapBnd"], 16) == 0)
            == (name in ("auditd", "gateway"))
        )

    client = Client(install.access.url, install.access.api_key, timeout=300 * PATIENCE)
    sandbox = client.sandboxes.create("base", ttl_seconds=7200)
    assert sandbox.exec("echo kept > /dev/shm/mark").exit_code == 0
    snapshot = sandbox.snapshot()
    copy = client.sandboxes.create(from_snapshot=snapshot.id, ttl_seconds=7200)
    print("Two sandboxes run on", install.host().boundary, flush=True)

    run("systemctl", "daemon-reload")
    for name in DAEMONS:
        before = install.pid(name)
        start(install, f"stockade-{name}.service", [name])
        install.wait_until_ready(())
        assert install.pid(name) != before
        assert [each.exec("cat /dev/shm/mark").stdout for each in (sandbox, copy)] == ["kept\n"] * 2
    group = Path(f"/sys/fs/cgroup/stockade-{install.home.instance}/{sandbox.id}")
    assert all((group / limit).read_text()[0].isdigit() for limit in ("cpu.max", "memory.max", "pids.max"))

    run(
        "systemctl",
        "stop",
        "stockade.target",
        *(unit.name for unit in Path("/etc/systemd/system").glob("stockade-*")),
    )
    left = leaks.install_traces(install.home)
    assert left.keys() == {"files"}, left  # The sockets' directory is tmpfiles.d's.
    start(install, "stockade-auditd.service", ["auditd"])
    start(install, "stockade-gateway.service", ["gateway"])
    headers = {"Authorization": f"Bearer {install.access.api_key}"}
    url = f"{install.access.url}/v1/audit/events?event=sandbox.destroyed&resource={sandbox.id}"
    assert "host_shutdown" in httpx.get(url, headers=headers, timeout=30 * PATIENCE).text


def eventually(check, what, seconds):
    deadline = time.monotonic() + seconds * PATIENCE
    while not check():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        restarts = subprocess.check_output(["systemctl", "show", "--value", "-p", "NRestarts", "stockade-*"])
        assert set(restarts.split()) <= {b"0"}, "a daemon has failed"
        time.sleep(PATIENCE / 2)


def main():
    if not Path("/lab/job").exists():
        sys.exit("This runs only inside the lab host: pytest -m soak tests/deploy/test_systemd.py")
    settings = {name: value for name, value in os.environ.items() if name.startswith("STOCKADE_")}
    install_units(settings | {"PYTHONPATH": install_code()})
    try:
        use(Install(DEFAULT_HOME))
    except BaseException:
        run("journalctl", "--no-pager", "--output=cat", "--lines=60", "--unit=stockade-*")
        raise


if __name__ == "__main__":
    main()

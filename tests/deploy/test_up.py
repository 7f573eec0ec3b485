"""`up`, `down`, `status`, `logs` and `env`, as an operator types them."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile

import pytest

from stockade_deploy import logs, requirements
from stockade_deploy.daemon import DAEMONS, SUPERVISOR, Daemon
from stockade_deploy.errors import DeployError
from stockade_deploy.ports import DEFAULT_PORT, port_variables
from stockade_deploy.supervisor import Backoff
from stockade_services.home import Home
from stockade_services.log_stream import previous
from tests.harness import leaks, sealed_network
from tests.harness.images import offering
from tests.harness.programs import PATIENCE, eventually, free_port
from tests.harness.stack import Stack


@pytest.fixture
def install():
    """A home in which nothing has been started."""
    sealed_network.require()
    with offering(["base"]) as images:
        made = Stack(tempfile.mkdtemp(prefix="stockade up "), environment=images)
        yield made
        made.down()
    assert not leaks.install_traces(made.home)
    shutil.rmtree(made.home.path)


def test_an_install_comes_up_mends_itself_and_goes_down_leaving_nothing(install):
    port = free_port()
    first = install.cli("up", "--detach", "--port", port, "--json")
    assert first.returncode == 0, first.stderr
    described = json.loads(first.stdout)
    assert (described["url"], described["started"]) == (f"http://127.0.0.1:{port}", list(DAEMONS))
    assert ("not a security boundary" in first.stderr) == (described["boundary"] == "qemu-emulated")
    sandbox = install.client.sandboxes.create("base", ttl_seconds=3600)
    access, netd = install.access, install.pid("netd")

    install.stop("hostd")
    install.kill("gateway")
    eventually(lambda: install.status()[-1].healthy, "the supervisor to restart the gateway")
    assert (install.access, install.pid("hostd")) == (access, None)
    assert "Starting gateway" in install.cli("logs", SUPERVISOR).stdout
    install.stop("gateway")
    install.stop(SUPERVISOR)
    status = install.cli("status", "--json")
    assert status.returncode == 3
    assert [each["name"] for each in json.loads(status.stdout)["services"] if not each["healthy"]] == [
        "hostd",
        "gateway",
    ]

    command = [sys.executable, "-m", "stockade", "up", "--home", install.home.path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as foreground:
        try:
            assert f"ready at {access.url}" in foreground.stdout.readline()
            assert (install.access, install.pid("netd")) == (access, netd)
            assert sandbox.exec("echo still here").stdout == "still here\n"
            install.kill("auditd")
            eventually(install.daemon("auditd").healthy, "the foreground command to restart auditd")
            moved = install.cli("up", "--detach", "--port", free_port())
            assert moved.returncode == 1
            assert f"already runs at {access.url}" in moved.stderr
            assert install.cli("up", "--detach").returncode == 0
            assert install.pid(SUPERVISOR), "which `down` must end too"
        finally:
            foreground.send_signal(signal.SIGINT)
        assert foreground.wait(180 * PATIENCE) == 0
    assert not leaks.install_traces(install.home)
    assert not leaks.traces(install.home, sandbox.id).keys() - {"files"}
    assert (install.home.path / "credentials.json").exists()


def test_a_daemon_that_cannot_start_is_named_with_its_reason_and_the_rest_are_stopped(install):
    pinned = {"STOCKADE_HOSTD_DRIVER": "firecracker", "STOCKADE_HOSTD_FIRECRACKER_DIR": "/nowhere"}
    failed = install.cli("up", "--detach", "--port", 0, env=pinned)
    assert failed.returncode == 1
    assert "hostd has exited" in failed.stderr
    assert "The driver is pinned" in failed.stderr
    assert [install.pid(name) for name in DAEMONS] == [None] * 5


def test_status_logs_and_env_describe_a_running_install(stack):
    status = stack.cli("status")
    assert status.returncode == 0
    assert all(text in status.stdout for text in (stack.url, str(stack.pid("hostd")), stack.host().boundary))

    entries = [json.loads(line) for line in stack.cli("logs", "netd", "auditd", "--json").stdout.splitlines()]
    assert {entry["service"] for entry in entries} == {"netd", "auditd"}
    times = [entry["timestamp"] for entry in entries if "timestamp" in entry]
    assert times == sorted(times)

    exports = dict(shlex.split(line)[1].split("=", 1) for line in stack.cli("env").stdout.splitlines())
    urls = ("STOCKADE_URL", "PANDASTACK_API", "E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL")
    assert {exports[name] for name in urls} == {stack.url}
    for name in ("STOCKADE_API_KEY", "PANDASTACK_API_KEY", "E2B_API_KEY"):
        assert stack.request("GET", "/v1/sandboxes", exports[name]).status_code == 200
    assert stack.access.operator_key not in exports.values()


def test_a_home_that_was_never_started_says_so_and_is_not_made(tmp_path):
    never = Stack(tmp_path / "never")
    assert never.cli("down").returncode == 0
    for command in ("env", "logs"):
        answer = never.cli(command)
        assert (answer.returncode, answer.stdout) == (1, "")
        assert "stockade up" in answer.stderr
    assert not never.home.path.exists()


def test_a_stale_pid_file_gets_no_other_process_killed(install):
    with subprocess.Popen(["sleep", "600"]) as other:
        (install.home.run / "pids").mkdir(parents=True)
        (install.home.run / "pids/gateway").write_text(f"{other.pid} 1\n")
        install.kill("gateway")
        survived = other.poll() is None
        other.kill()
    shutil.rmtree(install.home.run)
    assert survived


def test_a_daemon_that_keeps_dying_is_restarted_less_often_until_it_has_lasted():
    backoff = Backoff()
    assert [now for now in range(100) if backoff.allows(now)] == [0, 1, 3, 7, 15, 31, 61, 91]
    assert [now for now in range(200, 204) if backoff.allows(now)] == [200, 201, 203]


def test_logs_are_read_and_followed_across_a_rotation(tmp_path):
    daemon = Daemon(Home(tmp_path), "netd")
    daemon.log.parent.mkdir()
    daemon.log.write_text("one\n")
    followed = logs.follow([daemon], 1)
    assert next(followed)["event"] == "one"
    daemon.log.write_text("one\ntwo\n")
    daemon.log.rename(previous(daemon.log))
    daemon.log.write_text("three, which is longer\n")
    assert (
        [next(followed)["event"] for _ in range(2)]
        == daemon.last_lines(2)
        == ["two", "three, which is longer"]
    )


def test_a_taken_port_is_refused_if_it_was_asked_for_and_avoided_if_not(tmp_path):
    home, said = Home(tmp_path), []
    assert port_variables(home, None, {}, said.append) == {"STOCKADE_GATEWAY_PORT": str(DEFAULT_PORT)}
    with socket.create_server(("127.0.0.1", DEFAULT_PORT)):
        assert port_variables(home, None, {}, said.append) == {"STOCKADE_GATEWAY_PORT": "0"}
        with pytest.raises(DeployError, match=f"Port {DEFAULT_PORT} is in use"):
            port_variables(home, DEFAULT_PORT, {}, said.append)
    assert len(said) == 1
    home.config_file.write_text("[gateway]\nport = 9000\n")
    assert port_variables(home, None, {}, said.append) == {}


@pytest.mark.parametrize(
    ("module", "name", "answer", "needed"),
    [
        (os, "geteuid", 1000, "need root.*sudo"),
        (requirements.platform, "machine", "arm64", "Linux on x86-64.*arm64"),
        (shutil, "which", None, "apt-get install qemu-system-x86 nftables"),
    ],
)
def test_a_machine_that_cannot_run_it_is_told_what_is_needed(
    tmp_path, monkeypatch, module, name, answer, needed
):
    monkeypatch.setattr(module, name, lambda *_, **__: answer)
    with pytest.raises(DeployError, match=needed):
        Stack(tmp_path / "home").up()
    assert not (tmp_path / "home").exists()

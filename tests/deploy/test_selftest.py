"""The self-test passes on a sound install, and fails when its firewall or its jail is broken."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from stockade_deploy.errors import DeployError
from stockade_deploy.install import Install
from stockade_deploy.selftest import jail, network, run
from stockade_deploy.selftest.subject import Failed, Subject
from stockade_netd.rulesets import TABLE


@pytest.fixture(scope="module")
def subject(stack):
    with Subject(stack.home, stack.client, stack.host().boundary) as made:
        yield made


@contextmanager
def without_firewall(stack, vmm):
    """netd is held still, or it would repair the table."""

    def nft(*arguments, script=None):
        command = ["nsenter", f"--net={vmm}/ns/net", "nft", *arguments]
        return subprocess.run(command, input=script, capture_output=True, text=True, check=True).stdout

    netd, saved = stack.pid("netd"), nft("list", "table", *TABLE.split())
    os.kill(netd, signal.SIGSTOP)
    try:
        nft("delete", "table", *TABLE.split())
        yield
    finally:
        try:
            nft("-f", "-", script=saved)
        finally:
            os.kill(netd, signal.SIGCONT)


@pytest.fixture
def host_address(stack):
    subprocess.run(["ip", "address", "add", "198.18.78.1/32", "dev", "lo"], check=True)
    yield
    subprocess.run(["ip", "address", "del", "198.18.78.1/32", "dev", "lo"], check=True)


def test_it_passes_records_that_and_leaves_nothing(stack, host_address):
    done = stack.cli("selftest", "--json", timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["result"] == "passed"
    assert " 0 other addresses" not in done.stdout
    assert [each["check"] for each in report["checks"]] == [*run.CHECKS, "delete"]
    assert json.loads(max(stack.home.path.glob("selftest/*Z.json")).read_text()) == report
    recorded = stack.wait_for_event("selftest.finished", stack.access.operator_key)["details"]
    assert (recorded["result"], recorded["boundary"]) == ("passed", stack.host().boundary)
    made = (*stack.client.volumes.list(), *stack.client.templates.list())
    assert not [each.name for each in made if each.name.startswith("selftest-")]


def test_a_missing_firewall_fails_each_network_check(stack, subject, monkeypatch):
    monkeypatch.setattr(network, "_PROBE", network._PROBE.replace("timeout=10", "timeout=3"))
    assert subject.second.exec("true").exit_code == subject.first.exec("true").exit_code == 0
    with without_firewall(stack, jail.process(subject, subject.first)):
        for check in (network.denied_egress, network.no_path_to_host):
            with pytest.raises(Failed, match=r"did not refuse.*connected"):
                check(subject)
        with pytest.raises(Failed, match="did not refuse"):  # The hub still forwards nothing.
            network.no_path_to_guest(subject)


def test_a_lifted_limit_fails_the_jail_and_the_run(stack, subject, monkeypatch):
    def with_no_limit(_):
        directories = subject.cgroup(subject.first).directories
        next(each / "pids.max" for each in directories if (each / "pids.max").exists()).write_text("max")
        return jail.confinement(subject)

    monkeypatch.setitem(run.CHECKS, "jail", with_no_limit)
    report, _ = run.run(stack, print, ["jail"])
    assert report.result == "failed"
    assert report.checks[0].detail.endswith("has no limit in pids.max.")


def test_an_unconfined_process_is_named_for_each_fault(subject, monkeypatch):
    monkeypatch.setattr(jail, "process", lambda *_: Path("/proc/self"))
    monkeypatch.setattr(subject, "boundary", "firecracker-microvm")
    with pytest.raises(Failed) as failure:
        jail.confinement(subject)
    for fault in ("as root", "capabilities", "no seccomp", "net namespace", "pid namespace", "host's files"):
        assert fault in str(failure.value)


def test_some_of_the_checks_are_never_a_pass(stack, monkeypatch):
    monkeypatch.setitem(run.CHECKS, "exec", lambda _: "It ran.")
    assert run.run(stack, print, ["exec"])[0].result == "partial"


@pytest.mark.parametrize(("only", "message"), [(["nope"], "no check 'nope'"), ([], "is not running")])
def test_what_cannot_be_tested_is_refused(tmp_path, only, message):
    with pytest.raises(DeployError, match=message):
        run.run(Install(tmp_path), print, only)

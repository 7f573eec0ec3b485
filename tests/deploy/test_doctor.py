"""Each check passes on a well-kept host, and names the fault and a remedy when that is broken."""

import json
import os
import subprocess
import sys
from datetime import date

import pytest

from stockade_deploy.doctor import Doctor
from stockade_hostd.settings import Attestation, HostdSettings
from stockade_services.home import Home
from tests.harness.firecracker_programs import write_programs

CPU = "sys/devices/system/cpu"
SWAPS = "Filename Type Size Used Priority\n"
WELL_KEPT = {
    "proc/cpuinfo": "processor\t: 0\nflags\t\t: fpu vmx sse2\n",
    "proc/swaps": SWAPS,
    "proc/sys/kernel/osrelease": "6.1.0-20-amd64\n",
    "proc/mounts": "cgroup2 /sys/fs/cgroup cgroup2 rw,favordynmods 0 0\n",
    "dev/kvm": "",
    "sys/module/kvm_intel/parameters/nested": "N\n",
    "sys/fs/cgroup/cgroup.controllers": "cpuset cpu io memory pids\n",
    "sys/kernel/mm/ksm/run": "0\n",
    "sys/kernel/mm/ksm/pages_shared": "0\n",
    f"{CPU}/smt/active": "0\n",
    f"{CPU}/vulnerabilities/mds": "Not affected\n",
}
V1 = {f"sys/fs/cgroup/{name}/tasks": "" for name in ("cpu", "memory", "pids")}


@pytest.fixture
def examine(tmp_path):
    write_programs(tmp_path / "programs")
    (tmp_path / "home").mkdir(mode=0o711)

    def run(files=(), today=date(2026, 9, 9), **settings):
        for name, content in (WELL_KEPT | dict(files)).items():
            if content is not None:
                (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / "root" / name).write_text(content)
        usual = {
            "driver": "auto",
            "firecracker_dir": tmp_path / "programs",
            "disk_encryption_attestation": Attestation(
                encrypted=True, by="Head of operations", date="2026-01-05", how="By the provider"
            ),
        }
        chosen = HostdSettings.model_construct(home=Home(tmp_path / "home"), **usual | settings)
        findings = Doctor(chosen, tmp_path / "root", today).findings()
        assert all(bool(finding.remedy) == (finding.status != "ok") for finding in findings)
        return {each.check: each for each in findings if each.status != "ok" and each.check != "disk-space"}

    return run


def test_a_well_kept_host_has_no_findings(examine):
    assert examine() == {}


@pytest.mark.parametrize(
    ("files", "settings", "check", "status", "named"),
    [
        ({"proc/cpuinfo": "flags : fpu\n"}, {}, "kvm", "warn", "not a security boundary"),
        ({"dev/kvm": None}, {"driver": "firecracker"}, "kvm", "fail", "/dev/kvm"),
        ({"dev/kvm": None}, {"allow_emulation": False}, "kvm", "fail", "No guest can run"),
        ({"dev/kvm": None, "../home/hostd/trial-passed": ""}, {}, "kvm", "fail", "No guest can run"),
        ({"sys/module/kvm_intel/parameters/nested": "Y\n"}, {}, "nested", "warn", "kvm_intel"),
        ({"sys/module/kvm_amd/parameters/nested": "1\n"}, {}, "nested", "warn", "kvm_amd"),
        ({"proc/mounts": "cgroup2 /sys/fs/cgroup cgroup2 rw 0 0\n"}, {}, "cgroups", "warn", "favordynmods"),
        ({}, {"today": date(2026, 9, 10)}, "firecracker", "warn", "support ended on 2026-09-09"),
        ({}, {"driver": "qemu-kvm"}, "firecracker", "warn", "pinned"),
        ({"proc/sys/kernel/osrelease": "6.12.1\n"}, {}, "kernel", "warn", "6.12.1"),
        ({"sys/fs/cgroup/cgroup.controllers": "cpuset pids"}, {}, "cgroups", "fail", "cpu, memory"),
        ({"sys/fs/cgroup/cgroup.controllers": None, **V1}, {}, "cgroups", "warn", "v1"),
        ({"proc/swaps": SWAPS + "/swapfile file 1024 0 -2\n"}, {}, "swap", "warn", "/swapfile"),
        ({"proc/swaps": None}, {}, "swap", "warn", "cannot be read"),
        ({f"{CPU}/smt/active": "1\n"}, {}, "smt", "warn", "is on"),
        ({f"{CPU}/smt/active": None}, {}, "smt", "warn", "may be on"),
        ({"sys/kernel/mm/ksm/run": "1\n"}, {}, "page-merging", "warn", "merging"),
        ({"sys/kernel/mm/ksm/pages_shared": "9\n"}, {}, "page-merging", "warn", "merging"),
        ({f"{CPU}/vulnerabilities/mds": "Vulnerable: no microcode"}, {}, "processor-flaws", "warn", "mds"),
        ({f"{CPU}/vulnerabilities/mds": None}, {}, "processor-flaws", "warn", "does not report"),
    ],
)
def test_each_fault_is_found_and_no_other(examine, files, settings, check, status, named):
    (finding,) = examine(files, **settings).values()
    assert (finding.check, finding.status) == (check, status)
    assert named in finding.detail


def test_linux_6_18_needs_firecracker_1_16(examine, tmp_path):
    kernel = {"proc/sys/kernel/osrelease": "6.18.3\n"}
    assert list(examine(kernel)) == ["kernel"]
    write_programs(tmp_path / "programs", "1.16.2")
    assert examine(kernel) == {}


def test_a_refused_version_says_why_and_is_fatal_only_when_pinned(examine, tmp_path):
    write_programs(tmp_path / "programs", "1.16.0")
    assert "vsock" in examine()["firecracker"].detail
    assert examine()["firecracker"].status == "warn"
    assert examine(driver="firecracker")["firecracker"].status == "fail"


@pytest.mark.parametrize("name", ["home", "programs", "programs/jailer"])
def test_a_path_that_others_can_change_is_named(examine, tmp_path, name):
    path = tmp_path / name
    path.chmod(0o775)
    assert f"{path}." in examine()["jail-permissions"].detail
    path.chmod(0o755)
    os.chown(path, 1000, 1000)
    assert f"{path}." in examine()["jail-permissions"].detail


def test_encryption_is_never_assumed(examine, monkeypatch):
    monkeypatch.setattr("stockade_hostd.host.facts.is_encrypted", lambda device: False)
    assert examine(disk_encryption_attestation=None)["disk-encryption"].status == "warn"


def test_the_command_reports_on_this_machine_and_changes_nothing(tmp_path):
    def doctor(*options, **variables):
        command = [sys.executable, "-m", "stockade", "doctor", "--home", tmp_path / "home", *options]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)

    usual = doctor("--json")
    assert usual.returncode == 0, usual.stdout + usual.stderr
    assert {"kvm", "swap", "smt", "privileges"} < {
        each["check"] for each in json.loads(usual.stdout)["findings"]
    }
    pinned = doctor(STOCKADE_HOSTD_DRIVER="firecracker", STOCKADE_HOSTD_FIRECRACKER_DIR=str(tmp_path))
    assert pinned.returncode == 1
    assert "Remedy: Run `stockade firecracker install`" in pinned.stdout
    assert not (tmp_path / "home").exists()

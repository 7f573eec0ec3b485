"""Which driver is chosen. The trial boot itself is in the conformance suite."""

import os

import pytest

from stockade_hostd.settings import HostdSettings
from stockade_hostd.vmm import choice, emulation, kvm
from stockade_hostd.vmm.firecracker import release
from stockade_services.config import ConfigError
from stockade_services.errors import NotSupported
from stockade_services.home import Home
from tests.harness.firecracker_programs import write_programs

FIRECRACKER, KVM, EMULATED = "firecracker-microvm", "qemu-kvm-microvm", "qemu-emulated"


@pytest.fixture
def choose(tmp_path, monkeypatch):
    for name in ("SYSTEMD_EXEC_PID", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)

    async def run(
        *,
        hardware=True,
        boots=(FIRECRACKER, KVM),
        version="1.15.1",
        driver="auto",
        starts_guests=True,
        **settings,
    ):
        async def trial_boot(tried, *_):
            if tried.identity.boundary not in boots:
                raise NotSupported("A trial guest had not booted.")

        monkeypatch.setattr(choice, "trial_boot", trial_boot)
        monkeypatch.setattr(kvm, "objection", lambda: None if hardware else "there is none")
        home, programs = Home(tmp_path / "home"), write_programs(tmp_path / "programs", version)
        chosen = HostdSettings.model_construct(home=home, driver=driver, firecracker_dir=programs, **settings)
        return (await choice.choose_driver(chosen, home, starts_guests=starts_guests)).identity.boundary

    return run


@pytest.mark.parametrize(
    ("machine", "boundary"),
    [
        ({}, FIRECRACKER),
        ({"version": "1.16.1"}, KVM),
        ({"boots": [KVM]}, KVM),
        ({"boots": []}, EMULATED),
        ({"hardware": False}, EMULATED),
        ({"driver": "qemu-kvm"}, KVM),
        ({"driver": "qemu-emulated"}, EMULATED),
    ],
)
async def test_the_strongest_driver_that_works_is_chosen(choose, machine, boundary):
    assert await choose(**machine) == boundary


@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        ({"driver": "firecracker", "hardware": False}, "pinned.*needs KVM"),
        ({"driver": "firecracker", "version": "1.16.0"}, "pinned.*lose vsock"),
        ({"driver": "firecracker", "boots": [KVM]}, "pinned.*had not booted"),
        ({"driver": "qemu-kvm", "boots": [FIRECRACKER]}, "pinned.*had not booted"),
        ({"hardware": False, "allow_emulation": False}, "No driver.*allow_emulation is off"),
    ],
)
async def test_nothing_weaker_than_what_was_asked_for_is_used(choose, machine, reason):
    with pytest.raises(ConfigError, match=reason):
        await choose(**machine)


async def test_a_restart_keeps_a_driver_that_has_passed_its_trial(choose):
    assert await choose() == FIRECRACKER
    assert await choose(boots=[]) == FIRECRACKER


async def test_a_home_that_has_run_on_kvm_emulates_only_when_told_to(choose):
    assert await choose() == FIRECRACKER
    with pytest.raises(ConfigError, match=r"has run on KVM.*qemu-emulated"):
        await choose(hardware=False)
    assert await choose(hardware=False, starts_guests=False) == EMULATED
    assert await choose(hardware=False, driver="qemu-emulated") == EMULATED


@pytest.mark.parametrize(
    ("variables", "pid", "parent", "apart", "manager"),
    [
        ({"SYSTEMD_EXEC_PID": "70"}, 70, 1, True, "systemd"),
        ({"SYSTEMD_EXEC_PID": "60"}, 70, 60, False, "systemd"),
        ({"KUBERNETES_SERVICE_HOST": "192.0.2.1"}, 1, 0, False, "Kubernetes"),
        ({"KUBERNETES_SERVICE_HOST": "192.0.2.1"}, 70, 60, True, "Kubernetes"),
        (
            {"SYSTEMD_EXEC_PID": "9", "INVOCATION_ID": "a1", "KUBERNETES_SERVICE_HOST": "b"},
            70,
            60,
            False,
            None,
        ),
        ({}, 1, 0, True, None),
    ],
    ids=["unit", "up in a unit", "pod", "pod with the node's processes", "CI job", "plain container"],
)
def test_a_managed_service_does_not_fall_back(
    choose, tmp_path, monkeypatch, variables, pid, parent, apart, manager
):
    with monkeypatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        patch.setattr(os, "getpid", lambda: pid)
        patch.setattr(os, "getppid", lambda: parent)
        patch.setattr(emulation, "_is_apart_from_parent", lambda: apart)
        reason = emulation.objection(HostdSettings.model_construct(home=Home(tmp_path)))
    assert f"under {manager} " in reason if manager else reason is None


def test_a_kvm_device_without_hardware_behind_it_is_not_trusted(tmp_path):
    for name, content in {"dev/kvm": "", "proc/cpuinfo": "flags\t: fpu hypervisor svm_lock\n"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(content)
    assert "no vmx or svm" in kvm.objection(tmp_path)
    before = kvm.cpu_identity(tmp_path)
    (tmp_path / "proc/cpuinfo").write_text("flags\t: fpu svm\n")
    assert kvm.objection(tmp_path) is None
    assert kvm.cpu_identity(tmp_path) != before


@pytest.mark.parametrize(
    ("versions", "reason"),
    [
        (("1.16.0",), "lose vsock after a restore"),
        (("1.16.1",), "hang after a pause"),
        (("1.14.4",), "too old"),
        (("1.15.1-dev",), "not a release"),
        (("1.15.1", "1.15.0"), "jailer is version 1.15.0"),
        (("",), "does not report"),
    ],
)
def test_other_versions_are_refused_with_the_reason_and_the_remedy(tmp_path, versions, reason):
    with pytest.raises(NotSupported, match=f"{reason}.*stockade firecracker install"):
        release.find(write_programs(tmp_path, *versions))

"""Which changes to a host cost a snapshot its memory."""

from dataclasses import replace

import pytest

from stockade_deploy import firecracker
from stockade_hostd.vmm import compatibility
from stockade_hostd.vmm.firecracker import release, support
from stockade_hostd.vmm.firecracker.driver import FirecrackerDriver
from stockade_hostd.vmm.firecracker.limits import RateLimits
from stockade_hostd.vmm.protocol import VmmIdentity
from tests.harness.firecracker_programs import write_programs

CPU = "Xeon (GenuineIntel/6/106, 0a0a0a0a)"
FIRECRACKER = VmmIdentity("firecracker-microvm", "1.15.1", CPU, "6.1.0-25-amd64", "avx sse")
KVM = replace(FIRECRACKER, boundary="qemu-kvm-microvm", version="7.2.15")
EMULATED = VmmIdentity("qemu-emulated", "7.2.15", "Xeon")
PATCHED_CPU = CPU.replace("0a", "1b")


@pytest.fixture(autouse=True)
def later_releases(monkeypatch):
    formats = {"1.15.0": (9, 0), "1.15.9": (9, 1), "1.17.0": (11, 0)}
    for version, state_format in formats.items():
        monkeypatch.setitem(release.STATE_FORMATS, version, state_format)


@pytest.mark.parametrize(
    ("saved", "change", "restores"),
    [
        *(
            (saved, change, restores)
            for saved in (FIRECRACKER, KVM)
            for change, restores in [
                ({"host_kernel": "6.1.0-26-amd64"}, True),
                ({"host_kernel": "6.12.9-amd64"}, False),
                ({"cpu": PATCHED_CPU, "cpu_features": "avx md_clear sse"}, True),
                ({"cpu": PATCHED_CPU, "cpu_features": "sse"}, False),
                ({"cpu": CPU.replace("106", "143")}, False),
            ]
        ),
        (FIRECRACKER, {"version": "1.15.0"}, True),
        (FIRECRACKER, {"version": "1.15.9"}, True),
        (FIRECRACKER, {"version": "1.17.0"}, False),
        (replace(FIRECRACKER, version="1.15.9"), {"version": "1.15.1"}, False),
        (KVM, {"version": "7.2.22"}, True),
        (KVM, {"version": "8.2.15"}, False),
        (KVM, {"boundary": "qemu-emulated"}, False),
        (EMULATED, {"version": "7.2.22"}, True),
        (EMULATED, {"version": "7.1.15"}, False),
    ],
)
def test_only_what_a_restore_depends_on_is_compared(saved, change, restores):
    stored, host = (
        compatibility.parse(compatibility.exact(saved), saved.cpu_features),
        replace(saved, **change),
    )
    assert stored == saved
    assert compatibility.can_restore(stored, host) == restores
    assert not restores or compatibility.family(saved) == compatibility.family(host)


@pytest.mark.parametrize(
    ("text", "host", "restores"),
    [
        ("qemu-emulated; 7.2.15; Xeon; machine format 2", EMULATED, True),
        ("qemu-kvm-microvm; 7.2.15; Xeon; machine format 2", KVM, True),
        (f"firecracker-microvm; 1.15.1; {CPU}; 6.1.0-9-amd64; machine format 2", FIRECRACKER, True),
        (f"firecracker-microvm; 1.15.1; {PATCHED_CPU}; 6.1.0-25-amd64; machine format 2", FIRECRACKER, False),
        ("qemu-emulated; 7.2.15; Xeon; machine format 1", EMULATED, False),
    ],
)
def test_a_snapshot_that_lists_no_processor_features_is_judged_by_what_it_has(text, host, restores):
    assert bool(compatibility.restorer(compatibility.parse(text, ""), [host])) == restores


async def test_a_replaced_firecracker_serves_its_snapshots_while_it_is_accepted(tmp_path, monkeypatch):
    async def restorer():
        driver = await FirecrackerDriver.probe(tmp_path / "installed", RateLimits())
        saved = replace(driver.identity, version="1.15.1")
        return compatibility.restorer(saved, (driver.identity, *driver.earlier))

    for version in ("1.15.1", "1.17.0"):
        firecracker.install(str(write_programs(tmp_path / version, version)), tmp_path / "installed", print)
    assert (await restorer()).version == "1.15.1"
    monkeypatch.delitem(support.SERIES, (1, 15))
    assert await restorer() is None

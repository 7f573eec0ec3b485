"""The real jailer and Firecracker, up to the moment before a guest would run. This much needs no KVM."""

from pathlib import Path

import pytest

from stockade_guest import images
from stockade_hostd.host import sparse
from stockade_hostd.vmm.firecracker.driver import FirecrackerDriver
from stockade_hostd.vmm.firecracker.jail import Jail
from stockade_hostd.vmm.firecracker.limits import RateLimits
from stockade_hostd.vmm.protocol import BootSource
from stockade_services.errors import StockadeError
from tests.conformance.bench import Bench, vmm_pids
from tests.conformance.conftest import FIRECRACKER_DIR, NOT_RUN

pytestmark = pytest.mark.skipif(not FIRECRACKER_DIR, reason=NOT_RUN)


@pytest.fixture
async def ready(tmp_path):
    """A driver, and what it needs to boot a machine."""
    artifacts = images.boot_artifacts()
    sparse.blank(tmp_path / "scratch", 4096)
    async with Bench(await FirecrackerDriver.probe(Path(FIRECRACKER_DIR), RateLimits()), tmp_path) as bench:
        source = BootSource(artifacts.kernel, artifacts.initramfs, "")
        yield bench.driver, bench.spec(tmp_path / "scratch"), source


async def test_the_jailer_joins_each_of_this_hosts_cgroups(ready):
    driver, spec, source = ready
    machine = await driver.boot(spec, source)
    members = [
        (directory / "cgroup.procs").read_text().split() for directory in spec.workspace.cgroup.directories
    ]
    await machine.kill()
    assert members and all(pids == [str(machine.pid)] for pids in members)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda command: [*command, "--no-seccomp"], "no seccomp filter"),
        (lambda command: [command[0], "--no-such-option", *command[1:]], "jailer could not.*no-such-option"),
        (lambda command: [*command, "--no-such-option"], "Firecracker.*no-such-option"),
    ],
    ids=["no filter", "the jailer fails", "Firecracker fails"],
)
async def test_a_bad_start_is_refused_with_its_reason_and_leaves_no_process(
    ready, monkeypatch, change, message
):
    driver, spec, source = ready
    usual = Jail.command
    monkeypatch.setattr(Jail, "command", lambda *arguments: change(usual(*arguments)))
    with pytest.raises(StockadeError, match=message):
        await driver.boot(spec, source)
    assert not vmm_pids(spec.workspace)

"""Every test here that takes `bench` runs once on each driver that this machine can run."""

import asyncio
import os
import shutil
from pathlib import Path

import pytest

from stockade_hostd.vmm import kvm
from stockade_hostd.vmm.firecracker.driver import FirecrackerDriver
from stockade_hostd.vmm.firecracker.limits import RateLimits
from stockade_hostd.vmm.qemu import QemuDriver
from tests.conformance.bench import Bench
from tests.harness import sealed_network

PINNED = os.environ.get("STOCKADE_HOSTD_DRIVER", "auto")
FIRECRACKER_DIR = os.environ.get("STOCKADE_HOSTD_FIRECRACKER_DIR")
QEMU = "qemu-emulated" if kvm.objection() else "qemu-kvm"
NOT_RUN = "real Firecracker was not run: use `make test-firecracker FIRECRACKER_DIR=...`"


@pytest.fixture(scope="session", params=["firecracker", QEMU] if PINNED == "auto" else [PINNED])
def new_driver(request):
    """Makes the driver afresh, as each hostd does."""
    sealed_network.require()
    if request.param != "firecracker":
        return lambda: QemuDriver.probe("qemu-system-x86_64", kvm=request.param == "qemu-kvm")
    if PINNED == "auto" and (not FIRECRACKER_DIR or kvm.objection()):
        pytest.skip(NOT_RUN)
    directory = Path(FIRECRACKER_DIR) if FIRECRACKER_DIR else None
    return lambda **limits: FirecrackerDriver.probe(directory, RateLimits(**limits))


@pytest.fixture(scope="session")
def baked(new_driver, tmp_path_factory):
    directory = tmp_path_factory.mktemp("bake")

    async def bake():
        async with Bench(await new_driver(), directory) as bench:
            return await bench.bake()

    yield asyncio.run(bake())
    shutil.rmtree(directory)


@pytest.fixture
async def bench(new_driver, tmp_path):
    async with Bench(await new_driver(), tmp_path) as made:
        yield made
    shutil.rmtree(tmp_path)

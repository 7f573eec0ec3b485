"""`python -m stockade_hostd [--teardown]`."""

import argparse
import asyncio
import json
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from stockade_hostd.guest.servicer import GuestServicer
from stockade_hostd.host.cgroups import CgroupTree
from stockade_hostd.host.layout import Layout
from stockade_hostd.lifecycle import disk_reserve, lost_memory
from stockade_hostd.lifecycle.reaper import TICK_SECONDS
from stockade_hostd.servicer import HostServicer
from stockade_hostd.settings import HostdSettings
from stockade_hostd.vmm.choice import choose_driver
from stockade_hostd.vmm.protocol import Driver
from stockade_hostd.wiring import Components
from stockade_protos.host.v1.guest_pb2_grpc import add_GuestServiceServicer_to_server
from stockade_protos.host.v1.host_pb2_grpc import add_HostServiceServicer_to_server
from stockade_services import telemetry
from stockade_services.announcement import service_started
from stockade_services.config import ConfigError
from stockade_services.errors import StockadeError
from stockade_services.logs import get_logger
from stockade_services.serving import Server, run_daemon

_SWEEP_SECONDS = 5.0
_CHECK_SECONDS = 3600.0
_GAUGES = {
    "sandboxes": "Sandboxes on this host",
    "memory_available_mib": "Real memory left for guests",
    "memory_committed_mib": "Memory promised to guests",
    "disk_available_mib": "Disk left for guests",
}
log = get_logger()


@asynccontextmanager
async def daemon(settings: HostdSettings) -> AsyncIterator[None]:
    layout = Layout(settings.home)
    layout.prepare()
    async with Components.open(settings, layout, await _driver(settings)) as components:
        for warning in components.host.warnings:
            log.warning(warning)
        await components.outbox.post(service_started(settings))
        await components.host.report("host.started")
        _start_loops(settings, components)
        _offer_gauges(components)
        server = Server()
        add_HostServiceServicer_to_server(HostServicer(components), server.grpc)
        add_GuestServiceServicer_to_server(GuestServicer(components.access.use), server.grpc)
        async with server.listen(settings.home.address("hostd")):
            yield


@asynccontextmanager
async def teardown(settings: HostdSettings) -> AsyncIterator[None]:
    """Removes all that hostd made outside the home. A lasting sandbox keeps its disks; any other ends."""
    layout = Layout(settings.home)
    try:
        if layout.database.exists():
            layout.prepare()
            driver = await _driver(settings, starts_guests=False)
            async with Components.open(settings, layout, driver) as components:
                counts = await components.shutdown.clear()
                log.info("no machine is left", **counts)
                layout.teardown_report.write_text(json.dumps(counts))
                await components.host.report("host.stopped")
    finally:
        await CgroupTree(layout.cgroup_parent).remove()
        layout.unmount()
    os.kill(os.getpid(), signal.SIGTERM)  # It ran as the daemon in order to hold the daemon's lock.
    yield


async def _driver(settings: HostdSettings, *, starts_guests: bool = True) -> Driver:
    try:
        return await choose_driver(settings, settings.home, starts_guests=starts_guests)
    except StockadeError as error:
        raise ConfigError(error.message) from None


def _start_loops(settings: HostdSettings, components: Components) -> None:
    def bakes_in_use() -> set[str]:
        return {sandbox.record.bake for sandbox in components.registry.present()}

    async def check_host() -> None:
        await components.bakes.drop_superseded(bakes_in_use)
        await asyncio.sleep(_CHECK_SECONDS)
        await components.host.report("host.checked")

    async def sweep_bakes() -> None:
        await components.bakes.drop_surplus(bakes_in_use())
        await components.prepared.drop(lambda bake: not components.bakes.has(bake))

    components.tasks.keep(components.prepared.keep_ready, name="prepare-machines")
    every = components.tasks.every
    every(TICK_SECONDS, components.reaper.tick, name="reap")
    every(disk_reserve.TICK_SECONDS, components.disk_reserve.tick, name="keep-disk-reserve")
    if components.boundary != "qemu-emulated":
        every(lost_memory.CHECK_SECONDS, components.lost_memory.check, name="find-lost-memory")
    every(_SWEEP_SECONDS, components.recovery.sweep, name="sweep")
    every(_SWEEP_SECONDS, components.workspaces.sweep_network, name="sweep-network")
    every(_SWEEP_SECONDS, components.workspaces.sweep_bundles, name="sweep-bundles")
    every(_SWEEP_SECONDS, components.forks.evict_images, name="sweep-forks")
    every(_SWEEP_SECONDS, sweep_bakes, name="sweep-bakes")
    every(settings.sample_seconds, components.metrics.sample_all, name="sample")
    every(settings.metrics_event_seconds, components.metrics.report, name="report-metrics")
    every(_SWEEP_SECONDS, check_host, name="check-host")


def _offer_gauges(components: Components) -> None:
    def read(field: str) -> int:
        return int(getattr(components.admission.room(), field))

    for field, description in _GAUGES.items():
        telemetry.gauge(f"stockade.host.{field}", description, partial(read, field))


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m stockade_hostd", description="Runs this host's microVMs."
    )
    parser.add_argument("--teardown", action="store_true", help="stop every machine, clean up and exit")
    arguments = parser.parse_args()
    if os.geteuid():
        raise ConfigError("hostd must run as root, to make cgroups and to give each VMM a uid of its own.")
    run_daemon(HostdSettings.load(), teardown if arguments.teardown else daemon)


if __name__ == "__main__":
    main()

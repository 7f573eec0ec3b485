"""`python -m stockade_hostd [--teardown]`."""

import argparse
import asyncio
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from stockade_hostd.cgroups import CgroupTree
from stockade_hostd.guest.servicer import GuestServicer
from stockade_hostd.layout import Layout
from stockade_hostd.parts import Parts
from stockade_hostd.reaper import TICK_SECONDS
from stockade_hostd.servicer import HostServicer
from stockade_hostd.settings import HostdSettings
from stockade_hostd.vmm.choice import choose_driver
from stockade_hostd.vmm.protocol import Driver
from stockade_protos.host.v1.guest_pb2_grpc import add_GuestServiceServicer_to_server
from stockade_protos.host.v1.host_pb2_grpc import add_HostServiceServicer_to_server
from stockade_services import telemetry
from stockade_services.announcement import service_started
from stockade_services.config import ConfigError
from stockade_services.errors import StockadeError
from stockade_services.events import system_caller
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
    async with Parts.open(settings, layout, await _driver(settings)) as parts:
        for warning in parts.host.warnings:
            log.warning(warning)
        await parts.outbox.post(service_started(settings))
        await parts.host.report("host.started")
        _start_loops(settings, parts)
        _offer_gauges(parts)
        server = Server()
        add_HostServiceServicer_to_server(HostServicer(parts), server.grpc)
        add_GuestServiceServicer_to_server(GuestServicer(parts.access.use), server.grpc)
        async with server.listen(settings.home.address("hostd")):
            yield


@asynccontextmanager
async def teardown(settings: HostdSettings) -> AsyncIterator[None]:
    """Destroys every sandbox, with its record, and removes all that hostd made outside the home."""
    layout = Layout(settings.home)
    try:
        if layout.ledger.exists():
            layout.prepare()
            async with Parts.open(settings, layout, await _driver(settings)) as parts:
                caller, present = system_caller("hostd"), parts.roster.present()
                await asyncio.gather(*(parts.endings.destroy(caller, s.id, "host_shutdown") for s in present))
                await parts.host.report("host.stopped")
    finally:
        await CgroupTree(layout.cgroup_parent).remove()
        layout.unmount()
    os.kill(os.getpid(), signal.SIGTERM)  # It ran as the daemon in order to hold the daemon's lock.
    yield


async def _driver(settings: HostdSettings) -> Driver:
    try:
        return await choose_driver(settings, settings.home)
    except StockadeError as error:
        raise ConfigError(error.message) from None


def _start_loops(settings: HostdSettings, parts: Parts) -> None:
    async def check_host() -> None:
        await parts.bakes.drop_superseded({sandbox.record.bake for sandbox in parts.roster.present()})
        await asyncio.sleep(_CHECK_SECONDS)
        await parts.host.report("host.checked")

    every = parts.tasks.every
    every(TICK_SECONDS, parts.reaper.tick, name="reap")
    every(_SWEEP_SECONDS, parts.recovery.sweep, name="sweep")
    every(_SWEEP_SECONDS, parts.cells.sweep_network, name="sweep-network")
    every(_SWEEP_SECONDS, parts.cells.sweep_bundles, name="sweep-bundles")
    every(_SWEEP_SECONDS, parts.forks.evict_images, name="sweep-forks")
    every(settings.sample_seconds, parts.metrics.sample_all, name="sample")
    every(settings.metrics_event_seconds, parts.metrics.report, name="report-metrics")
    every(_SWEEP_SECONDS, check_host, name="check-host")


def _offer_gauges(parts: Parts) -> None:
    def read(field: str) -> int:
        return int(getattr(parts.admission.room(), field))

    for field, description in _GAUGES.items():
        telemetry.gauge(f"stockade.host.{field}", description, partial(read, field))


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m stockade_hostd", description="Runs this host's microVMs."
    )
    parser.add_argument("--teardown", action="store_true", help="destroy every sandbox, clean up and exit")
    arguments = parser.parse_args()
    if os.geteuid():
        raise ConfigError("hostd must run as root, to make cgroups and to give each VMM a uid of its own.")
    run_daemon(HostdSettings.load(), teardown if arguments.teardown else daemon)


if __name__ == "__main__":
    main()

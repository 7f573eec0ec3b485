"""hostd's components, wired together."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Self

from stockade_hostd.copies.checkpoints import Checkpoints
from stockade_hostd.copies.forks import Forks
from stockade_hostd.copies.origins import Origins
from stockade_hostd.copies.snapshots import Snapshots
from stockade_hostd.copies.volumes import Volumes
from stockade_hostd.host.admission import Admission
from stockade_hostd.host.layout import Layout
from stockade_hostd.host.report import Host
from stockade_hostd.host.workspaces import Workspaces
from stockade_hostd.images.baker import Baker
from stockade_hostd.images.bakes import Bakes
from stockade_hostd.images.generations import Images
from stockade_hostd.lifecycle.access import Access
from stockade_hostd.lifecycle.controls import Controls
from stockade_hostd.lifecycle.disk_boot import DiskBoot
from stockade_hostd.lifecycle.disk_reserve import DiskReserve
from stockade_hostd.lifecycle.lost_memory import LostMemory
from stockade_hostd.lifecycle.metrics import Metrics
from stockade_hostd.lifecycle.prepared import PreparedMachines
from stockade_hostd.lifecycle.reaper import Reaper
from stockade_hostd.lifecycle.recovery import Recovery
from stockade_hostd.lifecycle.shutdown import Shutdown
from stockade_hostd.lifecycle.starter import Starter
from stockade_hostd.lifecycle.stopper import Stopper
from stockade_hostd.lifecycle.turns import Turns
from stockade_hostd.peers import Netd, Snapshotd
from stockade_hostd.settings import HostdSettings
from stockade_hostd.state.database import Database
from stockade_hostd.state.registry import Registry
from stockade_hostd.vmm.protocol import Driver
from stockade_protos.net.v1.net_pb2_grpc import NetServiceStub
from stockade_protos.snapshot.v1.store_pb2_grpc import StoreServiceStub
from stockade_services import rpc
from stockade_services.outbox import Outbox
from stockade_services.tasks import Tasks


class Components:
    def __init__(
        self,
        settings: HostdSettings,
        layout: Layout,
        driver: Driver,
        database: Database,
        net: Netd,
        store: Snapshotd,
        outbox: Outbox,
        tasks: Tasks,
    ) -> None:
        host_id, identity = layout.host_id(), driver.identity
        self.tasks, self.outbox, self.boundary = tasks, outbox, identity.boundary
        self.registry = registry = Registry(database, outbox)
        self.workspaces = workspaces = Workspaces(settings, layout, driver, net, store)
        self.admission = admission = Admission(settings, layout, registry)
        self.images = images = Images(settings, layout, store, outbox)
        baker = Baker(settings, driver, workspaces, images)
        self.bakes = bakes = Bakes(
            settings, layout, identity, baker, admission, database, store, outbox, tasks
        )
        origins = Origins(driver, images, bakes, workspaces, admission, store)
        self.volumes = volumes = Volumes(layout, registry, workspaces, admission, store)
        self.checkpoints = Checkpoints(layout, registry, volumes, admission, store)
        self.stopper = stopper = Stopper(settings.max_restarts, registry, workspaces, volumes, tasks)
        self.controls = controls = Controls(registry, net)
        self.snapshots = snapshots = Snapshots(
            layout, driver, registry, bakes, admission, controls, stopper, store, outbox, tasks
        )
        disk_boot = DiskBoot(settings.boot_timeout_seconds, driver, workspaces, bakes, snapshots)
        turns = Turns(max(2, len(os.sched_getaffinity(0))))
        self.prepared = PreparedMachines(settings, driver, workspaces, origins, admission, turns, tasks)
        self.starter = starter = Starter(
            settings,
            host_id,
            driver,
            registry,
            admission,
            workspaces,
            origins,
            disk_boot,
            volumes,
            self.prepared,
            turns,
            stopper,
            tasks,
        )
        self.forks = Forks(
            origins, driver, database, images, controls, snapshots, starter, stopper, store, outbox, tasks
        )
        self.disk_reserve = DiskReserve(registry, admission, volumes, controls, tasks)
        self.shutdown = Shutdown(
            settings.shutdown_stall_seconds, registry, admission, controls, stopper, tasks
        )
        self.access = Access(registry, controls, outbox)
        self.metrics = Metrics(registry, net, outbox, settings.sample_seconds)
        self.reaper = Reaper(settings.hibernation_grace_seconds, registry, controls, stopper, tasks)
        self.lost_memory = LostMemory(registry, store, stopper)
        self.recovery = Recovery(
            host_id, driver, database, registry, workspaces, volumes, stopper, outbox, tasks
        )
        self.host = Host(settings, layout, driver, admission, bakes, outbox)

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: HostdSettings, layout: Layout, driver: Driver) -> AsyncIterator[Self]:
        """Adopts the machines that are there. Leaving the block kills no sandbox."""
        with closing(Database(layout.database)) as database:
            async with (
                Outbox.open(settings) as outbox,
                rpc.connect(settings.peer("netd"), "netd") as netd,
                rpc.connect(settings.peer("snapshotd"), "snapshotd") as snapshotd,
                Tasks() as tasks,
            ):
                net, store = NetServiceStub(netd), StoreServiceStub(snapshotd)
                components = cls(settings, layout, driver, database, net, store, outbox, tasks)
                await components.recovery.take_over()
                try:
                    yield components
                finally:
                    await components.prepared.close()

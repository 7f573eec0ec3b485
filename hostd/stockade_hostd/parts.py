"""hostd's parts, wired together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Self

from stockade_hostd.access import Access
from stockade_hostd.admission import Admission
from stockade_hostd.baker import Baker
from stockade_hostd.bakes import Bakes
from stockade_hostd.cells import Cells
from stockade_hostd.controls import Controls
from stockade_hostd.endings import Endings
from stockade_hostd.forks import Forks
from stockade_hostd.host import Host
from stockade_hostd.images import Images
from stockade_hostd.layout import Layout
from stockade_hostd.ledger import Ledger
from stockade_hostd.metrics import Metrics
from stockade_hostd.origins import Origins
from stockade_hostd.peers import Netd, Snapshotd
from stockade_hostd.reaper import Reaper
from stockade_hostd.recovery import Recovery
from stockade_hostd.roster import Roster
from stockade_hostd.settings import HostdSettings
from stockade_hostd.snapshots import Snapshots
from stockade_hostd.starts import Starts
from stockade_hostd.vmm.protocol import Driver
from stockade_hostd.volumes import Volumes
from stockade_protos.net.v1.net_pb2_grpc import NetServiceStub
from stockade_protos.snapshot.v1.store_pb2_grpc import StoreServiceStub
from stockade_services import rpc
from stockade_services.outbox import Outbox
from stockade_services.tasks import Tasks


class Parts:
    def __init__(
        self,
        settings: HostdSettings,
        layout: Layout,
        driver: Driver,
        ledger: Ledger,
        net: Netd,
        store: Snapshotd,
        outbox: Outbox,
        tasks: Tasks,
    ) -> None:
        host_id, identity = layout.host_id(), driver.identity
        self.tasks, self.outbox = tasks, outbox
        self.roster = roster = Roster(ledger, outbox)
        self.cells = cells = Cells(settings, layout, driver, net, store)
        self.admission = admission = Admission(settings, layout, roster)
        self.images = images = Images(settings, layout, store, outbox)
        baker = Baker(settings, driver, cells, images)
        self.bakes = bakes = Bakes(settings, layout, identity, baker, admission, ledger, store, outbox, tasks)
        origins = Origins(identity, images, bakes, store)
        self.volumes = volumes = Volumes(layout, roster, cells, store)
        self.endings = endings = Endings(roster, cells, volumes, tasks)
        self.controls = controls = Controls(roster, volumes, net)
        self.starts = starts = Starts(
            settings, host_id, driver, roster, admission, cells, origins, volumes, endings, tasks
        )
        self.snapshots = Snapshots(
            layout, driver, roster, bakes, volumes, controls, endings, store, outbox, tasks
        )
        self.forks = Forks(
            layout, driver, ledger, images, controls, self.snapshots, starts, endings, store, outbox, tasks
        )
        self.access = Access(roster, controls, outbox)
        self.metrics = Metrics(roster, net, outbox)
        self.reaper = Reaper(settings.hibernation_grace_seconds, roster, controls, endings, tasks)
        self.recovery = Recovery(host_id, driver, ledger, roster, cells, volumes, endings, outbox, tasks)
        self.host = Host(settings, layout, identity, admission, bakes, outbox)

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: HostdSettings, layout: Layout, driver: Driver) -> AsyncIterator[Self]:
        """Adopts the machines that are there. Leaving the block kills no sandbox."""
        with closing(Ledger(layout.ledger)) as ledger:
            async with (
                Outbox.open(settings) as outbox,
                rpc.connect(settings.peer("netd"), "netd") as netd,
                rpc.connect(settings.peer("snapshotd"), "snapshotd") as snapshotd,
                Tasks() as tasks,
            ):
                net, store = NetServiceStub(netd), StoreServiceStub(snapshotd)
                parts = cls(settings, layout, driver, ledger, net, store, outbox, tasks)
                await parts.recovery.take_over()
                yield parts

"""Taking over what an earlier hostd left, and finishing what could not be finished at the time."""

import asyncio
import math
import time

from stockade_hostd.copies.volumes import Volumes
from stockade_hostd.host.workspaces import Workspaces
from stockade_hostd.lifecycle.controls import correct_clock
from stockade_hostd.lifecycle.reaper import overdue
from stockade_hostd.lifecycle.stopper import Stopper
from stockade_hostd.state.database import Database
from stockade_hostd.state.registry import Registry
from stockade_hostd.state.sandbox import Sandbox
from stockade_hostd.vmm.protocol import Driver
from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_services.errors import StockadeError
from stockade_services.events import new_event, system_caller
from stockade_services.outbox import Outbox
from stockade_services.tasks import Tasks

_TOLERATED_OVERRUN_SECONDS = 1.0
_REMEMBER_ENDED_SECONDS = 7 * 86400


class Recovery:
    def __init__(
        self,
        host_id: str,
        driver: Driver,
        database: Database,
        registry: Registry,
        workspaces: Workspaces,
        volumes: Volumes,
        stopper: Stopper,
        outbox: Outbox,
        tasks: Tasks,
    ) -> None:
        self._host_id = host_id
        self._driver = driver
        self._database = database
        self._registry = registry
        self._workspaces = workspaces
        self._volumes = volumes
        self._stopper = stopper
        self._outbox = outbox
        self._tasks = tasks
        self._started_at = time.time()

    async def take_over(self) -> None:
        """Afterwards every machine on the host is either adopted, stopped or on its way out."""
        for record in await self._database.sandboxes():
            workspace = self._workspaces.at(record.prepared_as or record.id)
            if not record.ended:
                workspace = self._workspaces.reserve(workspace.id, record.uid)
                self._workspaces.link(workspace, record.id)
            self._registry.add(Sandbox(record, workspace, self._host_id))
        await self._registry.retry()
        await asyncio.gather(*map(self._adopt, self._registry.present()))
        strays = self._workspaces.strays()
        for workspace in self._workspaces.abandoned():
            if workspace.id in strays and not workspace.directory.exists():
                await self._outbox.post(self._stray_alert(workspace.id))
            await self._workspaces.clear(workspace)
        self._workspaces.remove_stale_links()
        self._volumes.remove_unknown()
        for name, body in (await self._database.jobs("post")).items():
            event = Event.FromString(body)
            event.occurred_at.FromNanoseconds(time.time_ns())
            await self._outbox.post(event)
            await self._database.drop_job(name)

    async def sweep(self) -> None:
        await self._registry.retry()
        for sandbox in self._registry.all():
            self._stopper.carry_on(sandbox)
            # Time that the host spent down does not count: no gateway could hear of the ending then.
            ended_at = max(sandbox.record.ended_at or math.inf, self._started_at)
            if ended_at < time.time() - _REMEMBER_ENDED_SECONDS:
                await self._registry.forget(sandbox)

    async def _adopt(self, sandbox: Sandbox) -> None:
        record = sandbox.record
        machine = (
            await self._driver.adopt(sandbox.workspace)
            if record.boundary == self._driver.identity.boundary
            else None
        )
        if machine:
            sandbox.attach(machine)
            await self._report_overrun(sandbox)  # One that was starting or ending may have run on, too.
        if record.ending or record.stopped_for:
            self._stopper.carry_on(sandbox)
        elif record.state == "creating":
            self._stopper.begin(sandbox, sandbox.host_caller, "create_failed")
        elif machine is None:
            self._stopper.died(sandbox)
        else:
            self._stopper.watch(sandbox)
            # The last hostd may have died between changing the machine and noting that, or during a capture.
            try:
                if record.state == "paused":
                    await machine.pause()
                elif not overdue(sandbox):
                    await machine.resume()
                    self._tasks.spawn(correct_clock(sandbox), name="correct-clock")
            except StockadeError:
                self._stopper.died(sandbox)

    async def _report_overrun(self, sandbox: Sandbox) -> None:
        """Nothing enforces a deadline while hostd is down. An expired guest that was paused did not run."""
        record = sandbox.record
        late = time.time() - (record.deadlines.expires_at or math.inf)
        if late > _TOLERATED_OVERRUN_SECONDS and record.hibernation_due != "ttl_expired":
            details = {"overrun_ms": round(late * 1000), "cause": "hostd_down"}
            alert = sandbox.event(
                "alert.raised",
                sandbox.host_caller,
                action="host.adopt",
                status="failed",
                reason="ttl_overrun",
                details=details,
            )
            await self._registry.commit(sandbox, alert)

    def _stray_alert(self, name: str) -> Event:
        event = new_event(
            "alert.raised",
            system_caller("hostd"),
            action="host.reclaim",
            resource=("machine", name),
            status="failed",
            reason="unknown_machine",
        )
        event.host = self._host_id
        return event

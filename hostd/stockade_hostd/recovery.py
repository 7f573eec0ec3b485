"""Taking over what an earlier hostd left, and finishing what could not be finished at the time."""

import asyncio
import math
import time

from stockade_hostd.cells import Cells
from stockade_hostd.controls import correct_clock
from stockade_hostd.endings import Endings
from stockade_hostd.ledger import Ledger
from stockade_hostd.reaper import overdue
from stockade_hostd.roster import Roster
from stockade_hostd.sandbox import Sandbox
from stockade_hostd.vmm.protocol import Driver
from stockade_hostd.volumes import Volumes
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
        ledger: Ledger,
        roster: Roster,
        cells: Cells,
        volumes: Volumes,
        endings: Endings,
        outbox: Outbox,
        tasks: Tasks,
    ) -> None:
        self._host_id = host_id
        self._driver = driver
        self._ledger = ledger
        self._roster = roster
        self._cells = cells
        self._volumes = volumes
        self._endings = endings
        self._outbox = outbox
        self._tasks = tasks

    async def take_over(self) -> None:
        """Afterwards every machine on the host is either adopted or on its way out."""
        for record in await self._ledger.sandboxes():
            cell = self._cells.at(record.id) if record.ended else self._cells.occupy(record.id, record.uid)
            self._roster.add(Sandbox(record, cell, self._host_id))
        await self._roster.retry()
        await asyncio.gather(*map(self._adopt, self._roster.present()))
        strays = self._cells.strays()
        for cell in self._cells.abandoned():
            if cell.id in strays and not cell.directory.exists():
                await self._outbox.post(self._stray_alert(cell.id))
            await self._cells.clear(cell)
        self._volumes.remove_unknown()
        for name, body in (await self._ledger.chores("post")).items():
            event = Event.FromString(body)
            event.occurred_at.FromNanoseconds(time.time_ns())
            await self._outbox.post(event)
            await self._ledger.drop_chore(name)

    async def sweep(self) -> None:
        await self._roster.retry()
        for sandbox in self._roster.all():
            self._endings.carry_on(sandbox)
            if (sandbox.record.ended_at or time.time()) < time.time() - _REMEMBER_ENDED_SECONDS:
                await self._roster.forget(sandbox)

    async def _adopt(self, sandbox: Sandbox) -> None:
        record = sandbox.record
        machine = (
            await self._driver.adopt(sandbox.cell)
            if record.boundary == self._driver.identity.boundary
            else None
        )
        if machine:
            sandbox.attach(machine)
            await self._report_overrun(sandbox)  # One that was starting or ending may have run on, too.
        if record.ending:
            self._endings.carry_on(sandbox)
        elif record.state == "creating":
            self._endings.begin(sandbox, sandbox.host_caller, "create_failed")
        elif machine is None:
            self._endings.died(sandbox)
        else:
            self._endings.watch(sandbox)
            # The last hostd may have died between changing the machine and noting that, or during a capture.
            try:
                if record.state == "paused":
                    await machine.pause()
                elif not overdue(sandbox):
                    await machine.resume()
                    self._tasks.spawn(correct_clock(sandbox), name="correct-clock")
            except StockadeError:
                self._endings.died(sandbox)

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
            await self._roster.commit(sandbox, alert)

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

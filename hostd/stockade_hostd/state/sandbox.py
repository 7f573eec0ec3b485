"""One sandbox on this host: its record, and while it lives, its machine and the channel to its guest."""

import asyncio
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress

from stockade_hostd.guest.client import Guest
from stockade_hostd.state.records import SandboxRecord
from stockade_hostd.vmm.protocol import Machine, Workspace
from stockade_protos.audit.v1.ingest_pb2 import Event, Image, Isolation
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_protos.host.v1 import host_pb2
from stockade_services import guest_network
from stockade_services.errors import Conflict, DiskFull, NotFound, StockadeError
from stockade_services.events import Retention, Status, new_event, system_caller

KEPT_SAMPLES = 90
BRIEF_SYNC_SECONDS, LAST_SYNC_SECONDS = 5.0, 30.0


class Sandbox:
    def __init__(self, record: SandboxRecord, workspace: Workspace, host_id: str) -> None:
        self.record = record
        self.workspace = workspace
        self._host_id = host_id
        self._parts: tuple[Machine, Guest] | None = None
        # Held by whatever changes its state. Destruction alone does not wait for it.
        self.lock = asyncio.Lock()
        self.starting: asyncio.Task[None] | None = None
        self.stopping: asyncio.Task[None] | None = None
        self.ending: asyncio.Task[None] | None = None
        self.failure: StockadeError | None = None
        self.hibernating = False
        self.pausing = False
        self.failed_hibernations = 0
        self.users = 0
        self.last_used = time.time()
        self.has_answered = asyncio.Event()
        self.samples: deque[host_pb2.Sample] = deque(maxlen=KEPT_SAMPLES)

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def live(self) -> bool:
        """Whether it has started and nothing has begun to stop or end it."""
        record = self.record
        return record.state in ("running", "paused") and not (record.ending or record.stopped_for)

    @property
    def stopped(self) -> bool:
        """Whether only its disks are left, waiting to be stored."""
        return self.record.state == "stopped" and self.record.ending is None

    @property
    def has_machine(self) -> bool:
        return self._parts is not None

    @property
    def machine(self) -> Machine:
        return self._attached()[0]

    @property
    def guest(self) -> Guest:
        return self._attached()[1]

    @property
    def host_caller(self) -> Caller:
        """hostd, acting on this sandbox by itself."""
        return system_caller("hostd", self.record.tenant)

    def attach(self, machine: Machine) -> None:
        self._parts = machine, Guest(machine.connect_agent)

    def detach(self) -> None:
        self._parts = None
        self.samples.clear()

    def touch(self) -> None:
        self.last_used = time.time()

    async def sync(self, seconds: float = BRIEF_SYNC_SECONDS) -> None:
        """Gives a running guest that long to write out what it holds for its disks."""
        if self.record.state == "running":
            with suppress(StockadeError, TimeoutError):
                async with asyncio.timeout(seconds):
                    await self.guest.sync()

    def require_live(self) -> None:
        if not self.live:
            raise self.absence()

    def absence(self) -> StockadeError:
        """Why it cannot be used, once it is no longer live."""
        ending = self.record.ending
        if ending and ending.hibernated_as:
            return Conflict(f"Sandbox {self.id} is hibernated. Wake it first.", code="sandbox_hibernated")
        if self.record.stopped_for and not ending:
            return self.about_to_hibernate()
        why = f" ({ending.reason})" if ending else ""
        return NotFound(f"Sandbox {self.id} is not running{why}.", code="sandbox_ended")

    def about_to_hibernate(self) -> Conflict:
        cause = self.record.stopped_for or self.record.hibernation_due
        why = {"ttl_expired": "has expired", "crashed": "has crashed"}.get(cause, "is on a host that stops")
        message = f"Sandbox {self.id} {why} and is about to hibernate with its files. Try again shortly."
        return Conflict(message, code="sandbox_hibernating", retry_after=1)

    def paused(self) -> StockadeError:
        if self.record.out_of_disk:
            return DiskFull(
                f"Sandbox {self.id} is paused, because its writes were filling the host's disk. It resumes "
                "when there is room. Delete it, or ask an operator to free some space."
            )
        return Conflict(f"Sandbox {self.id} is paused. Resume it first.", code="sandbox_paused")

    def event(
        self,
        name: str,
        caller: Caller,
        *,
        action: str,
        status: Status = "completed",
        reason: str = "",
        details: Mapping[str, object] | None = None,
        about: tuple[str, str] | None = None,
        retention: Retention = Retention.SECURITY,
    ) -> Event:
        """An event about this sandbox, or `about` something that derives from it."""
        record = self.record
        event = new_event(
            name,
            caller,
            action=action,
            resource=about or ("sandbox", record.id),
            status=status,
            reason=reason,
            details={"sandbox_id": record.id, **(details or {})} if about else details,
            retention=retention,
        )
        event.tenant.CopyFrom(record.tenant)
        event.host = self._host_id
        event.image.CopyFrom(Image(template=record.template, generation=record.generation))
        event.isolation.CopyFrom(
            Isolation(
                boundary=record.boundary,
                guest_kernel=record.guest_kernel,
                network=guest_network.NETWORK_KIND,
                egress_policy=record.egress_policy,
                shared_with_other_tenants=not record.dedicated_host,
            )
        )
        return event

    def message(self) -> host_pb2.Sandbox:
        message = self.record.message()
        message.last_used_at.FromMicroseconds(round(self.last_used * 1e6))
        if self._parts:
            message.vmm_pid = self.machine.pid
        return message

    def _attached(self) -> tuple[Machine, Guest]:
        if self._parts is None:
            raise self.absence()
        return self._parts

"""What hostd remembers of a sandbox. It holds no key, no egress policy and no readable customer content."""

import time
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from stockade_hostd.vmm.protocol import VmmIdentity
from stockade_protos.common.v1.common_pb2 import Tenant
from stockade_protos.host.v1 import host_pb2
from stockade_services import guest_network

State = Literal["creating", "running", "paused", "stopped", "hibernated", "destroyed"]

# vda is the root filesystem. The PandaStack SDK's users expect volumes from vdb on.
VOLUME_DEVICES = ("/dev/vdb", "/dev/vdc", "/dev/vdd", "/dev/vde")


class _Stored(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Deadlines(_Stored):
    ttl_ms: int
    idle_ms: int
    hibernate_on_expiry: bool
    hibernate_on_idle: bool
    expires_at: float | None

    @classmethod
    def from_now(cls, lifetime: host_pb2.Lifetime) -> Self:
        return cls(
            ttl_ms=lifetime.ttl_ms,
            idle_ms=lifetime.idle_ms,
            hibernate_on_expiry=lifetime.on_expiry == host_pb2.DEADLINE_ACTION_HIBERNATE,
            hibernate_on_idle=lifetime.on_idle == host_pb2.DEADLINE_ACTION_HIBERNATE,
            expires_at=time.time() + lifetime.ttl_ms / 1000 if lifetime.ttl_ms else None,
        )

    @property
    def lasting(self) -> bool:
        """Whether its owner asked for it to outlive its machine."""
        return self.expires_at is None or self.hibernate_on_expiry or self.hibernate_on_idle

    def details(self) -> dict[str, object]:
        return {
            "ttl_seconds": _seconds(self.ttl_ms),
            "idle_seconds": _seconds(self.idle_ms),
            "expires_at": None if self.expires_at is None else timestamp_text(self.expires_at),
            "persistent": self.expires_at is None,
            "on_expiry": "hibernate" if self.hibernate_on_expiry else "destroy",
            "on_idle": "hibernate" if self.hibernate_on_idle else "destroy",
        }

    def message(self) -> host_pb2.Lifetime:
        actions = (host_pb2.DEADLINE_ACTION_DESTROY, host_pb2.DEADLINE_ACTION_HIBERNATE)
        return host_pb2.Lifetime(
            ttl_ms=self.ttl_ms,
            idle_ms=self.idle_ms,
            on_expiry=actions[self.hibernate_on_expiry],
            on_idle=actions[self.hibernate_on_idle],
        )


class VolumeRecord(_Stored):
    id: str
    slot: int
    read_only: bool
    # Out of the machine, and waiting to be stored.
    parked: bool = False

    def message(self) -> host_pb2.AttachedVolume:
        return host_pb2.AttachedVolume(id=self.id, device=VOLUME_DEVICES[self.slot], read_only=self.read_only)


class Ending(_Stored):
    """Why a sandbox ends, noted before its VMM is killed so that a restart reports the same."""

    reason: str
    caller: bytes
    hibernated_as: str = ""
    disk_only: bool = False
    restart: bool = False


class History(_Stored):
    """What a sandbox carries through hibernation."""

    reboots: int = 0
    # The times of its latest crashes.
    crashes: list[float] = []


class SandboxRecord(_Stored):
    id: str
    org_id: str
    org_slug: str
    purpose: str
    state: State = "creating"
    revision: int = 0

    template: str
    generation: str
    image_org_id: str
    bake: str
    vcpus: int
    memory_mib: int
    disk_mib: int
    from_snapshot: str = ""
    parent_id: str = ""
    # The snapshot that it is woken from, until it runs.
    waking_from: str = ""

    # Its environment, under a key that only the gateway keeps.
    sealed_env: bytes = b""
    history: History = History()
    # Why this start was a boot from disk, or why it then hibernated without its memory.
    memory_lost: str = ""

    # The VMM that runs it, which a patch may since have replaced. None if an earlier release started it.
    vmm: VmmIdentity | None = None
    boundary: str
    guest_kernel: str
    egress_policy: str
    dedicated_host: bool
    uid: int
    # The id of its workspace, if its machine was prepared ahead. Otherwise that is its own.
    prepared_as: str = ""
    # The file that the VMM maps, and whether that has the bake's content and not a snapshot's.
    memory_path: str = ""
    memory_is_bake: bool
    # Whether snapshotd serves it files.
    holds_bundles: bool
    volumes: list[VolumeRecord] = []

    created_at: float
    deadlines: Deadlines
    hibernation_due: str = ""
    out_of_disk: bool = False
    # Why it loses its machine and keeps its disks, noted as an ending is; and whether to start it again.
    stopped_for: str = ""
    restart: bool = False
    stage_ms: dict[str, float] = {}
    ending: Ending | None = None
    ended_at: float | None = None
    # Events that may not have reached the outbox yet.
    unposted: list[bytes] = []

    @property
    def tenant(self) -> Tenant:
        return Tenant(org_id=self.org_id, org_slug=self.org_slug)

    @property
    def ended(self) -> bool:
        return self.state in ("hibernated", "destroyed")

    def message(self) -> host_pb2.Sandbox:
        stopped = self.state == "stopped"
        message = host_pb2.Sandbox(
            id=self.id,
            org_id=self.org_id,
            state=host_pb2.SandboxState.Value(f"SANDBOX_STATE_{'PAUSED' if stopped else self.state.upper()}"),
            template=self.template,
            generation=self.generation,
            bake=self.bake,
            vcpus=self.vcpus,
            memory_mib=self.memory_mib,
            disk_mib=self.disk_mib,
            lifetime=self.deadlines.message(),
            hibernation_due=self.hibernation_due,
            boundary=self.boundary,
            guest_kernel=self.guest_kernel,
            egress_policy=self.egress_policy,
            guest_address=guest_network.GUEST_ADDRESS,
            from_snapshot=self.from_snapshot,
            parent_id=self.parent_id,
            purpose=self.purpose,
            volumes=[volume.message() for volume in self.volumes if not volume.parked],
            stage_ms=self.stage_ms,
            revision=self.revision,
            stopped=stopped,
            memory_lost=self.memory_lost,
            reboots=self.history.reboots,
            out_of_disk=self.out_of_disk,
        )
        message.created_at.FromMicroseconds(round(self.created_at * 1e6))
        if self.deadlines.expires_at is not None:
            message.expires_at.FromMicroseconds(round(self.deadlines.expires_at * 1e6))
        if self.ending and self.ended_at is not None:
            message.ended_at.FromMicroseconds(round(self.ended_at * 1e6))
            message.end_reason, message.hibernated_as = self.ending.reason, self.ending.hibernated_as
            message.restart = self.ending.restart
        return message


def timestamp_text(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{int(seconds % 1 * 1000):03}Z"


def _seconds(milliseconds: int) -> float | None:
    whole, rest = divmod(milliseconds, 1000)
    return milliseconds / 1000 if rest else whole or None

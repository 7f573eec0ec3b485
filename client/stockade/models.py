"""What the gateway says about sandboxes, commands, files and keys."""

from datetime import datetime
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from stockade.errors import CommandFailed

Ending = Literal["destroy", "hibernate"]


class Model(BaseModel):
    """Read-only. Fields from a later release are kept."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)


class Isolation(Model):
    boundary: str
    guest_kernel: str


class SandboxInfo(Model):
    id: str
    template: str
    generation: str | None = None
    status: str
    cpu: int
    memory_mb: int
    disk_mb: int | None = None
    metadata: dict[str, str]
    created_at: datetime
    expires_at: datetime | None = None
    idle_seconds: int | None = None
    persistent: bool = False
    from_snapshot: str | None = None
    parent_id: str | None = None
    host: str | None = None
    isolation: Isolation | None = None
    timings_ms: dict[str, float] | None = None
    end_reason: str | None = None
    memory_lost: str | None = None
    """Why its latest start was a boot from disk, or why it hibernates without memory."""
    reboots: int = 0


class Sample(Model):
    """One reading by the host. Counters run from the sandbox's last start."""

    at: datetime
    cpu_percent: float | None = None
    cpu_ms: int
    memory_bytes: int
    disk_bytes: int
    disk_read_bytes: int
    disk_written_bytes: int
    network_sent_bytes: int
    network_received_bytes: int


class Snapshot(Model):
    id: str
    name: str | None = None
    sandbox_id: str
    template: str
    generation: str
    size_bytes: int
    created_at: datetime
    expires_at: datetime | None = None


class Exit(Model):
    """How a command ended. After a signal, `exit_code` is 128 plus its number."""

    exit_code: int
    signal: int | None = None
    timed_out: bool = False
    oom_killed: bool = False
    duration_ms: float = 0

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.timed_out

    @property
    def summary(self) -> str:
        if self.timed_out:
            return "timed out"
        if self.oom_killed and self.exit_code:
            return "ran out of memory"
        return f"was ended by signal {self.signal}" if self.signal else f"exited with {self.exit_code}"


class Result(Exit):
    """A finished command. `truncated` says that some output is missing; stream it to get it all."""

    stdout_bytes: bytes
    stderr_bytes: bytes
    truncated: bool = False

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    def check(self) -> Self:
        if not self.ok:
            message = f"The command {self.summary}. {self.stderr[-2000:]}".rstrip()
            raise CommandFailed(message, code="command_failed")
        return self


class Output(Model):
    """A piece of a command's output.

    `text` holds whole characters only, so one that is split arrives with the next piece. `offset` is
    where to attach again to get what follows. `skipped` counts bytes dropped unread before this piece.
    """

    stream: Literal["stdout", "stderr"]
    data: bytes
    text: str
    offset: int
    skipped: int = 0


class ProcessInfo(Model):
    id: str
    pid: int
    argv: list[str]
    cwd: str
    user: str
    tag: str | None = None
    pty: bool
    running: bool
    exit: Exit | None = None


class Entry(Model):
    name: str
    path: str
    type: Literal["file", "directory", "symlink", "other"]
    is_dir: bool
    size: int
    mode: str
    mtime: int
    mtime_ns: int
    owner: str
    group: str
    symlink_target: str | None = None


class FileChange(Model):
    type: str
    name: str


class Key(Model):
    """`api_key` is there only in the reply that made the key."""

    id: str
    prefix: str
    name: str
    scopes: list[str]
    created_at: datetime
    expires_at: datetime | None = None
    revoked_at: datetime | None = None
    backer_id: str | None = None
    """The operator who stands behind it, if one does."""
    person_id: str | None = None
    """Its owner, if someone who signed in made it."""
    workload_id: str | None = None
    vouched_until: datetime | None = None
    """Past this it is suspended. It moves on while the owner's provider vouches for them."""
    api_key: str | None = None


class Use(Model):
    used: int
    limit: int


class Usage(Model):
    """What an org uses, against its limits."""

    sandboxes: Use
    vcpus: Use
    memory_mb: Use
    disk_mb: Use
    stored_mb: Use


class Org(Model):
    """`api_key` is there only in the reply that made the org."""

    id: str
    slug: str
    name: str
    created_at: datetime
    max_ttl_seconds: int
    max_sandboxes: int
    max_vcpus: int | None = None
    max_memory_mb: int | None = None
    max_disk_mb: int | None = None
    max_stored_mb: int | None = None
    allow_persistent: bool
    requests_per_second: float
    region: str
    api_key: str | None = None

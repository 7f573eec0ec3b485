"""The work that follows a change to a sandbox or a snapshot."""

from stockade_gateway.core.change import Job


class SettleSandbox(Job, name="settle_sandbox"):
    sandbox_id: str


class ExpireSandbox(Job, name="expire_sandbox"):
    sandbox_id: str


class ExpireSnapshot(Job, name="expire_snapshot"):
    snapshot_id: str


class UndoWake(Job, name="undo_wake"):
    sandbox_id: str
    revision: int
    stop_clock: bool


class RestartSandbox(Job, name="restart_sandbox"):
    sandbox_id: str
    image_id: str

"""What the log is told about databases."""

from datetime import datetime

from stockade_gateway.core.events import Event
from stockade_services.events import Retention


class DatabaseCreated(Event, name="database.created", action="database.create", about="database"):
    template: str
    storage_mb: int
    cloned_from: str | None
    target_time: datetime | None
    sealed: bool = True


class DatabaseChanged(Event, name="database.changed", action="database.change", about="database"):
    always_on: bool


class DatabaseStarted(Event, name="database.started", action="database.start", about="database"):
    sandbox_id: str
    host: str | None
    origin: str


class FailedOver(DatabaseStarted, name="database.failed_over", action="database.fail_over", about="database"):
    pass


class DatabaseFailed(Event, name="database.failed", action="database.start", about="database"):
    pass


class FailoverRequested(
    Event, name="database.failover_requested", action="database.fail_over", about="database"
):
    pass


class FailoverFailed(Event, name="database.failover_failed", action="database.fail_over", about="database"):
    pass


class WakeRequested(Event, name="database.wake_requested", action="database.wake", about="database"):
    pass


class CredentialsReset(
    Event, name="database.credentials_reset", action="database.reset_credentials", about="database"
):
    pass


class BackedUp(Event, name="database.backed_up", action="database.back_up", about="database"):
    stored_bytes: int
    sealed: bool = True


class RestoreTestStarted(
    Event, name="database.restore_test_started", action="database.test_restore", about="database"
):
    pass


class RestoreTested(Event, name="database.restore_tested", action="database.test_restore", about="database"):
    passed: bool
    duration_ms: int
    sandbox_id: str | None


class Granted(Event, name="database.granted", action="database.grant", about="database"):
    grantee_id: str
    port: int


class GrantRevoked(Granted, name="database.grant_revoked", action="database.revoke_grant", about="database"):
    pass


class Connected(
    Event,
    name="database.connected",
    action="database.connect",
    about="database",
    retention=Retention.HTTP_REQUEST,
):
    via: str
    sandbox_id: str | None = None


class Refused(Connected, name="database.connection_refused", action="database.connect", about="database"):
    count: int


class DatabaseDeleted(Event, name="database.deleted", action="database.delete", about="database"):
    deletion_id: str

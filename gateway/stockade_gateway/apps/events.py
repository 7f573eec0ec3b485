"""What the log is told about apps."""

from stockade_gateway.core.events import Event


class AppCreated(Event, name="app.created", action="app.create", about="app"):
    name: str
    public: bool
    git_host: str | None


class AppChanged(AppCreated, name="app.changed", action="app.change", about="app"):
    fields: list[str]


class VariablesChanged(Event, name="app.env_changed", action="app.env_change", about="app"):
    set: list[str] | None = None
    secret: bool | None = None
    removed: list[str] | None = None


class DeployStarted(Event, name="app.deploy_started", action="app.deploy_start", about="app"):
    deploy_id: str
    rollback_to: str | None


class AppDeployed(DeployStarted, name="app.deployed", action="app.deploy", about="app"):
    git_commit: str | None
    snapshot_id: str | None
    sandbox_id: str | None


class AppRestarted(AppDeployed, name="app.restarted", action="app.restart", about="app"):
    pass


class AppUnresponsive(Event, name="app.unresponsive", action="app.check", about="app"):
    deploy_id: str
    sandbox_id: str


class AppDeleted(Event, name="app.deleted", action="app.delete", about="app"):
    name: str
    deploys: int
    deletion_id: str

"""What the gateway says about apps and their deploys."""

from datetime import datetime
from typing import Any, Literal, TypedDict

from stockade.errors import StockadeError
from stockade.models import Model


class AppOptions(TypedDict, total=False):
    git_branch: str | None
    root_directory: str | None
    framework: str | None
    install_command: str | None
    build_command: str | None
    start_command: str | None
    port: int | None
    health_path: str | None
    health_timeout_seconds: int | None
    template: str | None
    idle_seconds: int | None
    public: bool | None
    env: dict[str, str] | None
    egress: str | dict[str, Any] | None
    build_egress: str | dict[str, Any] | None


class AppChanges(AppOptions, total=False):
    name: str | None
    git_url: str | None


class App(Model):
    id: str
    name: str
    url: str
    status: str
    error: str | None
    public: bool
    git_url: str
    git_branch: str | None
    port: int
    sandbox_id: str | None
    active_deployment_id: str | None
    env: dict[str, str]
    created_at: datetime


class Deploy(Model):
    id: str
    app_id: str
    status: Literal["queued", "building", "deploying", "live", "failed", "superseded", "rolled_back"]
    git_ref: str | None
    git_commit: str | None
    framework: str | None
    rollback_to: str | None
    sandbox_id: str | None
    error: str | None
    created_at: datetime


class Variable(Model):
    key: str
    value: str
    """A mask, for a secret."""
    secret: bool


class DeployFailed(StockadeError):
    def __init__(self, deploy: Deploy) -> None:
        super().__init__(f"The deploy {deploy.id} failed. {deploy.error}", code="deploy_failed")
        self.deploy = deploy

# Generated from ../aio/apps.py by `make generate`. Do not edit.
"""Apps: web servers deployed from git. An app is named by its id or its name."""

import builtins
from collections.abc import Callable, Iterator
from typing import Unpack

from stockade.resources.apps import App, AppChanges, AppOptions, Deploy, DeployFailed, Variable
from stockade.sync.templates import log_lines
from stockade.sync.transport import Transport, segment

_OnLog = Callable[[str], object] | None


def _path(app: str, *rest: str) -> str:
    return "/".join(["/v1/apps", *map(segment, (app, *rest))])


class Apps:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def create(self, name: str, git_url: str, **options: Unpack[AppOptions]) -> App:
        """Nothing runs until it is deployed."""
        body = {"name": name, "git_url": git_url, **options}
        return App(**self._transport.json("POST", "/v1/apps", json=body))

    def list(self) -> builtins.list[App]:
        return [App(**item) for item in self._transport.json("GET", "/v1/apps")]

    def get(self, app: str) -> App:
        return App(**self._transport.json("GET", _path(app)))

    def update(self, app: str, **changes: Unpack[AppChanges]) -> App:
        """`public` holds at once, and the rest from the next deploy."""
        return App(**self._transport.json("PATCH", _path(app), json=changes))

    def delete(self, app: str) -> str | None:
        """Returns the id of the deletion's receipt."""
        return str((self._transport.request("DELETE", _path(app))).headers.get("Deletion-Id", "")) or None

    def deploy(
        self, app: str, git_ref: str | None = None, *, on_log: _OnLog = None, wait: bool = True
    ) -> Deploy:
        """Returns once it is live, or raises `DeployFailed`, with the earlier version still serving."""
        deploy = Deploy(**self._transport.json("POST", _path(app, "deploys"), json={"git_ref": git_ref}))
        return self.wait(deploy, on_log) if wait else deploy

    def rollback(self, app: str, *, on_log: _OnLog = None, wait: bool = True) -> Deploy:
        deploy = Deploy(**self._transport.json("POST", _path(app, "rollback")))
        return self.wait(deploy, on_log) if wait else deploy

    def wait(self, deploy: Deploy, on_log: _OnLog = None) -> Deploy:
        for line in self.deploy_logs(deploy.app_id, deploy.id):
            if on_log:
                on_log(line)
        deploy = Deploy(**self._transport.json("GET", _path(deploy.app_id, "deploys", deploy.id)))
        if deploy.status == "failed":
            raise DeployFailed(deploy)
        return deploy

    def deploys(self, app: str) -> builtins.list[Deploy]:
        """Newest first."""
        return [Deploy(**item) for item in self._transport.json("GET", _path(app, "deploys"))]

    def deploy_logs(self, app: str, deploy_id: str) -> Iterator[str]:
        return log_lines(self._transport, _path(app, "deploys", deploy_id, "logs"))

    def logs(self, app: str) -> builtins.list[str]:
        """What the live app has printed lately."""
        return builtins.list(self._transport.json("GET", _path(app, "logs")))

    def variables(self, app: str) -> builtins.list[Variable]:
        return [Variable(**item) for item in (self._transport.json("GET", _path(app, "env")))["env"]]

    def set_variable(self, app: str, key: str, value: str, *, secret: bool = False) -> None:
        self._transport.request("PUT", _path(app, "env", key), json={"value": value, "secret": secret})

    def unset_variable(self, app: str, key: str) -> None:
        self._transport.request("DELETE", _path(app, "env", key))

    def import_variables(self, app: str, dotenv: str, *, secret: bool = True) -> int:
        """Set those of a .env file's text, and return how many there were."""
        body = {"dotenv": dotenv, "secret": secret}
        return int((self._transport.json("POST", _path(app, "env", "import"), json=body))["imported"])

"""The user, directory and environment that a request gets unless it names its own."""

import os

from stockade_guest.agent.accounts import Account, Accounts
from stockade_guest.agent.wire import Json

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Defaults:
    def __init__(self, accounts: Accounts) -> None:
        self.accounts = accounts
        self.user = "root"
        self.cwd = ""
        self.env: dict[str, str] = {}

    def update(self, request: Json) -> None:
        self.user = request.get("user") or self.user
        self.cwd = request.get("cwd") or self.cwd
        self.env.update(request.get("env", {}))

    def account(self, request: Json) -> Account:
        return self.accounts.find(request.get("user") or self.user)

    def directory(self, account: Account) -> str:
        """The image's working directory belongs to its default user. Others start at home."""
        if self.cwd and (account.name == self.user or account.uid == self.accounts.find(self.user).uid):
            return self.cwd
        return account.home if os.path.isdir(account.home) else "/"

    def resolve(self, path: str, account: Account) -> str:
        if path == "~" or path.startswith("~/"):
            path = account.home + path[1:]
        elif not path.startswith("/"):
            path = f"{self.directory(account)}/{path}"
        return os.path.normpath("/" + path.lstrip("/"))

    def environment(self, account: Account, extra: dict[str, str]) -> dict[str, str]:
        basics = {"PATH": _PATH, "LANG": "C.UTF-8", "HOME": account.home, "USER": account.name}
        return {**basics, "LOGNAME": account.name, **self.env, **extra}

"""What the checks share: the install under test, and the guests that they run on it."""

import secrets
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property

from stockade import Client, NotFound, Sandbox
from stockade_hostd.host.cgroups import Cgroup, CgroupTree
from stockade_hostd.host.layout import Layout
from stockade_services.home import Home

TTL_SECONDS = 1800


class Failed(Exception):
    """Says what a check found that it should not have."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Failed(f"{what} is {found!r:.200}, not {wanted!r}.")


def output(sandbox: Sandbox, command: str | list[str]) -> str:
    return sandbox.exec(command, user="root").check().stdout.strip()


class Subject(ExitStack):
    """Leaving the block deletes all that the checks made."""

    def __init__(self, home: Home, client: Client, boundary: str) -> None:
        super().__init__()
        self.home = home
        self.client = client
        self.boundary = boundary
        self.made: list[Sandbox] = []
        self._workspaces: dict[str, str] = {}
        # Unwound once every sandbox has gone, and with them their hold on a volume.
        self.last = self.enter_context(ExitStack())
        self.name = f"selftest-{secrets.token_hex(4)}"

    @cached_property
    def first(self) -> Sandbox:
        return self.create()

    @cached_property
    def second(self) -> Sandbox:
        return self.create()

    def create(self, template: str = "base") -> Sandbox:
        return self.own(
            self.client.sandboxes.create(
                template, ttl_seconds=TTL_SECONDS, egress="deny-all", metadata={"selftest": self.name}
            )
        )

    def own(self, sandbox: Sandbox) -> Sandbox:
        self.made.append(sandbox)
        self.cgroup(sandbox)
        self.callback(discard, sandbox.delete)
        return sandbox

    def cgroup(self, sandbox: Sandbox) -> Cgroup:
        """Its machine's, or that of the last one which it was seen to have."""
        layout = Layout(self.home)
        with suppress(FileNotFoundError):
            self._workspaces[sandbox.id] = (layout.sandboxes / sandbox.id).readlink().name
        return CgroupTree(layout.cgroup_parent).group(self._workspaces.get(sandbox.id, sandbox.id))


def discard(delete: Callable[..., object], *names: str) -> None:
    with suppress(NotFound):
        delete(*names)

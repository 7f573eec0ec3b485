"""Where the packages above take part in a sandbox's life."""

from collections.abc import Iterable, Mapping, MutableMapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, Literal

from stockade_gateway.core.principal import Principal
from stockade_gateway.hosts.registry import Host
from stockade_gateway.sandboxes.model import SandboxInfo
from stockade_protos.host.v1.host_pb2 import ImageRef, SandboxSpec

Origin = Literal["template", "snapshot", "fork", "wake"]


@dataclass
class Launch:
    """A machine that is about to start."""

    principal: Principal
    origin: Origin
    spec: SandboxSpec
    template: str
    generation: str = ""
    """Empty from a template, until the registry's hook sets it."""
    image: ImageRef = field(default_factory=ImageRef)
    """The registry's hook fills it in, with the sizes below. Nothing starts without it."""
    cpu: int = 0
    memory_mb: int = 0
    disk_mb: int = 0
    options: Mapping[str, Any] = field(default_factory=dict)
    """The request's values for the fields that other packages add."""
    settings: dict[str, Any] = field(default_factory=dict)
    """JSON that is stored with the sandbox. It arrives filled in for a snapshot, a fork or a wake."""
    from_snapshot: str | None = None
    parent_id: str | None = None
    booted: bool = False
    """For `started`: it has booted from its disk, and so has none of its earlier processes."""
    undo: AsyncExitStack = field(default_factory=AsyncExitStack)
    """Unwound only if the launch fails."""

    @property
    def sandbox_id(self) -> str:
        return self.spec.id

    @property
    def env(self) -> MutableMapping[str, str]:
        return self.spec.env


class SandboxHook:
    """Override what you need."""

    async def prepare(self, launch: Launch) -> None:
        """Fill in your part, or raise to refuse. The sandbox has no row yet, unless it is waking."""

    async def started(self, launch: Launch, host: Host) -> None:
        """The guest answers, and the caller has not heard yet. Raising fails the launch."""

    async def released(self, sandbox: SandboxInfo) -> None:
        """Its machine has gone, as it hibernated or ended. Called until it returns, and perhaps again."""

    async def ended(self, sandbox: SandboxInfo) -> None:
        """It has ended for good, or failed to start. Called after `released`, in the same way."""

    async def image_key(self, sandbox: SandboxInfo) -> bytes:
        """The key of its image, if that is sealed."""
        return b""

    def lends(self, sandbox: SandboxInfo) -> Iterable[str]:
        """The resources, as grants name them, that it can use from outside its guest."""
        return ()

    def describe(self, sandbox: SandboxInfo) -> Mapping[str, Any]:
        """More fields for the API's description of it."""
        return {}


class Hooks(list[SandboxHook]):
    """In the order in which they are called. They need the use cases that call them, so are added last."""

    def describe(self, sandbox: SandboxInfo) -> dict[str, Any]:
        return {name: value for hook in self for name, value in hook.describe(sandbox).items()}

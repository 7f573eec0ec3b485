"""A sandbox's deadlines, and what its org allows."""

from dataclasses import asdict, dataclass, replace
from typing import Self

from stockade_gateway.identity.model import OrgInfo
from stockade_gateway.sandboxes.model import SandboxInfo
from stockade_gateway.sandboxes.requests import DEFAULT_TTL_SECONDS, LifecycleChange
from stockade_protos.host.v1 import host_pb2
from stockade_services.errors import InvalidArgument, PermissionDenied

_ACTIONS = {"destroy": host_pb2.DEADLINE_ACTION_DESTROY, "hibernate": host_pb2.DEADLINE_ACTION_HIBERNATE}


@dataclass(frozen=True)
class Lifetime:
    ttl_seconds: int | None
    idle_seconds: int | None = None
    on_expiry: str = "destroy"
    on_idle: str = "destroy"

    @classmethod
    def default(cls, org: OrgInfo) -> Self:
        return cls(min(DEFAULT_TTL_SECONDS, org.max_ttl_seconds))

    @classmethod
    def of(cls, row: SandboxInfo) -> Self:
        return cls(row.ttl_seconds, row.idle_seconds, row.on_expiry, row.on_idle)

    def within(self, org: OrgInfo) -> Self:
        """For a lifetime that is inherited, as the org's limits may have tightened since."""
        if self.ttl_seconds is None and org.allow_persistent:
            return self
        return replace(self, ttl_seconds=min(self.ttl_seconds or org.max_ttl_seconds, org.max_ttl_seconds))

    def changed(self, change: LifecycleChange, org: OrgInfo) -> Self:
        ttl = change.ttl_seconds or self.ttl_seconds
        if change.persistent:
            if not org.allow_persistent:
                raise PermissionDenied(
                    "This org may not have persistent sandboxes. An operator can set allow_persistent.",
                    code="persistent_not_allowed",
                )
            ttl = None
        elif change.persistent is False and ttl is None:
            ttl = self.default(org).ttl_seconds
        if change.ttl_seconds and change.ttl_seconds > org.max_ttl_seconds:
            raise InvalidArgument(
                f"ttl_seconds can be at most {org.max_ttl_seconds} in this org. An operator can raise that.",
                code="ttl_too_long",
            )
        return replace(
            self,
            ttl_seconds=ttl,
            idle_seconds=self.idle_seconds if change.idle_seconds is None else change.idle_seconds or None,
            on_expiry=change.on_expiry or self.on_expiry,
            on_idle=change.on_idle or self.on_idle,
        )

    def store(self, row: SandboxInfo) -> None:
        for name, value in asdict(self).items():
            setattr(row, name, value)

    def message(self) -> host_pb2.Lifetime:
        return host_pb2.Lifetime(
            ttl_ms=(self.ttl_seconds or 0) * 1000,
            idle_ms=(self.idle_seconds or 0) * 1000,
            on_expiry=_ACTIONS[self.on_expiry],
            on_idle=_ACTIONS[self.on_idle],
        )

"""Who a request comes from."""

from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Self

from stockade_protos.common.v1.common_pb2 import Actor, Caller, Tenant
from stockade_services import logs
from stockade_services.errors import PermissionDenied, StockadeError


class Scope(StrEnum):
    SANDBOXES = "sandboxes"
    AUDIT = "audit"
    ADMIN = "admin"


class Authentication(StrEnum):
    API_KEY = "api_key"
    OIDC = "oidc"
    SECOND_FACTOR = "oidc+second_factor"
    WORKLOAD = "workload"


@dataclass(frozen=True)
class BreakGlass:
    """An operator's passing access to an org's sandboxes, or to one of them."""

    id: str
    sandbox_id: str | None


@dataclass(frozen=True)
class Principal:
    org_id: str = ""
    org_slug: str = ""
    actor_type: str = "anonymous"
    actor_id: str = ""
    subject: str = ""
    scopes: frozenset[Scope] = frozenset()
    source_ip: str = ""
    request_id: str = ""
    break_glass: BreakGlass | None = None
    backer_id: str | None = None
    """The operator behind an org's key. It has the key's rights, and none of an operator's."""
    acting_for: str = ""
    """The grantee whose deploy or build the gateway is carrying out."""
    is_visitor: bool = False
    """It reaches only what an app or a database serves, which takes no grant."""
    person_id: str | None = None
    """Who signed in, or owns the key."""
    person: str = ""
    authentication: str = ""
    """One of `Authentication`. Empty for a key that nobody owns."""
    session_id: str | None = None
    """The key's id, if a sign-in or a workload's token gave it."""
    workload_id: str | None = None

    @classmethod
    def system(cls, org_id: str = "", org_slug: str = "") -> Self:
        """The gateway acting by itself."""
        return cls(org_id, org_slug, "system", "gateway", "gateway", frozenset(Scope))

    @property
    def is_system(self) -> bool:
        return self.actor_type == "system"

    @property
    def grantee(self) -> str:
        """What a grant calls it. A session has the grants of its person or its workload."""
        if self.session_id and not self.is_system:
            return f"workload:{self.workload_id}" if self.workload_id else f"person:{self.person_id}"
        return self.acting_for if self.is_system else f"key:{self.actor_id}"

    @property
    def is_operator(self) -> bool:
        return self.actor_type == "operator" and self.break_glass is None

    @property
    def caller(self) -> Caller:
        return Caller(
            tenant=Tenant(org_id=self.org_id, org_slug=self.org_slug),
            actor=Actor(
                type=self.actor_type,
                id=self.actor_id,
                subject=self.subject,
                source_ip=self.source_ip,
                person_id=self.person_id or "",
                person=self.person,
                authentication=self.authentication,
            ),
            request_id=self.request_id or logs.request_id.get(),
        )

    def in_org(self, org_id: str, org_slug: str) -> Self:
        """The same actor, under its own name, with its events in this org's log."""
        return replace(self, org_id=org_id, org_slug=org_slug)

    def require(self, scope: Scope) -> None:
        if scope in self.scopes:
            return
        if self.actor_type == "operator":
            raise PermissionDenied(
                "An operator's key does not act for an org. Use one of the org's keys, or break glass.",
                code="missing_scope",
            )
        raise PermissionDenied(
            f"This key lacks the scope '{scope}'. Ask the org's admin for one that has it.",
            code="missing_scope",
        )

    def require_operator(self) -> None:
        if not self.is_operator:
            raise PermissionDenied("This needs an operator's key.", code="operator_only")


@dataclass
class Requester:
    """Who the request in hand turned out to be."""

    principal: Principal
    conditions: set[tuple[Any, Any]] = field(default_factory=set)
    """What it was admitted on. See `cutoff`."""
    cut_by: StockadeError | None = None


requester: ContextVar[Requester | None] = ContextVar("requester", default=None)

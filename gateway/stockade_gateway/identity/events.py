"""What the log is told about orgs, operators, people and keys."""

from datetime import datetime

from stockade_gateway.core.events import Event
from stockade_gateway.core.principal import Principal
from stockade_protos.audit.v1 import ingest_pb2
from stockade_services.events import Status


class KeyCreated(Event, name="key.created", action="key.create", about="api_key"):
    name: str
    scopes: list[str]
    expires_at: datetime | None
    minted_by_operator: bool
    operator_id: str | None
    person_id: str | None = None
    workload_id: str | None = None


class KeyClaimed(Event, name="key.claimed", action="key.claim", about="api_key"):
    again: bool


class KeyRevoked(Event, name="key.revoked", action="key.revoke", about="api_key"):
    name: str


class OperatorCreated(Event, name="operator.created", action="operator.create", about="operator"):
    name: str
    person_id: str | None = None


class OperatorRemoved(OperatorCreated, name="operator.removed", action="operator.remove", about="operator"):
    pass


class _Person(Event):
    name: str


class PersonSignedIn(_Person, name="person.signed_in", action="person.sign_in", about="person"):
    issuer: str
    scopes: list[str]
    operator_id: str | None
    second_factor: bool
    amr: list[str]
    acr: str | None
    key_id: str


class PersonChanged(_Person, name="person.changed", action="person.change", about="person"):
    scopes: list[str]
    previous_scopes: list[str]


class PersonSuspended(_Person, name="person.suspended", action="person.suspend", about="person"):
    pass


class PersonRemoved(_Person, name="person.removed", action="person.remove", about="person"):
    issuer: str
    subject: str
    blocked: bool


class PersonReadmitted(_Person, name="person.readmitted", action="person.readmit", about="person"):
    pass


class _Limits(Event):
    limits: dict[str, object]

    def details(self) -> dict[str, object]:
        others = super().details()
        del others["limits"]
        return self.limits | others


class OrgCreated(_Limits, name="org.created", action="org.create", about="org"):
    slug: str


class OrgChanged(_Limits, name="org.changed", action="org.change", about="org"):
    previous: dict[str, object]


class BreakGlassOpened(Event, name="break_glass.opened", action="break_glass.open", about="break_glass"):
    reason: str
    expires_at: datetime
    sandbox_id: str | None
    org_id: str


class BreakGlassUsed(Event, name="break_glass.used", action="break_glass.use", about="break_glass"):
    pass


class _Refusal(Event):
    def message(self, actor: Principal, status: Status = "denied", reason: str = "") -> ingest_pb2.Event:
        message = super().message(actor, "denied", reason)
        if actor.actor_type == "operator":
            message.resource.type = "operator"
        return message


class AuthFailed(_Refusal, name="auth.failed", action="auth.authenticate", about="api_key"):
    count: int | None = None


class AuthDenied(_Refusal, name="auth.denied", action="auth.authorize", about="api_key"):
    needed: str | None = None

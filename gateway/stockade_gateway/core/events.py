"""Events as typed values. Each package declares its own in `events.py`."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar, dataclass_transform

from stockade_gateway.core.principal import Principal
from stockade_protos.audit.v1 import ingest_pb2
from stockade_services.events import Retention, Status, new_event


@dataclass(frozen=True)
class Kind:
    name: str
    action: str
    resource_type: str
    retention: Retention


@dataclass_transform(kw_only_default=True, field_specifiers=(dataclasses.field,))
class _Fields:
    def __init_subclass__(cls) -> None:
        dataclass(kw_only=True)(cls)


class Event(_Fields):
    """A subclass's fields are the event's details. One that defaults to None is left out while it is None,
    and one that is a `field(repr=False)` is for `message` alone.

    ```
    class KeyRevoked(Event, name="key.revoked", action="key.revoke", about="api_key"):
        name: str
    ```
    """

    kind: ClassVar[Kind]
    resource_id: str = dataclasses.field(kw_only=False, repr=False)

    def __init_subclass__(
        cls, name: str = "", action: str = "", about: str = "", retention: Retention = Retention.SECURITY
    ) -> None:
        """A subclass without a name only lends its fields to others."""
        super().__init_subclass__()
        if name:
            cls.kind = Kind(name, action, about, retention)

    def details(self) -> dict[str, object]:
        """A trailing underscore is dropped, so that a detail can be called `from`."""
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self) if field.repr)
        return {
            field.name.removesuffix("_"): value.isoformat() if isinstance(value, datetime) else value
            for field, value in values
            if value is not None or field.default is not None
        }

    def message(self, actor: Principal, status: Status = "completed", reason: str = "") -> ingest_pb2.Event:
        """Override it to fill in more of the envelope, such as `host` or `image`."""
        return new_event(
            self.kind.name,
            actor.caller,
            action=self.kind.action,
            resource=(self.kind.resource_type, self.resource_id),
            status=status,
            reason=reason,
            details=self.details(),
            retention=self.kind.retention,
        )


class Alert(Event, name="alert.raised", action="alert.raise"):
    """About a culprit of any type. Record it with its kind as the reason."""

    about: str
    facts: Mapping[str, object] = dataclasses.field(default_factory=dict)
    action: str = "alert.raise"
    host: str = ""

    def details(self) -> dict[str, object]:
        return dict(self.facts)

    def message(self, actor: Principal, status: Status = "failed", reason: str = "") -> ingest_pb2.Event:
        message = super().message(actor, "failed", reason)
        message.resource.type, message.action, message.host = self.about, self.action, self.host
        return message

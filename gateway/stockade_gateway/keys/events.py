"""What the log is told about encryption keys."""

from datetime import datetime

from stockade_gateway.core.events import Event


class OrgKeyRotated(Event, name="org_key.rotated", action="org_key.rotate", about="org"):
    cipher: str
    root_kind: str
    root_id: str
    customer_managed: bool
    org_key_version: int
    org_key_created_at: datetime
    data_keys: int


class OrgKeyChanged(OrgKeyRotated, name="org_key.changed", action="org_key.change", about="org"):
    pass


class RootKeyRotated(Event, name="root_key.rotated", action="root_key.rotate", about="root_key"):
    root_kind: str
    root_key_id: str
    org_keys_rewrapped: int | None = None


class KeysConfigured(Event, name="keys.configured", action="keys.configure", about="root_key"):
    root_kind: str
    root_id: str
    kinds_in_use: list[str]
    cipher: str

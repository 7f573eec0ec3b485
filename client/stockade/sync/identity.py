# Generated from ../aio/identity.py by `make generate`. Do not edit.
"""Orgs and their API keys."""

import builtins
from collections.abc import Sequence
from typing import TypedDict, Unpack

from stockade.models import Key, Org, Usage
from stockade.sync.transport import Transport, segment


class OrgLimits(TypedDict, total=False):
    max_ttl_seconds: int | None
    max_sandboxes: int | None
    max_vcpus: int | None
    max_memory_mb: int | None
    max_disk_mb: int | None
    max_stored_mb: int | None
    allow_persistent: bool | None
    requests_per_second: float | None
    region: str | None


class Keys:
    """Needs the `admin` scope."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def create(
        self,
        name: str,
        *,
        scopes: Sequence[str] = ("sandboxes",),
        expires_in_days: float | None = None,
        org: str | None = None,
    ) -> Key:
        """The reply's `api_key` is shown this once. An operator names the `org` to make it for."""
        path = f"/v1/orgs/{segment(org)}/keys" if org else "/v1/keys"
        body = {"name": name, "scopes": scopes, "expires_in_days": expires_in_days}
        return Key.model_validate(self._transport.json("POST", path, json=body))

    def claim(self, name: str = "owner") -> Key:
        """Trade the key that an operator gave you for your own. It and all other keys of operators end."""
        return Key.model_validate(self._transport.json("POST", "/v1/keys/claim", json={"name": name}))

    def list(self) -> builtins.list[Key]:
        return [Key.model_validate(item) for item in self._transport.json("GET", "/v1/keys")]

    def revoke(self, id_or_prefix: str) -> None:
        self._transport.request("DELETE", f"/v1/keys/{segment(id_or_prefix)}")


class Orgs:
    """Needs an operator's key."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def create(self, name: str, **limits: Unpack[OrgLimits]) -> Org:
        """The reply's `api_key` has every scope, and is shown this once. It is yours until it is claimed."""
        return Org.model_validate(self._transport.json("POST", "/v1/orgs", json={"name": name, **limits}))

    def list(self) -> builtins.list[Org]:
        return [Org.model_validate(item) for item in self._transport.json("GET", "/v1/orgs")]

    def usage(self, org: str | None = None) -> Usage:
        """Without `org`, any key of an org reads its own."""
        path = f"/v1/orgs/{segment(org)}/usage" if org else "/v1/usage"
        return Usage.model_validate(self._transport.json("GET", path))

    def update(self, org: str, **limits: Unpack[OrgLimits]) -> Org:
        return Org.model_validate(self._transport.json("PATCH", f"/v1/orgs/{segment(org)}", json=limits))

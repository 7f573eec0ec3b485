# Generated from ../aio/egress.py by `make generate`. Do not edit.
"""What sandboxes may reach, and the secrets that are added to their requests."""

import builtins
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from stockade.resources.network import (
    EffectiveEgress,
    EgressMode,
    EgressPolicy,
    EgressSettings,
    EgressSuggestion,
    EgressVerdict,
    Secret,
)
from stockade.sync.transport import Transport, segment

Entries = Sequence[str | Mapping[str, str]]
"""Destinations, each alone or as `{"destination": ..., "reason": ...}`."""


class Egress:
    """An org's named policies, its default and its ceiling."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def list(self) -> builtins.list[EgressPolicy]:
        return [
            EgressPolicy.model_validate(each) for each in self._transport.json("GET", "/v1/egress/policies")
        ]

    def get(self, name: str) -> EgressPolicy:
        """The latest version, or with `name@3` that one."""
        return EgressPolicy.model_validate(self._transport.json("GET", _policy_path(name)))

    def versions(self, name: str) -> builtins.list[EgressPolicy]:
        found = self._transport.json("GET", f"{_policy_path(name)}/versions")
        return [EgressPolicy.model_validate(each) for each in found]

    def save(
        self,
        name: str,
        allow: Entries | None = None,
        *,
        reason: str | None = None,
        text: str | None = None,
        mode: EgressMode | None = None,
        secrets: Sequence[str] | None = None,
        limits: Mapping[str, int | None] | None = None,
    ) -> EgressPolicy:
        """Replace the policy by a new version. `text` is a policy file. Each new entry needs a reason."""
        body = {
            "allow": allow,
            "reason": reason,
            "text": text,
            "mode": mode,
            "secrets": secrets,
            "limits": limits,
        }
        return EgressPolicy.model_validate(self._transport.json("PUT", _policy_path(name), json=body))

    def delete(self, name: str) -> None:
        self._transport.request("DELETE", _policy_path(name))

    def settings(self, org: str | None = None) -> EgressSettings:
        """An operator names the `org`."""
        path = f"/v1/orgs/{segment(org)}/egress" if org else "/v1/egress"
        return EgressSettings.model_validate(self._transport.json("GET", path))

    def set_default(self, policy: str) -> EgressSettings:
        reply = self._transport.json("PUT", "/v1/egress/default", json={"policy": policy})
        return EgressSettings.model_validate(reply)

    def set_ceiling(
        self,
        org: str,
        mode: EgressMode,
        *,
        reason: str,
        allow: Entries | None = None,
        private_ranges: Entries | None = None,
        limits: Mapping[str, int | None] | None = None,
    ) -> EgressSettings:
        """Replace the whole ceiling. Needs an operator's key."""
        body = {
            "mode": mode,
            "reason": reason,
            "allow": allow,
            "private_ranges": private_ranges,
            "limits": limits,
        }
        reply = self._transport.json("PUT", f"/v1/orgs/{segment(org)}/egress/ceiling", json=body)
        return EgressSettings.model_validate(reply)

    def check(
        self,
        destination: str,
        *,
        egress: str | Mapping[str, Any] | None = None,
        sandbox_id: str | None = None,
    ) -> EgressVerdict:
        """Which rule decides a destination, under a policy, a sandbox's, or else the default."""
        body = {"destination": destination, "egress": egress, "sandbox_id": sandbox_id}
        return EgressVerdict.model_validate(self._transport.json("POST", "/v1/egress/check", json=body))

    def suggest(
        self,
        *,
        sandbox_id: str | None = None,
        policy: str | None = None,
        since: datetime | None = None,
        denied: bool = False,
    ) -> EgressSuggestion:
        """An allow-list for what observe mode saw and, with `denied`, for what was refused."""
        params = {
            "sandbox_id": sandbox_id,
            "policy": policy,
            "since": since and since.isoformat(),
            "denied": denied,
        }
        return EgressSuggestion.model_validate(
            self._transport.json("GET", "/v1/egress/suggestion", params=params)
        )


class SandboxEgress:
    """One sandbox's policy."""

    def __init__(self, transport: Transport, sandbox_path: str) -> None:
        self._transport = transport
        self._path = f"{sandbox_path}/egress"

    def get(self) -> EffectiveEgress:
        return EffectiveEgress.model_validate(self._transport.json("GET", self._path))

    def set(self, egress: str | Mapping[str, Any]) -> EffectiveEgress:
        """A policy's name or `{"allow": [...]}`. Connections that it does not allow are cut."""
        return EffectiveEgress.model_validate(
            self._transport.json("PUT", self._path, json={"egress": egress})
        )


class Secrets:
    """Headers that are added outside the guest, to HTTPS requests for one host."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def set(self, name: str, value: str, *, host: str, header: str = "Authorization") -> Secret:
        """`value` is the header's whole value, such as `Bearer abc`. It is never returned."""
        body = {"value": value, "host": host, "header": header}
        return Secret.model_validate(self._transport.json("PUT", f"/v1/secrets/{segment(name)}", json=body))

    def list(self) -> builtins.list[Secret]:
        return [Secret.model_validate(each) for each in self._transport.json("GET", "/v1/secrets")]

    def delete(self, name: str) -> str:
        """Returns the id of the deletion's receipt."""
        return (self._transport.request("DELETE", f"/v1/secrets/{segment(name)}")).headers["Deletion-Id"]


def _policy_path(name: str) -> str:
    return f"/v1/egress/policies/{segment(name)}"

# Generated from ../aio/sign_in.py by `make generate`. Do not edit.
"""Who may sign in: an org's identity provider, its people, and its workloads. Needs the `admin` scope."""

import builtins
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from stockade.resources.sign_in import Person, ProviderInfo, Workload
from stockade.sync.transport import Transport, segment


class ProviderOptions(TypedDict, total=False):
    client_secret: str | None
    second_factor: bool | None
    acr_values: Sequence[str] | None
    groups_claim: str | None
    request_scopes: Sequence[str] | None
    prompt: str | None
    session_minutes: float | None


class IdentityProvider:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def get(self) -> ProviderInfo:
        return ProviderInfo.model_validate(self._transport.json("GET", "/v1/identity-provider"))

    def set(
        self,
        issuer: str,
        client_id: str,
        groups: Mapping[str, Sequence[str]],
        **options: Unpack[ProviderOptions],
    ) -> ProviderInfo:
        """`groups` gives their scopes. If left out, the secret and `second_factor` stay as they are."""
        body = {"issuer": issuer, "client_id": client_id, "groups": groups, **options}
        return ProviderInfo.model_validate(self._transport.json("PUT", "/v1/identity-provider", json=body))

    def delete(self) -> None:
        """Every session ends, and the keys that people own are suspended."""
        self._transport.request("DELETE", "/v1/identity-provider")


class People:
    """An org's members or, with an operator's key, the operators who sign in by their provider."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def list(self) -> builtins.list[Person]:
        return [Person.model_validate(item) for item in self._transport.json("GET", "/v1/people")]

    def remove(self, id_or_name: str) -> None:
        """Their sessions and keys end, and they cannot sign in until they are readmitted."""
        self._transport.request("DELETE", f"/v1/people/{segment(id_or_name)}")

    def readmit(self, id_or_name: str) -> None:
        self._transport.request("POST", f"/v1/people/{segment(id_or_name)}/readmit")


class Workloads:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def list(self) -> builtins.list[Workload]:
        return [Workload.model_validate(item) for item in self._transport.json("GET", "/v1/workloads")]

    def save(
        self,
        name: str,
        issuer: str,
        claims: Mapping[str, str | Sequence[str]],
        *,
        scopes: Sequence[str] | None = None,
        key_minutes: float | None = None,
        jwks: Mapping[str, Any] | None = None,
    ) -> Workload:
        """A token of the issuer that has these claims gets a key. A change ends the rule's keys."""
        body = {
            "issuer": issuer,
            "claims": claims,
            "scopes": scopes,
            "key_minutes": key_minutes,
            "jwks": jwks,
        }
        return Workload.model_validate(
            self._transport.json("PUT", f"/v1/workloads/{segment(name)}", json=body)
        )

    def delete(self, name: str) -> None:
        self._transport.request("DELETE", f"/v1/workloads/{segment(name)}")

# Generated from ../aio/sandboxes.py by `make generate`. Do not edit.
"""An org's sandboxes and snapshots."""

import builtins
from collections.abc import Mapping, Sequence
from typing import Unpack

from stockade.models import SandboxInfo, Snapshot
from stockade.resources.network import Outcome
from stockade.sync.sandbox import Sandbox, SandboxOptions
from stockade.sync.transport import Transport, segment


class Sandboxes:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def create(
        self, template: str = "base", *, idempotency_key: str | None = None, **options: Unpack[SandboxOptions]
    ) -> Sandbox:
        return Sandbox.create(template, transport=self._transport, idempotency_key=idempotency_key, **options)

    def get(self, sandbox_id: str) -> Sandbox:
        return Sandbox.connect(sandbox_id, transport=self._transport)

    def outcome(self, sandbox_id: str) -> Outcome:
        """How it ended, if it has, and the destinations that it was denied."""
        reply = self._transport.json("GET", f"/v1/sandboxes/{segment(sandbox_id)}/outcome")
        return Outcome.model_validate(reply)

    def list(
        self,
        *,
        status: str | Sequence[str] | None = None,
        template: str | None = None,
        metadata: Mapping[str, str] | None = None,
        parent_id: str | None = None,
    ) -> builtins.list[Sandbox]:
        """The sandboxes that match every filter, oldest first. Without `status`, those that are alive."""
        pairs = [f"{key}={value}" for key, value in (metadata or {}).items()]
        params = {"status": status, "template": template, "metadata": pairs, "parent_id": parent_id}
        reply = self._transport.json("GET", "/v1/sandboxes", params=params)
        return [Sandbox(self._transport, SandboxInfo.model_validate(item)) for item in reply]


class Snapshots:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def list(self, *, sandbox_id: str | None = None) -> builtins.list[Snapshot]:
        reply = self._transport.json("GET", "/v1/snapshots", params={"sandbox_id": sandbox_id})
        return [Snapshot.model_validate(item) for item in reply]

    def get(self, snapshot_id: str) -> Snapshot:
        return Snapshot.model_validate(self._transport.json("GET", f"/v1/snapshots/{segment(snapshot_id)}"))

    def delete(self, snapshot_id: str) -> str | None:
        """Returns the id of the deletion's receipt."""
        response = self._transport.request("DELETE", f"/v1/snapshots/{segment(snapshot_id)}")
        return str(response.headers.get("Deletion-Id", "")) or None

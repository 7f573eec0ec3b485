"""An org's sandboxes and snapshots."""

import builtins
from collections.abc import Mapping, Sequence
from typing import Unpack

from stockade.aio.sandbox import AsyncSandbox, SandboxOptions
from stockade.aio.transport import AsyncTransport, segment
from stockade.models import SandboxInfo, Snapshot
from stockade.resources.network import Outcome


class AsyncSandboxes:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def create(
        self, template: str = "base", *, idempotency_key: str | None = None, **options: Unpack[SandboxOptions]
    ) -> AsyncSandbox:
        return await AsyncSandbox.create(
            template, transport=self._transport, idempotency_key=idempotency_key, **options
        )

    async def get(self, sandbox_id: str) -> AsyncSandbox:
        return await AsyncSandbox.connect(sandbox_id, transport=self._transport)

    async def outcome(self, sandbox_id: str) -> Outcome:
        """How it ended, if it has, and the destinations that it was denied."""
        reply = await self._transport.json("GET", f"/v1/sandboxes/{segment(sandbox_id)}/outcome")
        return Outcome.model_validate(reply)

    async def list(
        self,
        *,
        status: str | Sequence[str] | None = None,
        template: str | None = None,
        metadata: Mapping[str, str] | None = None,
        parent_id: str | None = None,
    ) -> builtins.list[AsyncSandbox]:
        """The sandboxes that match every filter, oldest first. Without `status`, those that are alive."""
        pairs = [f"{key}={value}" for key, value in (metadata or {}).items()]
        params = {"status": status, "template": template, "metadata": pairs, "parent_id": parent_id}
        reply = await self._transport.json("GET", "/v1/sandboxes", params=params)
        return [AsyncSandbox(self._transport, SandboxInfo.model_validate(item)) for item in reply]


class AsyncSnapshots:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def list(self, *, sandbox_id: str | None = None) -> builtins.list[Snapshot]:
        reply = await self._transport.json("GET", "/v1/snapshots", params={"sandbox_id": sandbox_id})
        return [Snapshot.model_validate(item) for item in reply]

    async def get(self, snapshot_id: str) -> Snapshot:
        return Snapshot.model_validate(
            await self._transport.json("GET", f"/v1/snapshots/{segment(snapshot_id)}")
        )

    async def delete(self, snapshot_id: str) -> str | None:
        """Returns the id of the deletion's receipt."""
        response = await self._transport.request("DELETE", f"/v1/snapshots/{segment(snapshot_id)}")
        return str(response.headers.get("Deletion-Id", "")) or None

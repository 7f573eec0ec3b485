"""Hosts and operators. Every call needs an operator's key."""

import builtins

from stockade.aio.transport import AsyncTransport, segment
from stockade.models import Key
from stockade.resources.fleet import Host, Operator


class AsyncHosts:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def add(
        self,
        name: str,
        address: str,
        *,
        hostd_port: int = 8472,
        snapshotd_port: int = 8473,
        region: str | None = None,
        dedicated_org: str | None = None,
    ) -> Host:
        """`name` is that of its certificates, and becomes its id. Its daemons must answer."""
        body = {
            "id": name,
            "address": address,
            "hostd_port": hostd_port,
            "snapshotd_port": snapshotd_port,
            "region": region,
            "dedicated_org": dedicated_org,
        }
        return Host.model_validate(await self._transport.json("POST", "/v1/hosts", json=body))

    async def list(self) -> builtins.list[Host]:
        return [Host.model_validate(item) for item in await self._transport.json("GET", "/v1/hosts")]

    async def update(
        self, host_id: str, *, region: str | None = None, dedicated_org: str | None = None
    ) -> Host:
        """An empty text clears that term."""
        body = {"region": region, "dedicated_org": dedicated_org}
        return Host.model_validate(await self._transport.json("PATCH", _path(host_id), json=body))

    async def drain(self, host_id: str) -> Host:
        """Begin to move its sandboxes. It is done when its `sandboxes` is 0."""
        return Host.model_validate(await self._transport.json("PUT", f"{_path(host_id)}/drain"))

    async def reopen(self, host_id: str) -> Host:
        return Host.model_validate(await self._transport.json("DELETE", f"{_path(host_id)}/drain"))

    async def remove(self, host_id: str) -> None:
        await self._transport.request("DELETE", _path(host_id))

    async def decommission(self, host_id: str, reason: str) -> builtins.list[str]:
        """Declare that a silent host will not return. Returns the sandboxes that this ended."""
        reply = await self._transport.json("POST", f"{_path(host_id)}/decommission", json={"reason": reason})
        return builtins.list(reply["sandboxes"])


class AsyncOperators:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def add(self, name: str) -> Operator:
        return Operator.model_validate(
            await self._transport.json("POST", "/v1/operators", json={"name": name})
        )

    async def list(self) -> builtins.list[Operator]:
        return [Operator.model_validate(item) for item in await self._transport.json("GET", "/v1/operators")]

    async def remove(self, name: str) -> None:
        await self._transport.request("DELETE", f"/v1/operators/{segment(name)}")

    async def break_glass(
        self, org: str, reason: str, *, sandbox_id: str | None = None, seconds: float = 900
    ) -> Key:
        """A passing key to an org's sandboxes. The org's own log has the reason and each use."""
        body = {"reason": reason, "sandbox_id": sandbox_id, "expires_in_seconds": seconds}
        return Key.model_validate(
            await self._transport.json("POST", f"/v1/orgs/{segment(org)}/break-glass", json=body)
        )


def _path(host_id: str) -> str:
    return f"/v1/hosts/{segment(host_id)}"

"""The audit log. `stockade_evidence` checks what these calls return, offline."""

import base64
import json
import os
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, Literal

from stockade.aio.transport import AsyncTransport, segment
from stockade.errors import ConnectionFailed
from stockade.resources.audit import Hold, Retention, SignedHead, Webhook

Document = dict[str, Any]
Format = Literal["stockade", "ocsf"]

_PAGE_EVENTS = 10_000
_HEAD_LINE = b'{"checkpoint":'


def _time(moment: datetime | None) -> str | None:
    return moment.astimezone(UTC).isoformat() if moment else None


def _names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


class AsyncAudit:
    """Reading needs the `audit` scope; holds and webhooks need `admin`.

    An operator's key reaches the platform's own log.
    """

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def events(
        self,
        *,
        resource: str | None = None,
        event: str | Sequence[str] = (),
        request: str | None = None,
        actor: str | None = None,
        start: datetime | None = None,
        end: datetime | None = None,
        retention: str | Sequence[str] = (),
        newest_first: bool = False,
        limit: int | None = None,
        after: int | None = None,
        format: Format = "stockade",
    ) -> AsyncIterator[Document]:
        """The events that match, as they stream in. `event` takes names or prefixes such as "sandbox.*".

        Metrics and HTTP requests are left out unless `event` or `retention` ("all") asks for them.
        `after` continues past an event's `["log"]["index"]`.
        """
        search = {
            "resource": resource,
            "event": _names(event),
            "request": request,
            "actor": actor,
            "from": _time(start),
            "to": _time(end),
            "retention": _names(retention),
            "order": "newest" if newest_first else None,
            "format": format,
            "cursor": after,
        }
        while limit is None or limit > 0:
            params = search | {"limit": limit and min(limit, _PAGE_EVENTS)}
            async with self._transport.stream("GET", "/v1/audit/events", params=params) as response:
                async for line in response.aiter_lines():
                    found = json.loads(line)
                    search["cursor"] = found.get("unmapped", found)["log"]["index"]
                    limit = limit and limit - 1
                    yield found
                if "next" not in response.links:
                    return

    async def export(
        self, directory: str | os.PathLike[str], progress: Callable[[int], object] | None = None
    ) -> SignedHead:
        """Write the whole log, its checkpoint, keys and cosignatures into `directory`, or change nothing."""
        from stockade_evidence import export, keys  # They import `cryptography`, which few calls need.

        target = Path(directory)
        target.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target, prefix=".unfinished-") as draft:
            # These come first, so that none is of a later checkpoint than the export's.
            cosignatures = (await self._transport.request("GET", "/v1/audit/cosignatures")).text
            with Path(draft, export.EVENTS_FILE).open("wb") as file:
                head = await self._download(file, progress)
            files = keys.KeyChain.from_json(head.model_dump()).files() | {
                export.CHECKPOINT_FILE: head.checkpoint
            }
            files |= {export.COSIGNATURES_FILE: cosignatures} if cosignatures else {}
            for name, text in files.items():
                Path(draft, name).write_bytes(text.encode())
            for stale in (keys.ROTATIONS_FILE, export.COSIGNATURES_FILE):
                (target / stale).unlink(missing_ok=True)
            for name in (export.EVENTS_FILE, *files):
                Path(draft, name).replace(target / name)
        return head

    async def _download(self, file: BinaryIO, progress: Callable[[int], object] | None) -> SignedHead:
        """Write every line but the last, which is the checkpoint."""
        held, written = b"", 0
        async with self._transport.stream("GET", "/v1/audit/export") as response:
            async for chunk in response.aiter_bytes():
                held += chunk
                last_line = held.rfind(b"\n", 0, -1) + 1
                written += held.count(b"\n", 0, last_line)
                file.write(held[:last_line])
                held = held[last_line:]
                if progress:
                    progress(written)
        if not (held.startswith(_HEAD_LINE) and held.endswith(b"\n")):
            raise ConnectionFailed(
                "The export ended before its checkpoint. Try again.", code="connection_lost"
            )
        return SignedHead.model_validate_json(held)

    async def checkpoint(self) -> SignedHead:
        """The log as it stands, signed. Keep it: any later log must extend it."""
        return SignedHead.model_validate(await self._transport.json("GET", "/v1/audit/checkpoint"))

    async def witnesses(self) -> Document:
        """The `origin` and `log_key` that a witness must be told, and the `witnesses` that there are."""
        return dict(await self._transport.json("GET", "/v1/audit/witnesses"))

    async def add_cosignature(self, key: str, checkpoint: str) -> None:
        """Have the log keep a checkpoint that the witness with this key has cosigned."""
        await self._transport.request(
            "POST", "/v1/audit/cosignatures", json={"key": key, "checkpoint": checkpoint}
        )

    async def prove_inclusion(self, event_id: str) -> Document:
        """The `entry`, and its `proof` in the format c2sp.org/tlog-proof@v1."""
        return dict(await self._transport.json("GET", f"/v1/audit/events/{segment(event_id)}/proof"))

    async def prove_consistency(self, old_size: int, new_size: int) -> list[bytes]:
        params = {"old_size": old_size, "new_size": new_size}
        reply = await self._transport.json("GET", "/v1/audit/consistency", params=params)
        return [base64.b64decode(digest) for digest in reply["hashes"]]

    async def trace(self, id: str) -> Document:
        """One execution from end to end, from a sandbox, snapshot, request or event id, with proofs."""
        return dict(await self._transport.json("GET", f"/v1/audit/traces/{segment(id)}"))

    async def sample(
        self, start: datetime, end: datetime, *, seed: str, count: int = 25, checkpoint: str | None = None
    ) -> Document:
        """Executions drawn from those that `checkpoint` covers. The same arguments give the same sample."""
        body = {
            "from": _time(start),
            "to": _time(end),
            "seed": seed,
            "count": count,
            "checkpoint": checkpoint,
        }
        return dict(await self._transport.json("POST", "/v1/audit/samples", json=body))

    async def rotate_keys(self) -> SignedHead:
        """For an operator: replace the signing keys of every log."""
        return SignedHead.model_validate(await self._transport.json("POST", "/v1/audit/keys/rotate"))

    async def record_change(self, result: Document) -> str:
        """For an operator: record a result of `stockade gate`. Returns the event's id."""
        return str((await self._transport.json("POST", "/v1/audit/changes", json=result))["event_id"])

    async def record_branch_protection(self, exported: Document) -> str:
        """For an operator: the same for GitHub's description of a branch's protection."""
        return str(
            (await self._transport.json("POST", "/v1/audit/branch-protection", json=exported))["event_id"]
        )

    async def retention(self) -> Retention:
        return Retention.model_validate(await self._transport.json("GET", "/v1/audit/retention"))

    async def place_hold(self, reason: str, *, resource: str | None = None, org: str | None = None) -> Hold:
        """Stop the events of one resource, or of the whole log, from expiring. An operator names `org`."""
        body = {"reason": reason, "resource_id": resource}
        return Hold.model_validate(
            await self._transport.json("POST", "/v1/audit/holds", json=body, params={"org": org})
        )

    async def holds(self, *, org: str | None = None) -> list[Hold]:
        items = await self._transport.json("GET", "/v1/audit/holds", params={"org": org})
        return [Hold.model_validate(item) for item in items]

    async def release_hold(self, hold_id: str, *, org: str | None = None) -> None:
        await self._transport.request("DELETE", f"/v1/audit/holds/{segment(hold_id)}", params={"org": org})

    async def create_webhook(
        self, url: str, *, events: str | Sequence[str] = (), format: Format = "stockade"
    ) -> Webhook:
        """The reply's `secret` checks each delivery's signature, and is shown this once."""
        body = {"url": url, "events": _names(events), "format": format}
        return Webhook.model_validate(await self._transport.json("POST", "/v1/audit/webhooks", json=body))

    async def webhooks(self) -> list[Webhook]:
        return [
            Webhook.model_validate(item) for item in await self._transport.json("GET", "/v1/audit/webhooks")
        ]

    async def delete_webhook(self, webhook_id: str) -> None:
        await self._transport.request("DELETE", f"/v1/audit/webhooks/{segment(webhook_id)}")

"""Each webhook is a position in its log, which moves only when the receiver has answered with success.

So a receiver that is down loses nothing, and needs no queue. Signatures follow Standard Webhooks.
"""

import asyncio
import base64
import hmac
from dataclasses import replace
from typing import Any

from sqlalchemy import update

from stockade_auditd.auditd import Auditd
from stockade_auditd.clock import format_ms, now_ms
from stockade_auditd.ocsf import to_ocsf
from stockade_auditd.reading import Filter
from stockade_auditd.tables import logs, webhooks
from stockade_auditd.webhooks.registry import WITH_LOG_SIZE, Webhook, Webhooks
from stockade_evidence.entry import canonical
from stockade_services.errors import StockadeError

POLL_SECONDS = 1.0
BATCH_EVENTS = 200
BATCH_BYTES = 512 << 10
TIMEOUT_SECONDS = 15
CLAIM_MS = 45_000
LONGEST_WAIT_SECONDS = 600
FAILURES_BEFORE_ALERT = 5
MOST_AT_ONCE = 200
_BEHIND = (
    WITH_LOG_SIZE.where(webhooks.c.next_idx < logs.c.size).order_by(webhooks.c.due_ms).limit(MOST_AT_ONCE)
)


class Courier:
    def __init__(self, auditd: Auditd, registry: Webhooks) -> None:
        self._auditd = auditd
        self._registry = registry
        self._busy: set[str] = set()

    async def dispatch(self) -> None:
        """Each webhook gets a task of its own, so that a slow receiver delays no other."""
        async with self._auditd.engine.connect() as connection:
            behind = [Webhook(*row) for row in await connection.execute(_BEHIND)]
        if behind:  # They may need another try, whether or not their logs grow.
            self._auditd.appender.appended.set()
        for webhook in behind:
            if webhook.due_ms <= now_ms() and webhook.id not in self._busy and len(self._busy) < MOST_AT_ONCE:
                self._busy.add(webhook.id)
                self._auditd.tasks.spawn(self._catch_up(webhook), name="webhook")

    async def _catch_up(self, webhook: Webhook) -> None:
        try:
            while webhook.next_idx < webhook.log_size:
                # The claim keeps other processes off, and lapses by itself if this one dies.
                claimed = await self._change(webhook, due_ms=now_ms() + CLAIM_MS)
                advanced = claimed and await self._deliver(claimed)
                if not advanced:
                    return
                webhook = advanced
        finally:
            self._busy.discard(webhook.id)

    async def _deliver(self, webhook: Webhook) -> Webhook | None:
        items, stop = await self._next_batch(webhook)
        error = await self._post(webhook, items, stop) if items else None
        if error is None:
            return await self._change(webhook, next_idx=stop, due_ms=now_ms(), failures=0, last_error="")
        wait = min(
            self._auditd.settings.webhook_retry_seconds * 2 ** min(webhook.failures, 30), LONGEST_WAIT_SECONDS
        )
        failed = await self._change(
            webhook, due_ms=now_ms() + round(wait * 1000), failures=webhook.failures + 1, last_error=error
        )
        if failed and failed.failures == FAILURES_BEFORE_ALERT:
            resource = ("webhook", webhook.id)
            await self._auditd.alert(
                webhook.log, "webhook_failing", resource, destination=webhook.destination, cause=error
            )
        return None

    async def _next_batch(self, webhook: Webhook) -> tuple[list[bytes], int]:
        """The next events, and the index at which the batch after them starts."""
        where = Filter(events=webhook.patterns, size=webhook.log_size)
        items: list[bytes] = []
        size = 0
        async for page in self._auditd.reader.pages(
            webhook.log, where, after=webhook.next_idx - 1, limit=BATCH_EVENTS
        ):
            for stored in page:
                items.append(canonical(to_ocsf(stored.parsed())) if webhook.ocsf else stored.line().rstrip())
                size += len(items[-1])
                if len(items) == BATCH_EVENTS or size > BATCH_BYTES:
                    return items, stored.idx + 1
        return items, webhook.log_size

    async def _post(self, webhook: Webhook, items: list[bytes], stop: int) -> str | None:
        """What went wrong, in words that hold nothing of the URL's path or the receiver's reply."""
        import httpx

        now = now_ms()
        message_id, timestamp = f"{webhook.id}_{webhook.next_idx}_{stop}", str(now // 1000)
        body = b'{"type":"audit.events","timestamp":"%s","data":[%s]}' % (
            format_ms(now).encode(),
            b",".join(items),
        )
        try:
            url, key = self._registry.credentials(webhook)
            signature = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
            headers = {
                "Content-Type": "application/json",
                "User-Agent": "stockade-auditd",
                "Webhook-Id": message_id,
                "Webhook-Timestamp": timestamp,
                "Webhook-Signature": f"v1,{base64.b64encode(signature).decode()}",
            }
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                self._registry.destinations.client() as http,
                http.stream("POST", url, content=body, headers=headers) as response,
            ):
                return None if response.is_success else f"The receiver answered {response.status_code}."
        except StockadeError as error:
            return error.message
        except TimeoutError:
            return f"The receiver did not answer within {TIMEOUT_SECONDS} seconds."
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            return f"The receiver could not be reached ({type(error).__name__})."

    async def _change(self, webhook: Webhook, **values: Any) -> Webhook | None:
        """None if the webhook was deleted, or another process has taken it."""
        unchanged = (
            getattr(webhooks.c, name) == getattr(webhook, name) for name in ("id", "next_idx", "due_ms")
        )
        async with self._auditd.engine.begin() as connection:
            result = await connection.execute(update(webhooks).where(*unchanged).values(values))
        return replace(webhook, **values) if result.rowcount else None

"""The webhooks that each log has."""

import base64
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from sqlalchemy import delete, func, insert, select

from stockade_auditd.auditd import Auditd
from stockade_auditd.clock import now_ms
from stockade_auditd.reading import event_names
from stockade_auditd.records import log_of
from stockade_auditd.tables import index_text, logs, webhooks
from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_services.errors import Conflict, InvalidArgument, NotFound, PermissionDenied, Unavailable
from stockade_services.events import new_event
from stockade_services.ids import new_id

if TYPE_CHECKING:
    from stockade_services.destinations import Destinations

MAX_WEBHOOKS = 10
MAX_PATTERNS = 50
SECRET_PREFIX = "whsec_"

WITH_LOG_SIZE = select(webhooks, logs.c.size).join(logs, logs.c.log == webhooks.c.log)


@dataclass(frozen=True)
class Webhook:
    """A row of `WITH_LOG_SIZE`."""

    id: str
    log: str
    destination: str
    sealed: bytes
    events: str
    ocsf: bool
    created_ms: int
    next_idx: int
    due_ms: int
    failures: int
    last_error: str
    log_size: int

    @property
    def patterns(self) -> list[str]:
        return list(json.loads(self.events))


class Webhooks:
    def __init__(self, auditd: Auditd) -> None:
        self._auditd = auditd

    @cached_property
    def destinations(self) -> "Destinations":
        # It imports an HTTP client and a resolver, which an install without webhooks never needs.
        from stockade_services.destinations import Destinations, DestinationSettings

        return Destinations(DestinationSettings.load(self._auditd.settings.home))

    async def create(
        self, caller: Caller, url: str, patterns: Sequence[str], ocsf: bool
    ) -> tuple[Webhook, str]:
        """The webhook and its secret. It starts with the record of its own creation."""
        named = [event_names([text]) for text in patterns]
        patterns = [name for names in named for name in names]
        if len(patterns) > MAX_PATTERNS or not all(named):
            raise InvalidArgument(f"A webhook takes at most {MAX_PATTERNS} event names, and no empty one.")
        url = url.strip()
        try:
            await self.destinations.check_url(url)
            parts = urlsplit(url)
        except (PermissionDenied, Unavailable) as error:
            raise InvalidArgument(error.message, code=error.code) from None
        except ValueError:
            raise InvalidArgument("The webhook's URL is malformed.", code="invalid_destination") from None
        log, webhook_id = log_of(caller.tenant), new_id("hook_")
        secret = SECRET_PREFIX + base64.b64encode(os.urandom(32)).decode()
        async with self._auditd.appender.locked(log) as transaction:
            connection = transaction.connection
            if (
                await connection.execute(select(func.count()).where(webhooks.c.log == log))
            ).scalar_one() >= MAX_WEBHOOKS:
                raise Conflict(f"A log has at most {MAX_WEBHOOKS} webhooks. Delete one first.")
            await connection.execute(
                insert(webhooks).values(
                    id=webhook_id,
                    log=log,
                    destination=f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}",
                    sealed=self._auditd.seal.close(
                        json.dumps([url, secret]).encode(), f"webhook {webhook_id}"
                    ),
                    events=json.dumps(list(patterns)),
                    ocsf=ocsf,
                    created_ms=now_ms(),
                    next_idx=transaction.size(log),
                    due_ms=0,
                    failures=0,
                    last_error="",
                )
            )
            made = Webhook(
                *(await connection.execute(WITH_LOG_SIZE.where(webhooks.c.id == webhook_id))).one()
            )
            await transaction.record(_event("webhook.created", "webhook.create", caller, made))
        return made, secret

    async def of(self, log: str) -> list[Webhook]:
        async with self._auditd.engine.connect() as connection:
            rows = await connection.execute(
                WITH_LOG_SIZE.where(webhooks.c.log == log).order_by(webhooks.c.created_ms)
            )
            return [Webhook(*row) for row in rows]

    async def delete(self, caller: Caller, webhook_id: str) -> None:
        log = log_of(caller.tenant)
        named = (webhooks.c.log == log, webhooks.c.id == index_text(webhook_id))
        async with self._auditd.appender.locked(log) as transaction:
            row = (await transaction.connection.execute(WITH_LOG_SIZE.where(*named))).first()
            if row is None:
                raise NotFound(f"There is no webhook {webhook_id[:80]!r}.")
            await transaction.connection.execute(delete(webhooks).where(*named))
            await transaction.record(_event("webhook.deleted", "webhook.delete", caller, Webhook(*row)))

    def credentials(self, webhook: Webhook) -> tuple[str, bytes]:
        """The whole URL, and the key that signs deliveries."""
        url, secret = json.loads(self._auditd.seal.open(webhook.sealed, f"webhook {webhook.id}"))
        return url, base64.b64decode(secret.removeprefix(SECRET_PREFIX))


def _event(name: str, action: str, caller: Caller, webhook: Webhook) -> Event:
    details = {"destination": webhook.destination, "events": webhook.patterns, "ocsf": webhook.ocsf}
    return new_event(name, caller, action=action, resource=("webhook", webhook.id), details=details)

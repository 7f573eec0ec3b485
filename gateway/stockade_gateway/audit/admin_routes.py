"""/v1/audit: retention, legal holds and webhooks."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query
from pydantic import BaseModel, Field

from stockade_gateway.audit.log import AuditLog
from stockade_gateway.audit.routes import Id
from stockade_gateway.core.bodies import Body
from stockade_gateway.http.paging import PageDep, by_age
from stockade_gateway.identity.dependencies import AnyKey
from stockade_protos.audit.v1 import retention_pb2, webhook_pb2
from stockade_protos.common.v1.common_pb2 import Caller

WhoseLog = Annotated[str | None, Query(max_length=256, description="For an operator: whose log.")]


class NewHold(Body):
    reason: str = Field(min_length=1, max_length=1000, description="It stays in the log for good.")
    resource_id: Id = Field("", description="By default the whole log is held.")


class Hold(BaseModel):
    id: str
    resource_id: str | None
    reason: str
    placed_by: str
    created_at: datetime

    @classmethod
    def of(cls, hold: retention_pb2.Hold) -> "Hold":
        return cls(
            id=hold.id,
            resource_id=hold.resource_id or None,
            reason=hold.reason,
            placed_by=hold.placed_by,
            created_at=hold.placed_at.ToDatetime(UTC),
        )


class Retention(BaseModel):
    days: dict[str, float] = Field(description="How long each class keeps its events.")
    holds: list[Hold]


class NewWebhook(Body):
    url: str = Field(min_length=1, max_length=2048)
    events: list[Id] = Field([], max_length=50, description="Names, or prefixes such as `alert.*`.")
    format: Literal["stockade", "ocsf"] = "stockade"


class Webhook(BaseModel):
    id: str
    destination: str = Field(description="Without the path and query, which are often a credential.")
    events: list[str]
    format: Literal["stockade", "ocsf"]
    created_at: datetime
    backlog: int = Field(description="How many entries of the log it has yet to pass.")
    failures: int
    last_error: str | None

    @classmethod
    def of(cls, webhook: webhook_pb2.Webhook) -> "Webhook":
        return cls(
            id=webhook.id,
            destination=webhook.destination,
            events=list(webhook.events),
            format="ocsf" if webhook.ocsf else "stockade",
            created_at=webhook.created_at.ToDatetime(UTC),
            backlog=webhook.backlog,
            failures=webhook.failures,
            last_error=webhook.last_error or None,
        )


class ShownWebhook(Webhook):
    secret: str = Field(description="Checks each delivery's signature. Shown this once.")


def routes(log: AuditLog) -> APIRouter:
    router = APIRouter(prefix="/v1/audit", tags=["audit"])

    async def as_administrator(principal: AnyKey) -> Caller:
        return await log.administrator(principal)

    async def as_holder(principal: AnyKey, org: WhoseLog = None) -> Caller:
        return await log.administrator(principal, org)

    Administrator = Annotated[Caller, Depends(as_administrator)]
    Holder = Annotated[Caller, Depends(as_holder)]

    @router.get("/retention")
    async def get_retention(principal: AnyKey) -> Retention:
        """How long events are kept, and the holds in force."""
        reader = await log.reader(principal)
        reply = await log.retention.GetRetention(retention_pb2.GetRetentionRequest(caller=reader.caller))
        return Retention(days=dict(sorted(reply.days.items())), holds=[Hold.of(hold) for hold in reply.holds])

    @router.post("/holds", status_code=201)
    async def place_hold(caller: Holder, body: NewHold) -> Hold:
        """Stop events from expiring."""
        request = retention_pb2.PlaceHoldRequest(
            caller=caller, resource_id=body.resource_id, reason=body.reason
        )
        return Hold.of((await log.retention.PlaceHold(request)).hold)

    @router.get("/holds")
    async def list_holds(caller: Holder, page: PageDep) -> list[Hold]:
        """The holds in force."""
        reply = await log.retention.GetRetention(retention_pb2.GetRetentionRequest(caller=caller))
        return page.respond(map(Hold.of, reply.holds), by_age)

    @router.delete("/holds/{hold_id}", status_code=204)
    async def release_hold(caller: Holder, hold_id: str) -> None:
        """Let what a hold covered expire again."""
        await log.retention.ReleaseHold(retention_pb2.ReleaseHoldRequest(caller=caller, id=hold_id))

    @router.post("/webhooks", status_code=201)
    async def create_webhook(caller: Administrator, body: NewWebhook) -> ShownWebhook:
        """Send the events that are stored from now on to a URL: signed, in order, at least once."""
        reply = await log.webhooks.CreateWebhook(
            webhook_pb2.CreateWebhookRequest(
                caller=caller, url=body.url, events=body.events, ocsf=body.format == "ocsf"
            )
        )
        return ShownWebhook(**dict(Webhook.of(reply.webhook)), secret=reply.secret)

    @router.get("/webhooks")
    async def list_webhooks(caller: Administrator, page: PageDep) -> list[Webhook]:
        """Each webhook, and how its deliveries are going."""
        reply = await log.webhooks.ListWebhooks(webhook_pb2.ListWebhooksRequest(caller=caller))
        return page.respond(map(Webhook.of, reply.webhooks), by_age)

    @router.delete("/webhooks/{webhook_id}", status_code=204)
    async def delete_webhook(caller: Administrator, webhook_id: str) -> None:
        """Stop sending."""
        await log.webhooks.DeleteWebhook(webhook_pb2.DeleteWebhookRequest(caller=caller, id=webhook_id))

    return router

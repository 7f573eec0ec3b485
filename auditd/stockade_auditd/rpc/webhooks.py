"""WebhookService."""

from stockade_auditd.records import log_of
from stockade_auditd.webhooks.registry import Webhook, Webhooks
from stockade_protos.audit.v1 import webhook_pb2 as pb
from stockade_protos.audit.v1.webhook_pb2_grpc import (
    WebhookServiceServicer,
)
from stockade_services.serving import Context


class WebhookServicer(WebhookServiceServicer):
    def __init__(self, registry: Webhooks) -> None:
        self._registry = registry

    async def CreateWebhook(
        self, request: pb.CreateWebhookRequest, context: Context
    ) -> pb.CreateWebhookResponse:
        webhook, secret = await self._registry.create(
            request.caller, request.url, request.events, request.ocsf
        )
        return pb.CreateWebhookResponse(webhook=_message(webhook), secret=secret)

    async def ListWebhooks(
        self, request: pb.ListWebhooksRequest, context: Context
    ) -> pb.ListWebhooksResponse:
        return pb.ListWebhooksResponse(
            webhooks=map(_message, await self._registry.of(log_of(request.caller.tenant)))
        )

    async def DeleteWebhook(
        self, request: pb.DeleteWebhookRequest, context: Context
    ) -> pb.DeleteWebhookResponse:
        await self._registry.delete(request.caller, request.id)
        return pb.DeleteWebhookResponse()


def _message(webhook: Webhook) -> pb.Webhook:
    message = pb.Webhook(
        id=webhook.id,
        destination=webhook.destination,
        events=webhook.patterns,
        ocsf=webhook.ocsf,
        backlog=webhook.log_size - webhook.next_idx,
        failures=webhook.failures,
        last_error=webhook.last_error,
    )
    message.created_at.FromMilliseconds(webhook.created_ms)
    return message

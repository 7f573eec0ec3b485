"""What the log is told about a sandbox's ports."""

from datetime import datetime

from stockade_gateway.core.events import Event


class IngressOpened(Event, name="ingress.opened", action="ingress.open", about="sandbox"):
    port: int
    kind_: str
    via: str


class UrlSigned(Event, name="ingress.url_signed", action="ingress.sign_url", about="sandbox"):
    port: int
    expires_at: datetime

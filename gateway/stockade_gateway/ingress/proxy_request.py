"""One request for a guest's port, and which headers may pass in each direction."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from starlette.types import Scope

from stockade_gateway.core.principal import Principal
from stockade_gateway.identity.api_keys import digest_of
from stockade_gateway.ingress.signed_urls import TOKEN_NAME

Headers = list[tuple[bytes, bytes]]

_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade", b"expect"),
    *(b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"),
}
_NOT_FOR_THE_GUEST = re.compile(rb"host|forwarded|x-forwarded-.*|x-access-token|e2b-.*|sec-websocket-.*")
_SOURCE = (b"origin", b"referer")
_NOT_FROM_THE_GUEST = {b"date", b"x-request-id", b"strict-transport-security", b"alt-svc", b"clear-site-data"}
# These would outlast the response, and act on the whole of an origin that is not the guest's.
_ORIGIN_WIDE = {
    b"set-cookie",
    b"set-cookie2",
    b"service-worker-allowed",
    b"nel",
    b"report-to",
    b"www-authenticate",
}
_COOKIE_DOMAIN = re.compile(rb";\s*domain\s*=[^;]*", re.IGNORECASE)
_CONFINEMENT = [
    # Without allow-same-origin, the page gets an origin that is equal to no other.
    (
        b"content-security-policy",
        b"sandbox allow-scripts allow-forms allow-popups allow-modals allow-downloads",
    ),
    (b"referrer-policy", b"no-referrer"),
    (b"x-content-type-options", b"nosniff"),
]


@dataclass(frozen=True)
class ProxyRequest:
    principal: Principal
    sandbox_id: str
    port: int
    target: bytes
    """The path and query that the guest is asked for."""
    prefix: bytes | None = None
    """The path under which the guest appears on the API's own origin. None on an origin of its own."""
    via: str = "api_key"
    cookie: bytes | None = None
    """To set on the response."""

    def request_headers(self, scope: Scope) -> Headers:
        """The guest is asked as if from its own loopback, which development servers insist on."""
        given = dict(scope["headers"])
        local = b"localhost:%d" % self.port
        host, scheme = given.get(b"host", local), b"https" if scope["scheme"] in ("https", "wss") else b"http"
        public, source = scheme + b"://" + host, {name: given.get(name, b"") for name in _SOURCE}
        if source[b"origin"] == (public if self.prefix is None else b"null"):
            # A server compares these with the Host, or with the forwarded host and scheme.
            django = self.prefix is None and b"csrftoken=" in given.get(b"cookie", b"")
            # A deployed app must still know of TLS, or it would set no secure cookie.
            if self.via != "app" and not django:
                scheme = b"http"
            host, origin, page = local, scheme + b"://" + local, source[b"referer"]
            path = page.removeprefix(public) if page.startswith(public + b"/") else b"/"
            source = {b"origin": origin, b"referer": origin + path}
            if django and scope["scheme"] == "https":
                # Django's own scheme depends on its settings and its server, so no Origin suits them all.
                # Without one, it checks the Referer if it knows of TLS, and its token in any case.
                source[b"origin"] = b""
        else:  # A page on the visitor's own machine must not pass for the guest's.
            for name, value in source.items():
                if value.lower().split(b"/")[2:3] == [local]:
                    source[name] = b"null" if name == b"origin" else b""
        headers = [(b"host", local), *((name, value) for name, value in source.items() if value)]
        for name, value in _end_to_end(scope["headers"]):
            if name == b"cookie":
                value = b"" if self.prefix is not None else _without_our_cookie(value)
            holds_our_key = name in (b"authorization", b"x-api-key") and _is_our_key(value)
            if value and name not in _SOURCE and not holds_our_key and not _NOT_FOR_THE_GUEST.fullmatch(name):
                headers.append((name, value))
        headers += [(b"x-forwarded-host", host), (b"x-forwarded-proto", scheme)]
        headers += (
            [(b"x-forwarded-for", self.principal.source_ip.encode())] if self.principal.source_ip else []
        )
        return headers + ([(b"x-forwarded-prefix", self.prefix)] if self.prefix else [])

    def response_headers(self, given: Iterable[tuple[bytes, bytes]]) -> Headers:
        headers = []
        for name, value in _end_to_end(given):
            if name in _NOT_FROM_THE_GUEST or (self.prefix is not None and name in _ORIGIN_WIDE):
                continue
            if name == b"location":
                value = self._relocated(value)
            headers.append((name, _COOKIE_DOMAIN.sub(b"", value) if name == b"set-cookie" else value))
        if self.prefix is None:
            return headers + (
                [(b"set-cookie", self.cookie), (b"referrer-policy", b"origin")] if self.cookie else []
            )
        if self.via == "signed_url" and b"access-control-allow-origin" not in dict(headers):
            headers.append(
                (b"access-control-allow-origin", b"*")
            )  # So that a page can fetch from its own server.
        return headers + _CONFINEMENT

    def _relocated(self, location: bytes) -> bytes:
        path = re.sub(rb"\Ahttps?://localhost:%d(?:/|\Z)" % self.port, b"/", location)
        return (
            (self.prefix or b"") + path if path.startswith(b"/") and not path.startswith(b"//") else location
        )


def _end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    lowered = [(name.lower(), value) for name, value in headers]
    named = {
        word.strip().lower() for name, value in lowered if name == b"connection" for word in value.split(b",")
    }
    dropped = _HOP_BY_HOP | (named - {b"content-length"})
    if b"transfer-encoding" in dict(lowered):
        dropped.add(b"content-length")
    return [(name, value) for name, value in lowered if name not in dropped]


def _without_our_cookie(cookies: bytes) -> bytes:
    parts = (part.strip() for part in cookies.split(b";"))
    return b"; ".join(part for part in parts if not part.startswith(TOKEN_NAME.encode() + b"="))


def _is_our_key(value: bytes) -> bool:
    return digest_of(value.decode("latin-1").strip().rpartition(" ")[2]) is not None

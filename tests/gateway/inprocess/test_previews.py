"""What a guest's server is told of where a request came from."""

import pytest

from stockade_gateway.core.principal import Principal
from stockade_gateway.ingress.proxy_request import ProxyRequest

PUBLIC, LOCAL = "8000-sbx.example", "localhost:8000"


@pytest.mark.parametrize(
    ("origin", "told"),
    [
        (f"https://{PUBLIC}", (f"http://{LOCAL}", LOCAL, "http")),
        (None, (None, PUBLIC, "https")),
        ("https://other.example", ("https://other.example", PUBLIC, "https")),
        (f"http://{PUBLIC}", (f"http://{PUBLIC}", PUBLIC, "https")),
        (f"http://{LOCAL}", ("null", PUBLIC, "https")),
        ("null", ("null", PUBLIC, "https")),
    ],
)
def test_only_the_pages_own_origin_agrees_with_the_host(origin, told):
    given = {"host": PUBLIC, "x-forwarded-host": "forged.example", "origin": origin}
    scope = {"scheme": "https", "headers": [(n.encode(), v.encode()) for n, v in given.items() if v]}
    sent = ProxyRequest(Principal(), "sbx", 8000, b"/").request_headers(scope)
    seen = {name.decode(): value.decode() for name, value in sent}
    assert seen["host"] == LOCAL
    assert (seen.get("origin"), seen["x-forwarded-host"], seen["x-forwarded-proto"]) == told


def told(via="signed_url", scheme="https", **given):
    scope = {
        "scheme": scheme,
        "headers": [(n.encode(), v.encode()) for n, v in {"host": PUBLIC, **given}.items()],
    }
    seen = {
        n.decode(): v.decode()
        for n, v in ProxyRequest(Principal(), "sbx", 8000, b"/", via=via).request_headers(scope)
    }
    return seen.get("origin"), seen.get("referer"), seen["x-forwarded-proto"]


OWN = {"origin": f"https://{PUBLIC}", "referer": f"https://{PUBLIC}/form?a"}


def test_the_origin_the_referer_and_the_scheme_agree_and_an_app_knows_of_tls():
    assert told(**OWN) == (f"http://{LOCAL}", f"http://{LOCAL}/form?a", "http")
    assert told("app", **OWN) == (f"https://{LOCAL}", f"https://{LOCAL}/form?a", "https")
    assert told(scheme="wss", origin=OWN["origin"]) == (f"http://{LOCAL}", f"http://{LOCAL}/", "http")


@pytest.mark.parametrize("via", ["app", "signed_url"])
def test_django_is_given_the_referer_alone_unless_the_page_is_foreign_or_it_is_a_websocket(via):
    cookie = {"cookie": "a=b; csrftoken=c"}
    assert told(via, **OWN, **cookie) == (None, f"https://{LOCAL}/form?a", "https")
    assert told(via, "wss", **OWN, **cookie)[0] == f"https://{LOCAL}"
    foreign = {"origin": "https://other.example", "referer": "https://other.example/"}
    assert told(via, **foreign, **cookie) == (*foreign.values(), "https")
    assert told(via, referer=f"https://{LOCAL}/", **cookie) == (None, None, "https")


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_redirect_to_the_guests_own_address_stays_on_the_preview(scheme):
    answer = [(b"location", f"{scheme}://{LOCAL}/next".encode())]
    assert ProxyRequest(Principal(), "sbx", 8000, b"/").response_headers(answer) == [(b"location", b"/next")]

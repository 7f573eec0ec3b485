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

import ssl
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade_netd.denial_log import parse_packet
from stockade_netd.greeting import Greeting, Kind, parse_greeting

NAMES = st.from_regex(r"[a-z][a-z0-9]{0,20}(\.[a-z]{1,10}){1,3}", fullmatch=True)
CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
CONTEXT.check_hostname = False


def client_hello(name):
    outgoing = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        CONTEXT.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


@given(NAMES, st.integers(1, 600), st.data())
def test_the_server_name_is_found_however_the_hello_is_split_into_records(name, size, data):
    hello = client_hello(name.upper())
    pieces = [hello[start : start + size] for start in range(5, len(hello), size)]
    split = b"".join(hello[:3] + len(piece).to_bytes(2) + piece for piece in pieces)
    assert parse_greeting(split) == Greeting(Kind.TLS, name)
    assert parse_greeting(split[: data.draw(st.integers(1, len(split) - 1))]) is None


@given(NAMES, st.data())
def test_a_request_is_waited_for_until_its_head_is_whole(name, data):
    request = f"POST /a?b HTTP/1.1\r\nAccept: */*\r\nhOsT: {name}.:8080\r\n\r\n".encode()
    assert parse_greeting(request + b"body") == Greeting(Kind.HTTP, name)
    assert parse_greeting(request[: data.draw(st.integers(1, len(request) - 1))]) is None


@pytest.mark.parametrize(
    "greeting",
    [
        b"GET / HTTP/1.1\r\nHost: a.test\r\nHost: b.test\r\n\r\n",
        b"GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
        b"GET http://a.test@b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: 203.0.113.9\r\n\r\n",
        b"GET / HTTP/1.0\r\n\r\n",
        client_hello(None),
    ],
    ids=range(6),
)
def test_a_greeting_without_exactly_one_name_has_none(greeting):
    assert parse_greeting(greeting).name is None


@given(st.integers(0, 300), st.binary(max_size=40))
def test_damaged_input_never_raises(position, junk):
    hello = client_hello("a.test")
    for data in (hello[:position] + junk + hello[position + len(junk) :], b"GET / HTTP/1.1\r\n" + junk, junk):
        assert isinstance(parse_greeting(data), Greeting | None)
        parse_packet(b"\x45" + data)

"""What a stranger can send to the databases' port is parsed exactly or refused."""

import asyncio
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from stockade_gateway.databases import wire
from stockade_services.errors import InvalidArgument

VERSION_3 = 3 << 16
text = st.binary(max_size=8).map(lambda data: data.replace(b"\0", b"x"))


def first_packet(data, step):
    pieces = iter(data[start : start + step] for start in range(0, len(data), step))

    async def receive():
        return next(pieces, b"")

    return asyncio.run(wire.Wire(receive, None).first_packet())


@given(st.dictionaries(text.filter(bool), text, min_size=1), st.integers(1, 40))
def test_a_startup_packet_reads_back_however_it_is_cut(parameters, step):
    assert wire.parse_startup(*first_packet(wire.startup(VERSION_3, parameters), step)) == parameters


@given(st.lists(st.sampled_from([b"\0", b"user", b"a"]), max_size=12).map(b"".join))
def test_what_is_accepted_means_the_same_when_it_is_passed_on(body):
    with suppress(InvalidArgument):
        parameters = wire.parse_startup(VERSION_3, body)
        assert wire.parse_startup(*first_packet(wire.startup(VERSION_3, parameters), 99)) == parameters
        assert all(parameters) and body.endswith(b"\0")


@given(st.binary(max_size=64))
def test_no_opening_is_read_past_its_stated_length(data):
    with suppress(InvalidArgument, ConnectionResetError):
        _, body = first_packet(data, 5)
        assert len(body) + 8 == int.from_bytes(data[:4]) <= len(data)

"""The host's end of the channel, against a stand-in agent that breaks every rule."""

import asyncio
import json
import socket
from contextlib import aclosing, asynccontextmanager, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stockade_guest.agent import wire
from stockade_hostd.guest import replies
from stockade_hostd.guest.client import Guest, GuestSetup
from stockade_protos.host.v1 import guest_pb2 as pb
from stockade_services import errors


@asynccontextmanager
async def guest_that_sends(*sessions, before=b"", version=wire.VERSION):
    """Answers each greeting and first request with the next session's bytes. A last None hangs up."""
    scripts, tasks, requests = list(sessions), [], []

    async def play(end, script):
        reader, writer = await asyncio.open_connection(sock=end)
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            greeting = await reader.readexactly(len(wire.MARKER) + wire.NONCE_BYTES)
            _, _, length = wire.HEADER.unpack(await reader.readexactly(wire.HEADER.size))
            requests.append(json.loads(await reader.readexactly(length)))
            writer.write(before + greeting + bytes([version]) + b"".join(filter(None, script)))
            await writer.drain()
            if script[-1:] != [None]:
                await reader.read()
        writer.close()

    async def dial():
        ours, theirs = socket.socketpair()
        tasks.append(asyncio.create_task(play(theirs, scripts.pop(0))))
        return ours

    guest = Guest(dial)
    guest.requests = requests
    yield guest
    await guest.close()
    await asyncio.gather(*tasks)


def result(value):
    return wire.encode_json(wire.CLOSE, 1, {"result": value})


def output(offset, data):
    return wire.encode(wire.DATA, 1, wire.OUTPUT.pack(wire.STDOUT, offset) + data)


async def test_what_an_earlier_session_left_in_the_channel_is_skipped():
    stale = result({"from": "before"}) + wire.MARKER + b"0" * 16 + b"\1" + output(0, b"half a frame")[:15]
    async with guest_that_sends([result({"from": "now"})], before=stale) as guest:
        assert await guest.channel.call("ping", {}) == {"from": "now"}


@pytest.mark.parametrize(
    "frames",
    [
        pytest.param([wire.HEADER.pack(wire.DATA, 1, 1 << 30)], id="huge frame"),
        pytest.param([wire.encode(99, 1)], id="unknown kind"),
        pytest.param([wire.encode(wire.OPEN, 1, b"{}")], id="a request of its own"),
        pytest.param([wire.encode(wire.CREDIT, 1, wire.AMOUNT.pack(1 << 30))], id="credit not owed"),
        pytest.param([wire.encode(wire.DATA, 9, bytes(1 << 20))] * 20, id="flood on no stream"),
        pytest.param([wire.encode(wire.CLOSE, 1, b"[" * 100_000)], id="deep JSON"),
        pytest.param([wire.encode(wire.CLOSE, 1, b"\xff\xfe\xfd")], id="not JSON"),
        pytest.param([wire.encode_json(wire.CLOSE, 1, {"error": 5})], id="odd error"),
        pytest.param([result({"kernel": "x" * 1000})], id="long kernel name"),
        pytest.param([result({"kernel": "6.1\n{forged}"})], id="line break in kernel name"),
    ],
)
async def test_a_breach_of_the_protocol_is_one_clear_error(frames):
    async with guest_that_sends(frames) as guest:
        with pytest.raises(errors.Unavailable) as caught:
            await guest.prepare(GuestSetup("sbx"))
        assert caught.value.code == "guest_protocol_error"


@pytest.mark.parametrize("size", [0, 1, wire.CHUNK])
async def test_the_host_holds_no_more_than_a_window_for_a_reader_that_is_away(size):
    count = 4 * wire.WINDOW // (size + wire.FRAME_COST)
    async with guest_that_sends([wire.encode(wire.DATA, 1, bytes(size))] * count) as guest:
        connection = await guest.channel.connect()
        with await guest.channel.open("read", {}) as stream:
            while connection.is_alive:
                await asyncio.sleep(0.01)
            held = 0
            with pytest.raises(errors.Unavailable, match="protocol"):
                while True:
                    held += len(await stream.data()) + wire.FRAME_COST
    assert wire.WINDOW <= held <= wire.WINDOW + size + wire.FRAME_COST


async def test_silence_times_out_and_the_next_call_starts_a_new_session():
    async with guest_that_sends([], [result({})]) as guest:
        with pytest.raises(errors.TimedOut):
            await guest.channel.call("ping", {}, 0.2)
        assert await guest.channel.call("ping", {}) == {}


async def test_another_version_of_the_agent_is_refused_by_name():
    async with guest_that_sends([result({})], version=wire.VERSION + 1) as guest:
        with pytest.raises(errors.Conflict, match=f"protocol {wire.VERSION + 1}"):
            await guest.channel.call("ping", {})


async def test_a_command_is_followed_from_where_a_connection_broke():
    started = wire.encode_json(wire.MESSAGE, 1, {"id": "forged", "pid": 5, "offset": 0})
    first = [started, output(0, b"one "), output(4, b"lost")[:-3], None]
    async with guest_that_sends(first, [started, output(4, b"two"), result({"exit_code": 3})]) as guest:
        async with aclosing(guest.processes.start("proc_a", pb.ExecRequest())) as run:
            events = [event async for event in run]
        assert guest.requests[1] == {"op": "attach", "process": {"id": "proc_a"}, "offset": 4}
    assert [event.WhichOneof("event") for event in events] == ["started", "output", "output", "exited"]
    assert events[0].started.id == "proc_a"
    assert b"".join(event.output.data for event in events) == b"one two"
    assert events[-1].exited.exit_code == 3


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["seconds", "nanos", "x", "\ud800"]), inner, max_size=2)
    ),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.dictionaries(st.sampled_from([*pb.FileEntry.DESCRIPTOR.fields_by_name, "x"]), anything, max_size=2))
def test_any_reply_becomes_a_usable_message_or_a_protocol_error(fields):
    try:
        entry = replies.build(pb.FileEntry, fields)
    except errors.Unavailable as error:
        assert error.code == "guest_protocol_error"
    else:
        replies.clamp(entry.modified_at)
        assert 1970 <= entry.modified_at.ToDatetime().year <= 9999


async def test_a_call_that_the_guest_hangs_up_on_fails_and_is_not_repeated():
    async with guest_that_sends([None], [result({})]) as guest:
        with pytest.raises(errors.Unavailable, match="interrupted"):
            await guest.set_clock()
    assert len(guest.requests) == 1

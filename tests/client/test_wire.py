import base64
import itertools
import json

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from stockade import ConfigurationError, StockadeError
from stockade.cli import secrets
from stockade.cli.output import printable
from stockade.cli.running import program
from stockade.commands import OutputDecoder
from stockade.connection import Connection
from stockade.sync.transport import Transport


def cut(data, points):
    edges = [0, *sorted(point % (len(data) + 1) for point in points), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(edges)]


@given(st.lists(st.text()), st.lists(st.integers(0)), st.sampled_from(["\n", "\r\n"]))
def test_events_are_read_the_same_wherever_the_stream_is_cut(texts, points, end):
    frames = [("stdout", {"chunk": text}) for text in texts]
    wire = "".join(f": keepalive{end}event: {n}{end}data: {json.dumps(d)}{end}{end}" for n, d in frames)
    reply = httpx2.Response(
        200, headers={"Content-Type": "text/event-stream"}, content=iter(cut(wire.encode(), points))
    )
    transport = Transport(Connection("http://127.0.0.1:1", "key"))
    transport._http = httpx2.Client(
        base_url="http://127.0.0.1:1", transport=httpx2.MockTransport(lambda _: reply)
    )
    with transport.events("GET", "/") as events:
        assert list(events) == frames


def test_a_create_waits_for_a_templates_first_build_and_tells_each_step_once(caplog):
    steps = ["fetching", "fetching", "fetching", "installing"]
    busy = [{"code": "template_being_built", "error": step, "message": step} for step in steps]
    replies = [httpx2.Response(503, json=body, headers={"Retry-After": "0.01"}) for body in busy]
    replies.append(httpx2.Response(201, json={"id": "made"}))
    transport = Transport(Connection("http://127.0.0.1:1", "key"))
    transport._http = httpx2.Client(
        base_url="http://127.0.0.1:1", transport=httpx2.MockTransport(lambda _: replies.pop(0))
    )
    assert transport.create("/v1/sandboxes", {}, None) == {"id": "made"}
    assert [each.message for each in caplog.records if each.name == "stockade"] == ["fetching", "installing"]


@given(st.binary() | st.text().map(str.encode), st.lists(st.integers(0)))
def test_output_is_exact_wherever_it_is_cut(data, points):
    frames = [("stdout", {"chunk": base64.b64encode(part), "offset": 0}) for part in cut(data, points)]
    decoder = OutputDecoder()
    pieces = [piece for frame in [*frames, ("exit", {"exit_code": 0})] for piece in decoder.feed(frame)]
    assert b"".join(piece.data for piece in pieces) == data
    assert "".join(piece.text for piece in pieces) == data.decode(errors="replace")


@given(st.text())
def test_printed_text_cannot_drive_a_terminal(text):
    assert printable(text).isprintable()


def test_the_local_key_is_not_sent_to_another_url(tmp_path, monkeypatch):
    monkeypatch.setenv("STOCKADE_HOME", str(tmp_path))
    (tmp_path / "endpoints.json").write_text('{"url": "http://127.0.0.1:1"}')
    (tmp_path / "credentials.json").write_text('{"api_key": "local"}')
    assert Connection.find().key == Connection.find("http://127.0.0.1:1/v1/").key == "local"
    with pytest.raises(ConfigurationError, match="STOCKADE_API_KEY"):
        Connection.find("http://127.0.0.1:2")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_script_saved_on_windows_is_the_same_script(tmp_path, encoding):
    (tmp_path / "job").write_bytes("#!/bin/sh\r\necho é\r\n".encode(encoding))
    assert program(tmp_path / "job") == ("#!/bin/sh\necho é\n".encode(), "")


@pytest.mark.parametrize(
    "source",
    [
        "#!/usr/bin/python3\n# coding: shift_jis\nprint('日本')\n".encode("shift_jis"),
        b"#!/bin/sh\n" + b"# unpacks what follows\n" * 500 + b"\x1f\x8b\x08\0\xe9",
        b"#!/bin/sh\nexit\n" + bytes(range(256)) * 8,
    ],
    ids=["declared", "small archive", "large archive"],
)
def test_a_script_that_is_not_plain_text_keeps_its_bytes(tmp_path, source):
    (tmp_path / "job").write_bytes(source)
    assert program(tmp_path / "job") == (source, "")


@pytest.mark.parametrize(
    ("value", "cause"), [(b"p\xe4ss", "Byte 2"), (b"a" * 70_000, "over 64 KiB")], ids=["cp1252", "long"]
)
def test_a_secret_is_neither_guessed_at_nor_cut(value, cause):
    done = CliRunner().invoke(secrets.app, ["set", "name", "--host", "api.test"], input=value)
    assert done.exit_code == 2 and cause in done.output


def test_a_file_of_unknown_kind_is_refused_with_the_remedy(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(StockadeError, match="#! line"):
        program(tmp_path / "notes.txt")

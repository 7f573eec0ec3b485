"""The E2B face's readers of streamed bodies, and its Dockerfiles."""

import asyncio
import gzip
import json

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stockade_gateway.e2b import connect, template_steps, uploads
from stockade_gateway.templates.building import dockerfile, words
from stockade_services.errors import InvalidArgument, TooLarge

quick = settings(derandomize=True, deadline=None, max_examples=60, database=None)
sizes = st.integers(1, 64)
text = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=12)


async def in_pieces(data, size):
    for at in range(0, len(data), size):
        yield data[at : at + size]


def gathered(items):
    async def gather():
        return [item async for item in items]

    return asyncio.run(gather())


async def form_files(content_type, body):
    async for name, content in uploads.FormFiles(content_type, body):
        yield name, b"".join([piece async for piece in content])


@quick
@given(st.lists(st.dictionaries(text, text, max_size=2), max_size=3), sizes)
def test_envelopes_survive_any_split(messages, size):
    body = b"".join(map(connect.envelope, messages))
    assert [json.loads(each) for each in gathered(connect.payloads(in_pieces(body, size)))] == messages


@pytest.mark.parametrize("body", [b"\0\0\0\0\5{}", b"\1\0\0\0\2{}", b"\0\xff\xff\xff\xff"])
def test_a_cut_compressed_or_huge_envelope_is_refused(body):
    with pytest.raises((InvalidArgument, TooLarge)):
        gathered(connect.payloads(in_pieces(body, 3)))


@quick
@given(st.lists(st.binary(max_size=100), min_size=1, max_size=3), sizes)
def test_gzip_is_whole_or_refused(members, size):
    body = b"".join(map(gzip.compress, members))
    assert b"".join(gathered(uploads.gunzipped(in_pieces(body, size)))) == b"".join(members)
    with pytest.raises(InvalidArgument):
        gathered(uploads.gunzipped(in_pieces(body[:-1], size)))


def test_a_gzip_bomb_comes_out_in_small_pieces():
    pieces = gathered(uploads.gunzipped(in_pieces(gzip.compress(bytes(8 << 20)), 1 << 20)))
    assert sum(map(len, pieces)) == 8 << 20 and max(map(len, pieces)) <= 1 << 18


@quick
@given(
    st.lists(
        st.tuples(st.text("aé/ ;\"'\n=日", min_size=1, max_size=8), st.binary(max_size=80)),
        min_size=1,
        max_size=3,
    ),
    sizes,
)
def test_a_form_gives_back_its_files_or_is_refused_when_cut(files, size):
    request = httpx.Request(
        "POST", "http://localhost", data={"other": "x"}, files=[("file", file) for file in files]
    )
    content_type, body = request.headers["content-type"], request.read()
    assert gathered(form_files(content_type, in_pieces(body, size))) == files
    with pytest.raises(InvalidArgument):
        gathered(form_files(content_type, in_pieces(body[:-20], size)))


@quick
@given(text, text)
def test_a_steps_text_stays_text_and_maps_back_to_its_step(command, value):
    value = "".join(value.replace("$", "").splitlines())
    steps = [{"type": "RUN", "args": [command, "root"]}, {"type": "ENV", "args": ["NAME", value]}]
    rendered = template_steps.render(template_steps.Definition.model_validate({"steps": steps}), "user")
    start, become, run, go_back, env = dockerfile.parse(rendered.text)
    assert (start.text, become.text, run.as_list()[-1], go_back.text) == ("base", "root", command, "user")
    assert words.split_words(env.text, {}, "\\") == [f"NAME={value}"]
    assert [template_steps.step_of(each.line) for each in (start, run, env)] == ["base", "1", "2"]

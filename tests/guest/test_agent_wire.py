"""The agent's framing, and finding the start of a session in any stream."""

from hypothesis import given, settings
from hypothesis import strategies as st

from stockade_guest.agent import wire

NONCE = b"0123456789abcdef"
quick = settings(derandomize=True, deadline=None, max_examples=200, database=None)

awkward = st.sampled_from([wire.MARKER, wire.MARKER[:7], wire.MARKER[7:], wire.MARKER + NONCE, b"\0"])
payloads = st.lists(st.binary(max_size=20) | awkward, min_size=1, max_size=5).map(b"".join).filter(bool)
cuts = st.lists(st.integers(1, 40), min_size=1, max_size=8)


def framed(stream, data):
    frames = b""
    while data:
        frame = wire.encode_data(stream, data)
        frames, data = frames + frame, data[wire.payload_size(frame) :]
    return frames


def decode(raw, sizes):
    decoder, frames, turn = wire.Decoder(), [], 0
    while raw:
        size = sizes[turn % len(sizes)]
        frames += decoder.feed(raw[:size])
        raw, turn = raw[size:], turn + 1
    return frames


@quick
@given(st.lists(payloads, max_size=5), st.integers(0, 2**32 - 1), cuts)
def test_any_data_arrives_unchanged_and_never_starts_a_session(chunks, stream, sizes):
    frames = decode(wire.MARKER + NONCE + b"".join(framed(stream, chunk) for chunk in chunks), sizes)
    assert frames[0] == (wire.SYNC, 0, NONCE)
    assert {frame[:2] for frame in frames[1:]} <= {(wire.DATA, stream)}
    assert b"".join(frame[2] for frame in frames[1:]) == b"".join(chunks)


@quick
@given(payloads, st.integers(0, 200), payloads, cuts)
def test_a_session_cut_anywhere_delivers_nothing_wrong_and_the_next_one_works(old, cut, new, sizes):
    first = (wire.MARKER + b"f" * wire.NONCE_BYTES + framed(1, old))[:cut]
    frames = decode(first + wire.MARKER + NONCE + framed(2, new), sizes)
    restart = frames.index((wire.SYNC, 0, NONCE))
    assert old.startswith(b"".join(frame[2] for frame in frames[:restart] if frame[0] != wire.SYNC))
    assert b"".join(frame[2] for frame in frames[restart + 1 :]) == new


@quick
@given(st.binary(max_size=200), cuts)
def test_noise_does_not_hide_the_next_session(noise, sizes):
    raw = wire.MARKER + b"f" * wire.NONCE_BYTES + noise + wire.MARKER + NONCE + framed(7, b"hello")
    assert decode(raw, sizes)[-2:] == [(wire.SYNC, 0, NONCE), (wire.DATA, 7, b"hello")]

"""The tree against the recursive definition in RFC 9162, and the parsers against any input."""

import hashlib
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade_auditd import clock
from stockade_evidence import entry, merkle
from stockade_evidence.checkpoint import Checkpoint, InclusionProof
from stockade_evidence.errors import UnknownSignerError, VerificationError
from stockade_evidence.keys import KeyChain, Trust, rotation_text
from stockade_evidence.note import Note, Signer, VerifierKey, sign_note
from stockade_evidence.sequences import Sequences

LEAVES = [merkle.leaf_hash(b"%d" % n) for n in range(70)]
SIGNERS = Signer.generate_pair("example.test/log")
KEYS = tuple(signer.key for signer in SIGNERS)
NOTE = sign_note(Checkpoint("example.test/log/org_a", 7, LEAVES[0]).text, SIGNERS)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def tree_hash(leaves):
    if len(leaves) == 1:
        return LEAVES[leaves[0]]
    half = max(1 << n for n in range(8) if 1 << n < len(leaves))
    return hashlib.sha256(b"\x01" + tree_hash(leaves[:half]) + tree_hash(leaves[half:])).digest()


def spoiled(proof):
    yield [*proof, LEAVES[0]]
    for at, digest in enumerate(proof):
        yield proof[:at] + proof[at + 1 :]
        yield [*proof[:at], bytes([digest[0] ^ 1]) + digest[1:], *proof[at + 1 :]]


def test_the_frontier_gives_the_root_of_the_definition_and_survives_storage():
    frontier = merkle.Frontier()
    assert frontier.root() == hashlib.sha256(b"").digest()
    for size, leaf in enumerate(LEAVES, 1):
        frontier = merkle.Frontier(frontier.size, frontier.pack())
        frontier.append(leaf)
        assert frontier.root() == tree_hash(range(size))


@given(st.integers(1, 70), st.integers(1, 70))
def test_a_true_proof_passes_and_every_spoiled_one_fails(a, b):
    old, size = sorted((a, b))
    root, old_root = tree_hash(range(size)), tree_hash(range(old))
    inclusion = [tree_hash(part) for part in merkle.inclusion_path(old - 1, size)]
    consistency = [tree_hash(part) for part in merkle.consistency_path(old, size)]
    merkle.verify_inclusion(LEAVES[old - 1], old - 1, size, inclusion, root)
    merkle.verify_consistency(old, size, consistency, old_root, root)
    for proof in spoiled(inclusion):
        with pytest.raises(VerificationError):
            merkle.verify_inclusion(LEAVES[old - 1], old - 1, size, proof, root)
    for proof in spoiled(consistency):
        with pytest.raises(VerificationError):
            merkle.verify_consistency(old, size, proof, old_root, root)
    with pytest.raises(VerificationError):
        merkle.verify_consistency(old, size, consistency, merkle.EMPTY_ROOT, root)


@pytest.mark.parametrize("key", KEYS, ids=lambda key: key.algorithm)
def test_either_key_alone_verifies_a_checkpoint(key):
    assert Note.parse(NOTE).verify([VerifierKey.parse(str(key))]) == [key]
    with pytest.raises(VerificationError, match="is wrong"):
        Note.parse(NOTE.replace("\n7\n", "\n8\n")).verify([key])


def test_unknown_signers_are_ignored_but_never_enough():
    strangers = [signer for n in range(10) for signer in Signer.generate_pair(f"witness{n}")]
    cosigned = Note.parse(sign_note("text\n", [*strangers, SIGNERS[0]]))
    assert cosigned.verify(KEYS) == [KEYS[0]]
    with pytest.raises(UnknownSignerError):
        cosigned.verify([KEYS[1]])


@given(st.integers(0, len(NOTE) - 1), st.text(max_size=3))
def test_no_edit_of_a_note_passes_for_another_checkpoint(at, text):
    try:
        found, trusted = Trust(KEYS).check_checkpoint(NOTE[:at] + text + NOTE[at + 1 :], KeyChain(KEYS, ()))
    except VerificationError:
        return
    assert (found, trusted) == (Checkpoint.of(NOTE), True)


@pytest.mark.parametrize("parse", [Note.parse, VerifierKey.parse, Checkpoint.of, InclusionProof.parse])
@given(text=st.text() | st.text("ab+=\n\u2014 0"))
def test_junk_is_refused_with_the_one_error(parse, text):
    with pytest.raises(VerificationError):
        Checkpoint.of(parse(text).text)


def test_an_offline_proof_reads_back_as_it_was_written():
    note = sign_note(Checkpoint("example.test/log/org_a", 7, tree_hash(range(7))).text, SIGNERS)
    proof = InclusionProof(3, tuple(tree_hash(part) for part in merkle.inclusion_path(3, 7)), note)
    assert InclusionProof.parse(str(proof)) == proof
    proof.verify(LEAVES[3])
    with pytest.raises(VerificationError):
        proof.verify(LEAVES[4])


def test_a_rotation_counts_only_if_a_trusted_key_of_the_same_name_signed_it():
    successors = Signer.generate_pair("example.test/log")
    keys = tuple(signer.key for signer in successors)
    note = sign_note(Checkpoint.of(NOTE).text, successors)
    assert Trust(KEYS).check(note, KeyChain(keys, (sign_note(rotation_text(keys), SIGNERS),)))
    other_install = Signer.generate_pair("other.test/log")
    for signers in (successors, other_install):
        with pytest.raises(VerificationError, match="another key"):
            Trust((*KEYS, other_install[0].key)).check(
                note, KeyChain(keys, (sign_note(rotation_text(keys), signers),))
            )


def test_one_installs_key_cannot_vouch_for_anothers_log():
    other = Signer.generate_pair("other.test/log")
    with pytest.raises(VerificationError, match="cannot sign for"):
        Trust((*KEYS, other[0].key)).check_checkpoint(
            sign_note(Checkpoint.of(NOTE).text, other), KeyChain((), ())
        )


@given(JSON)
def test_any_details_survive_the_line_format(details):
    event = {
        "event_id": "1",
        "occurred_at": "t",
        "retention": {"class": "c", "expires_at": None},
        "details": details,
    }
    body, salt = entry.canonical(event), bytes(entry.SALT_SIZE)
    header = entry.make_header(event, entry.body_digest(salt, body), "hostd/1", 1, "t")
    whole = entry.Entry.check(entry.parse_object(entry.make_line(4, header, salt, body).decode()))
    erased = entry.Entry.check(entry.parse_object(entry.make_line(4, header, None, None).decode()))
    assert (whole.event, erased.event) == (event, None)
    assert whole.leaf == erased.leaf == merkle.leaf_hash(header)


@given(st.dictionaries(st.sampled_from(["index", "header", "salt", "erased", "leaf_hash"]), JSON))
def test_a_malformed_entry_is_refused_with_the_one_error(place):
    with pytest.raises(VerificationError):
        entry.Entry.check({"log": place})


@given(st.lists(st.integers(1, 30)))
def test_gaps_and_repeats_are_found_in_any_order_of_arrival(numbers):
    sequences = Sequences()
    fresh = [sequences.add("hostd/1", number, at, "id") for at, number in enumerate(numbers)]
    assert fresh == [number not in numbers[:at] for at, number in enumerate(numbers)]
    missing = {number for gap in sequences.gaps() for number in range(gap.first, gap.last + 1)}
    assert missing == set(range(1, max(numbers, default=0))) - set(numbers)


@given(st.integers(0, clock.LAST_MS))
def test_auditd_and_the_verifier_write_a_time_alike(ms):
    assert clock.format_ms(ms) == entry.format_time(clock.from_ms(ms))
    assert clock.to_ms(datetime.fromisoformat(clock.format_ms(ms)).astimezone(UTC)) == ms

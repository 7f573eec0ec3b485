"""Policies, and what the verifier says is fixed."""

from datetime import UTC, datetime, timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric import mldsa
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from stockade.cli.audit import app
from stockade_auditd.witnesses.cosignatures import MAX_WITNESSES, Cosignatures
from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.entry import format_time
from stockade_evidence.errors import VerificationError
from stockade_evidence.pack import verify_pack
from stockade_evidence.witnessing.checking import verify_witnessed_export
from stockade_evidence.witnessing.cosignature import WitnessKey, signature_line
from stockade_evidence.witnessing.dating import Dating, Sighting
from stockade_evidence.witnessing.policy import Policy
from stockade_evidence.witnessing.protocol import key_for_witnesses
from stockade_services.errors import Exhausted, InvalidArgument
from tests.auditd.logbook import ORG, event
from tests.evidence.story import DAY, END, NOON, at, good_day, make_pack, open_install
from tests.witnesses.rig import cosign, cosigner, export, policy, serving

X, Y, Z = (cosigner(f"{name}.test") for name in "xyz")
HOUR = timedelta(hours=1)
LISTED = f"witness x {X.key}\nwitness y {Y.key} https://y.test\nwitness z {Z.key}\n"


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("", "no line `quorum"),
        ("quorum x\nquorum y", "line 5.*quorum already"),
        ("quorum later\ngroup later any x", "no earlier line defines"),
        ("group g 3 x y\nquorum g", "from 1 to 2"),
        ("group g 0 x y\nquorum g", "from 1 to 2"),
        ("group g 2 x x\nquorum g", "count twice"),
        ("group g any x\ngroup h 2 g x\nquorum h", "count twice"),
        pytest.param(
            f"witness again {WitnessKey('again', X.key.material)}\nquorum x", "count twice", id="one key"
        ),
        ("group g any none\nquorum g", "no earlier line defines"),
        ("group x any y\nquorum x", "is taken"),
        ("quorum x y", "none of"),
        pytest.param(f"log {X.key}\nquorum x", "neither Ed25519", id="a witness as the log"),
    ],
)
def test_a_policy_that_is_wrong_is_refused_with_the_cause(rest, cause):
    with pytest.raises(VerificationError, match=cause):
        Policy.parse(LISTED + rest)


NESTED = Policy.parse(f"# ours\n{LISTED}\n\tgroup outside any y z \ngroup both all x outside\nquorum both\n")
SEEN = st.lists(st.builds(Sighting, st.integers(1, 9), st.integers(0, 50).map(at)), max_size=4)


@given(st.fixed_dictionaries(dict.fromkeys("xyz", SEEN)))
def test_an_entry_is_fixed_from_when_a_quorum_had_seen_it(sightings):
    def fixed(index, when):
        saw = {name for name, seen in sightings.items() if any(n > index and t <= when for n, t in seen)}
        return "x" in saw and bool(saw & {"y", "z"})

    dating = Dating(NESTED, sightings)
    assert dating.entries == sum(fixed(index, at(50)) for index in range(9))
    for index in range(dating.entries):
        dating.see(index, format_time(at(0)))
        assert dating.facts()["longest_wait_seconds"] == next(s for s in range(51) if fixed(index, at(s)))


async def grown(logbook):
    """An entry each hour. x cosigns ten minutes after the first three, and y after the first two."""
    for hour in range(4):
        await logbook.live(event(at=NOON + hour * HOUR))
        for witness in (X, Y)[: max(0, 3 - hour)]:
            await cosign(logbook, witness, NOON + hour * HOUR + HOUR / 6)


async def test_history_is_fixed_as_far_as_the_quorum_has_cosigned(logbook, tmp_path):
    await grown(logbook)
    out, trust = await export(logbook, tmp_path / "out"), await logbook.trust()

    def dated(*keys, needed="all"):
        report = verify_witnessed_export(out, trust, policy(*keys, needed=needed))
        facts = report.facts.get("witnessed", {}).get(report.origin, {})
        return [fault.code for fault in report.faults] or (facts["fixed_entries"], facts["fixed_until"])

    assert dated(X.key) == dated(X.key, Y.key, needed=1) == (3, format_time(NOON + HOUR * 13 / 6))
    assert (
        dated(X.key, Y.key) == dated(X.key, Y.key, Z.key, needed=2) == (2, format_time(NOON + HOUR * 7 / 6))
    )
    assert dated(Z.key) == dated(X.key, Z.key) == dated(cosigner("x.test").key) == ["unwitnessed"]

    old = Checkpoint(logbook.auditd.notary.origin(ORG), 3, await logbook.auditd.trees.root(ORG, 3))
    await cosign(logbook, X, note=(await logbook.auditd.notary.sign(old.text)).note)
    await export(logbook, out)
    assert dated(X.key) == (3, format_time(NOON + 3 * HOUR)), "a fresh date on an old checkpoint"

    lines = (out / "cosignatures.jsonl").read_text()
    for changed in (lines.replace("\\n2\\n", "\\n4\\n"), lines + "{}\n"):
        (out / "cosignatures.jsonl").write_text(changed)
        assert dated(X.key) == ["cosignature"]


async def test_the_command_takes_a_policy_as_people_save_it_and_trusts_its_log_line(logbook, tmp_path):
    await grown(logbook)
    out, notary = await export(logbook, tmp_path / "out"), logbook.auditd.notary
    log = key_for_witnesses(notary.origin(ORG), (await notary.chain()).keys)

    def verify(text):
        (tmp_path / "policy").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
        return CliRunner().invoke(app, ["verify", str(out), "--policy", str(tmp_path / "policy")])

    done = verify(f"log {log}\n{LISTED}quorum x\n")
    assert done.exit_code == 0 and f"fixed up to {format_time(NOON + HOUR * 13 / 6)}" in done.output
    assert "longer than 0:10:00" in done.output
    assert [verify(f"{LISTED}quorum {name}\n").exit_code for name in "xzq"] == [3, 1, 2]


async def test_a_pack_carries_its_periods_cosignatures_with_proofs(logbook, tmp_path):
    await logbook.live(*good_day().values())
    await cosign(logbook, X, NOON + HOUR)
    await logbook.live(event(at=NOON + DAY), event(at=END + HOUR))
    await cosign(logbook, Y, END + 2 * HOUR)
    pack, trust = await make_pack(logbook, tmp_path / "pack"), await logbook.trust()

    def dated(witness):
        report = verify_pack(pack, trust, policy=policy(witness.key))
        assert report.verdict == "verified"
        assert report.facts["witnessed"][logbook.auditd.notary.origin("platform")]["fixed_until"] is None
        return report.facts["witnessed"][report.origin]

    assert (dated(X)["fixed_until"], dated(X)["whole_period"]) == (format_time(NOON + HOUR), False)
    assert (
        dated(Y)["whole_period"] and dated(Y)["longest_wait_seconds"] == (3 * DAY + 2 * HOUR).total_seconds()
    )
    assert [f.code for f in verify_pack(pack, trust, policy=policy(Z.key)).faults] == ["unwitnessed"]

    forked = (
        await logbook.auditd.notary.sign(Checkpoint(logbook.auditd.notary.origin(ORG), 3, bytes(32)).text)
    ).note
    await Cosignatures(logbook.auditd)._keep(
        Checkpoint.of(forked), Z.key, forked + Z.cosign(forked, END), True
    )
    again = await make_pack(logbook, tmp_path / "again")
    assert [f.code for f in verify_pack(again, trust, policy=policy(Z.key)).faults] == ["rewritten"]


async def test_a_pack_that_ends_now_is_cosigned_as_it_is_made(tmp_path):
    async with open_install(tmp_path / "home") as logbook:
        trust = await logbook.trust()
    with serving(tmp_path / "witness", trust) as served:
        async with open_install(
            tmp_path / "home", witnesses=[{"key": str(served.key), "url": served.url}]
        ) as logbook:
            await logbook.live(*good_day().values())
            pack = await make_pack(logbook, tmp_path / "pack", end=datetime.now(UTC) + DAY)
    report = verify_pack(pack, trust, policy=policy(served.key))
    assert [facts["whole_period"] for facts in report.facts["witnessed"].values()] == [True, True]


async def test_only_cosignatures_of_this_log_are_kept_and_their_room_is_bounded(any_book):
    kept, origin = Cosignatures(any_book.auditd), any_book.auditd.notary.origin(ORG)
    for minutes in range(0, 180, 20):
        await any_book.add(event())
        await cosign(any_book, X, NOON + timedelta(minutes=minutes))
    for hours in range(3, 9):
        await cosign(any_book, X, NOON + hours * HOUR)
    await cosign(any_book, X, NOON)
    assert [row.size async for page in kept.pages(origin) for row in page] == [1, 4, 7, 9, 9]
    note, other = (
        (await any_book.auditd.notary.checkpoint(ORG)).note,
        (await any_book.auditd.notary.checkpoint("platform")).note,
    )
    for cause, given_note in {
        "not a checkpoint of this log": other + X.cosign(other, NOON),
        "no dated cosignature": note + Y.cosign(note, NOON),
        "is wrong": note + X.cosign(other, NOON),
        "dated ahead": note + X.cosign(note, datetime.now(UTC) + HOUR),
    }.items():
        with pytest.raises(InvalidArgument, match=cause):
            await kept.add(ORG, X.key, given_note)
    for number in range(MAX_WITNESSES - 1):
        await cosign(any_book, cosigner(f"w{number}"))
    with pytest.raises(Exhausted):
        await cosign(any_book, Z)


def test_an_ml_dsa_cosignature_is_over_the_message_of_the_specification():
    private, root = mldsa.MLDSA44PrivateKey.generate(), bytes(range(32))
    key = WitnessKey.parse(str(WitnessKey("w", b"\x06" + private.public_key().public_bytes_raw())))
    message = b"subtree/v1\n\0\x01w" + (9).to_bytes(8) + b"\x03log" + bytes(8) + (5).to_bytes(8) + root
    line = signature_line("w", key.id + (9).to_bytes(8) + private.sign(message))
    assert key.cosigned_at(f"{Checkpoint('log', 5, root).text}\n{line}") == datetime.fromtimestamp(9, UTC)
    with pytest.raises(VerificationError, match="is wrong"):
        key.cosigned_at(f"{Checkpoint('log', 6, root).text}\n{line}")

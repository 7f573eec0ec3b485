"""Each way of changing an export fails, and names the event where one can be named."""

import json
import shutil

import pytest

from stockade_evidence import entry, merkle
from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.export import verify_export
from stockade_evidence.keys import KeyChain, Trust, load_keys, pin
from stockade_evidence.note import Signer, sign_note
from stockade_evidence.watch import Witness
from tests.auditd.logbook import ORG, caller, event, open_logbook, read_lines, write_lines


@pytest.fixture
async def exported(book, tmp_path):
    await book.add(*(event(resource=f"sbx{n}") for n in range(9)))
    return await book.export(tmp_path / "out")


def rehash(line):
    """Make a changed line agree with itself again."""
    place = line["log"]
    body = entry.canonical({name: value for name, value in line.items() if name != "log"})
    place["header"]["body_sha256"] = entry.body_digest(bytes.fromhex(place["salt"]), body)
    place["leaf_hash"] = merkle.leaf_hash(entry.canonical(place["header"])).hex()


def checkpoint_text(origin, lines):
    tree = merkle.Frontier()
    for line in lines:
        tree.append(bytes.fromhex(line["log"]["leaf_hash"]))
    return Checkpoint(origin, tree.size, tree.root()).text


CHANGES = {
    "edit": (lambda lines: lines[4]["actor"].update(subject="someone else"), "altered", 4),
    "add a field": (lambda lines: lines[4].update(approved=True), "altered", 4),
    "add a field to its place": (lambda lines: lines[4]["log"].update(approved=True), "altered", 4),
    "edit a header": (lambda lines: lines[4]["log"]["header"].update(sequence=9), "altered", 4),
    "drop": (lambda lines: lines.pop(4), "out_of_place", 4),
    "drop the first": (lambda lines: lines.pop(0), "out_of_place", 0),
    "reorder": (lambda lines: lines.insert(2, lines.pop(6)), "out_of_place", 2),
    "insert": (lambda lines: lines.insert(5, lines[4]), "out_of_place", 5),
    "append": (lambda lines: lines.append(lines[0] | {"log": lines[0]["log"] | {"index": 9}}), "unsigned", 9),
}


@pytest.mark.parametrize("name", CHANGES)
async def test_a_change_fails_and_names_the_first_bad_event(book, exported, name):
    change, code, at = CHANGES[name]
    lines = read_lines(exported)
    change(lines)
    write_lines(exported, lines)
    (fault,) = verify_export(exported, await book.trust()).faults
    assert (fault.code, fault.line, fault.event_id) == (code, at + 1, lines[at]["event_id"])


async def test_truncation_fails_wherever_it_falls(book, exported):
    path, trust = exported / "events.jsonl", await book.trust()
    whole = path.read_bytes()
    for length in (0, 10, whole.index(b"\n") + 1, whole.rindex(b"\n", 0, -1) + 1, len(whole) - 2):
        path.write_bytes(whole[:length])
        assert verify_export(exported, trust).faults[0].code in ("truncated", "altered")
    for name in ("events.jsonl", "checkpoint"):
        (exported / name).unlink()
        assert verify_export(exported, trust).verdict == "failed"


async def test_no_flipped_byte_in_any_file_passes(book, exported):
    trust = await book.trust()
    for name, positions in (("events.jsonl", range(0, 1000, 7)), ("checkpoint", range(80))):
        path = exported / name
        whole = path.read_bytes()
        for at in positions:
            path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
            assert verify_export(exported, trust).verdict == "failed", (name, at)
        path.write_bytes(whole)


async def test_a_repeated_key_cannot_show_a_reader_another_value(book, exported):
    path = exported / "events.jsonl"
    path.write_text(path.read_text().replace('{"action"', '{"event":"harmless","action"', 1))
    assert "repeated" in verify_export(exported, await book.trust()).faults[0].message


async def test_an_edit_with_its_hashes_mended_fails_on_the_root(book, exported):
    lines = read_lines(exported)
    lines[4]["actor"]["subject"] = "someone else"
    rehash(lines[4])
    write_lines(exported, lines)
    assert [fault.code for fault in verify_export(exported, await book.trust()).faults] == ["wrong_root"]


async def test_a_history_signed_again_fails_against_an_earlier_checkpoint(book, exported):
    earlier, trust = (exported / "checkpoint").read_text(), await book.trust()
    await book.add(event())
    lines = read_lines(await book.export(exported))
    assert verify_export(exported, trust, since=earlier).verdict == "verified"
    lines[4]["actor"]["subject"] = "someone else"
    rehash(lines[4])
    for rewritten in (lines, lines[:4]):
        write_lines(exported, rewritten)
        signed = await book.auditd.notary.sign(checkpoint_text(book.auditd.notary.origin(ORG), rewritten))
        (exported / "checkpoint").write_text(signed.note)
        assert verify_export(exported, trust).verdict == "verified"  # The key's holder can always do this.
        assert [fault.code for fault in verify_export(exported, trust, since=earlier).faults] == ["rewritten"]
    other_log = (await book.auditd.notary.checkpoint("org_other")).note
    assert verify_export(exported, trust, since=other_log).faults[0].code == "other_log"


async def test_only_a_key_from_elsewhere_authenticates(book, exported, tmp_path):
    assert verify_export(exported, Trust.load()).verdict == "unauthenticated"
    assert verify_export(exported, Trust.load(home=tmp_path / "home")).verdict == "verified"
    for key in load_keys(str(exported / "log.pub")):
        assert verify_export(exported, Trust.load([str(key)])).verdict == "verified"
    stranger = str(Signer.generate_pair("other.test")[0].key)
    assert verify_export(exported, Trust.load([stranger], tmp_path / "home")).verdict == "failed"
    pin(load_keys(str(exported / "log.pub")))
    assert verify_export(exported, Trust.load()).verdict == "verified"


@pytest.mark.parametrize(("same_name", "verdict"), [(True, "failed"), (False, "unauthenticated")])
async def test_an_export_under_a_fresh_key_never_verifies(book, exported, tmp_path, same_name, verdict):
    signers = Signer.generate_pair((await book.trust()).keys[0].name if same_name else "other.test")
    text = checkpoint_text(f"{signers[0].key.name}/{ORG}", read_lines(exported))
    (exported / "checkpoint").write_text(sign_note(text, signers))
    (exported / "log.pub").write_text(f"{signers[0].key}\n")
    assert verify_export(exported, Trust.load(home=tmp_path / "home")).verdict == verdict


async def test_a_pinned_key_leads_through_rotations_and_old_keys_are_destroyed(book, exported, tmp_path):
    first = await book.trust()
    for _ in range(2):
        await book.auditd.notary.rotate(caller(actor_type="operator"))
    later = await book.export(tmp_path / "later")
    assert not set(KeyChain.read(later).keys) & set(first.keys)
    assert verify_export(later, first, since=(exported / "checkpoint").read_text()).verdict == "verified"
    assert verify_export(exported, Trust.load(home=tmp_path / "home")).verdict == "verified"
    assert await book.sql("SELECT generation FROM audit_signing_keys WHERE sealed_private IS NOT NULL") == [
        (3,)
    ]
    assert len(await book.events("platform", events=["audit.key_rotated"])) == 2
    (later / "rotations.txt").unlink()
    assert verify_export(later, first).verdict == "failed"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_files_saved_on_windows_still_verify(book, exported, encoding):
    await book.auditd.notary.rotate(caller())
    for path in (await book.export(exported)).iterdir():
        path.write_bytes((path.read_text() + "\n").replace("\n", "\r\n").encode(encoding))
    assert verify_export(exported, Trust.load([str(exported / "log.pub")])).verdict == "verified"


async def test_a_gap_or_a_repeat_in_a_producers_numbers_is_reported(book, exported):
    after_gap, repeat = event(), event()
    await book.auditd.appender.submit("netd/1", [(1, event()), (4, after_gap), (4, repeat)])
    faults = verify_export(await book.export(exported), await book.trust()).faults
    assert [(fault.code, fault.event_id) for fault in faults] == [
        ("sequence_gap", after_gap.event_id),
        ("sequence_repeated", repeat.event_id),
    ]
    assert "events 2 to 3 of the producer netd/1" in faults[0].message


async def test_a_witness_follows_growth_and_raises_an_alarm_on_a_restored_database(tmp_path):
    async def observe(book):
        head = await book.auditd.notary.checkpoint(ORG)
        sizes = range(1, head.checkpoint.size + 1)
        proofs = {old: await book.auditd.trees.consistency(ORG, old, head.checkpoint.size) for old in sizes}
        witness = Witness(tmp_path / "kept", await book.trust())
        return witness.observe(head.note, head.chain, lambda old, _: proofs[old])

    async with open_logbook(tmp_path / "home") as book:
        assert (await observe(book)).verdict == "verified"
        await book.add(event(), event(), event())
        assert (await observe(book)).verdict == "verified"
    shutil.copytree(tmp_path / "home", tmp_path / "backup")
    async with open_logbook(tmp_path / "home") as book:
        await book.add(event(), event())
        assert (await observe(book)).facts == {"entries": 5, "extends": 3}
    kept = (tmp_path / "kept/checkpoint").read_text()
    async with open_logbook(tmp_path / "backup") as book:
        for _ in ("shorter", "as long", "longer"):
            report = await observe(book)
            assert report.verdict == "failed"
            await book.add(event(), event())
    assert (tmp_path / "kept/checkpoint").read_text() == kept
    assert [json.loads(path.read_text())["kept"] for path in (tmp_path / "kept").glob("alarm-*")] == [
        kept
    ] * 3

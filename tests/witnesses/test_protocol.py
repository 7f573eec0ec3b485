"""auditd with a witness that is not ours and with ours, and ours against the specification."""

import asyncio
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import sha256
from types import SimpleNamespace

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade_auditd.witnesses.cosignatures import Cosignatures
from stockade_auditd.witnesses.submitting import FAILURES_BEFORE_ALERT
from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.errors import VerificationError
from stockade_evidence.keys import Trust
from stockade_evidence.merkle import EMPTY_ROOT, leaf_hash, node_hash
from stockade_evidence.note import Signer, sign_note
from stockade_evidence.witnessing.checking import verify_witnessed_export
from stockade_evidence.witnessing.cosigning import open_cosigner
from stockade_evidence.witnessing.protocol import AddCheckpoint, key_for_witnesses
from tests.auditd.logbook import ORG, event, open_logbook
from tests.harness.programs import free_port
from tests.witnesses.rig import alerts, cosigner, export, policy, serving, submitter


@pytest.fixture(params=["torchwood", "ours"])
async def witness(request, tmp_path):
    """It knows the org's log and the platform's, of the install in `home`."""
    async with open_logbook(tmp_path / "home", log_name="log.test") as book:
        await book.add(event(), event(), event())
        keys = (await book.auditd.notary.chain()).keys
    if request.param == "ours":
        with serving(tmp_path / "witness", Trust(keys, required=True)) as ours:
            yield ours
        return
    theirs = await asyncio.to_thread(request.getfixturevalue, "litewitness")
    for origin in (f"log.test/{ORG}", "log.test/platform"):
        theirs.control("add-log", origin=origin)
        added = theirs.control("add-key", origin=origin, key=key_for_witnesses(origin, keys))
        assert "does not match" not in added.stderr
    yield theirs


async def test_a_witness_cosigns_a_growing_log_and_refuses_a_rewritten_one(witness, tmp_path):
    shutil.copytree(tmp_path / "home", tmp_path / "fork")
    trusted = policy(witness.key)
    async with open_logbook(tmp_path / "home") as book:
        trust, sending = await book.trust(), submitter(book, witness)
        for more in (0, 1, 9):
            await book.add(*(event() for _ in range(more)), producer="hostd/2")
            await sending.update()
        await book.sql("DELETE FROM audit_cosignatures")  # As a restore does. The witness says where it is.
        await book.add(event(), producer="hostd/2")
        await sending.update()
        await book.add(event(), producer="hostd/2")
        report = verify_witnessed_export(await export(book, tmp_path / "true"), trust, trusted)
        facts = report.facts["witnessed"][report.origin]
        assert (report.verdict, report.facts["entries"], facts["fixed_entries"]) == ("verified", 15, 14)
        assert await alerts(book) == []
    for more in (0, 20):
        async with open_logbook(tmp_path / "fork") as book:
            await book.add(*(event() for _ in range(more)), producer="hostd/2")
            before = len(await alerts(book, ORG))
            await submitter(book, witness, logs=[ORG]).update()
            assert (await alerts(book, ORG))[before:] == ["witness_conflict"]
            forked = await export(book, tmp_path / "forked")
        assert [f.code for f in verify_witnessed_export(forked, trust, trusted).faults] == ["unwitnessed"]
        shutil.copy(tmp_path / "true/cosignatures.jsonl", forked)
        assert verify_witnessed_export(forked, trust, trusted).faults[0].code == "rewritten"


async def test_a_witness_that_is_down_or_signs_with_another_key_raises_an_alert(book, tmp_path):
    await book.add(event())
    down = SimpleNamespace(key=cosigner("down").key, url=f"http://127.0.0.1:{free_port()}")
    with serving(tmp_path / "witness", await book.trust()) as served:
        other = SimpleNamespace(key=cosigner("customer.test").key, url=served.url)
        for count, failing in enumerate((down, other), 1):
            sending = submitter(book, failing, logs=[ORG])
            for _ in range(FAILURES_BEFORE_ALERT + 1):
                await sending.update()
            assert await alerts(book) == ["witness_failing"] * count
        assert [report.origin for report in served.reports] == [book.auditd.notary.origin(ORG)]
    assert await Cosignatures(book.auditd).newest(book.auditd.notary.origin(ORG)) == []


SIGNERS = Signer.generate_pair("log.test")
A, B, C = (leaf_hash(bytes([number])) for number in range(3))


def signed(size, root, origin="log.test/org", signers=SIGNERS):
    return sign_note(Checkpoint(origin, size, root).text, signers)


def test_our_witness_answers_as_the_specification_says(tmp_path):
    with serving(tmp_path, Trust((SIGNERS[0].key,), required=True)) as served, httpx.Client() as http:

        def add(old, proof, note):
            return http.post(f"{served.url}/add-checkpoint", content=str(AddCheckpoint(old, proof, note)))

        monitored = f"{served.url}/{sha256(b'log.test/org').hexdigest()}/checkpoint"
        two = signed(2, node_hash(A, B))
        refused = [
            (404, 0, (), signed(1, A, "other.test/org")),
            (403, 0, (), signed(1, A, signers=Signer.generate_pair("log.test"))),
            (403, 0, (), signed(1, A).replace("\n1\n", "\n2\n")),
            (400, 2, (), signed(1, A)),
            (400, 0, (A,) * 64, signed(1, A)),
            (400, 0, (b"short",), signed(1, A)),
            (409, 1, (B,), two),
            (422, 0, (A,), signed(1, A)),
            (422, 0, (), signed(0, A)),
        ]
        assert [add(*case).status_code for _, *case in refused] == [status for status, *_ in refused]
        assert http.get(monitored).status_code == 404
        assert add(0, (), signed(0, EMPTY_ROOT)).status_code == add(0, (), signed(1, A)).status_code == 200
        behind = add(0, (), two)
        assert (behind.status_code, behind.text) == (409, "1\n")
        assert behind.headers["content-type"] == "text/x.tlog.size"
        assert add(1, (C,), two).status_code == 422
        assert not any(report.faults for report in served.reports), "a wrong proof is no alarm"
        with ThreadPoolExecutor(2) as pool:
            rivals = [(1, (B,), two), (1, (C,), signed(2, node_hash(A, C)))]
            answers = list(pool.map(lambda case: add(*case), rivals))
        assert sorted(answer.status_code for answer in answers) == [200, 409]
        won, lost = (rivals[at][2] for at in ((0, 1) if answers[0].is_success else (1, 0)))
        assert served.key.cosigned_at(won + add(2, (), won).text)
        assert add(2, (), lost).status_code == add(2, (), lost).status_code == 422
        (alarm,) = tmp_path.glob("logs/*/alarm-*.json")
        assert "customer.test" not in alarm.read_text()
        assert http.get(monitored).text.startswith(won) and served.key.cosigned_at(http.get(monitored).text)


def test_a_witness_keeps_its_key_private_and_under_one_name(tmp_path):
    assert open_cosigner(tmp_path, "a.test").key == open_cosigner(tmp_path, "a.test").key
    assert stat.S_IMODE((tmp_path / "witness.key").stat().st_mode) == 0o600
    with pytest.raises(VerificationError, match=r"is the witness a\.test"):
        open_cosigner(tmp_path, "b.test")
    (tmp_path / "witness.key").unlink()
    with pytest.raises(VerificationError, match="is missing"):
        open_cosigner(tmp_path, "a.test")


@given(st.integers(0, 10**17), st.lists(st.binary(min_size=32, max_size=32), max_size=63), st.data())
def test_a_request_reads_back_and_a_changed_one_is_read_as_changed_or_refused(old, proof, data):
    request = AddCheckpoint(old, tuple(proof), sign_note(Checkpoint("log.test/org", 1, A).text, SIGNERS[:1]))
    text = str(request)
    assert AddCheckpoint.parse(text) == request
    at = data.draw(st.integers(0, len(text) - 1))
    changed = text[:at] + data.draw(st.text(max_size=2)) + text[at + 1 :]
    with suppress(VerificationError):
        assert str(AddCheckpoint.parse(changed)) == changed

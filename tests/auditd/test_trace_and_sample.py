import copy
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from stockade_auditd import tracing
from stockade_auditd.sampling import sample
from stockade_evidence.export import verify_export
from stockade_evidence.sample import Draw
from stockade_evidence.trace import verify_trace
from stockade_services.errors import Conflict, InvalidArgument, NotFound
from tests.auditd.logbook import ORG, event

MARCH, APRIL = datetime(2026, 3, 1, tzinfo=UTC), datetime(2026, 4, 1, tzinfo=UTC)


async def add_family(book):
    return await book.add(
        event("sandbox.created", "root"),
        event("snapshot.created", "snap1", kind="snapshot", details={"sandbox_id": "root"}),
        event("sandbox.created", "child", details={"from_snapshot": "snap1"}),
        event("sandbox.created", "stranger"),
        event("sandbox.forked", "child", request_id="req_fork"),
        event("sandbox.created", "leaf", request_id="req_fork", details={"parent_id": "child"}),
        event("snapshot.created", "snap2", kind="snapshot", details={"sandbox_id": "leaf"}),
        event("sandbox.exec", "leaf"),
        event("sandbox.destroyed", "leaf", reason="client_kill"),
        event("deletion.completed", "leaf", details={"deletion_id": "del_1"}),
    )


async def test_every_kind_of_id_leads_to_the_same_execution(any_book):
    events = await add_family(any_book)
    for wanted in ("leaf", "snap2", "req_fork", events[7].event_id, events[6].event_id):
        document = await tracing.trace(any_book.auditd, ORG, wanted)
        summary = document["summary"]
        assert (summary["sandbox_id"], summary["ended"]["reason"]) == ("leaf", "client_kill")
        assert summary["deletion"]["receipt"] == {"deletion_id": "del_1"}
        assert [tuple(each.values()) for each in summary["ancestors"]] == [("child", None), ("root", "snap1")]
        assert "stranger" not in {each["resource"]["id"] for each in document["events"]}
        assert verify_trace(document, await any_book.trust()).verdict == "verified"
    for log, wanted in (
        (ORG, "unknown"),
        (ORG, ""),
        ("org_other", "leaf"),
        ("org_other", events[0].event_id),
    ):
        with pytest.raises(NotFound):
            await tracing.trace(any_book.auditd, log, wanted)


async def test_a_changed_trace_fails(book):
    await add_family(book)
    true = await tracing.trace(book.auditd, ORG, "leaf")
    for change in (
        lambda d: d["summary"]["ended"].update(reason="ttl_expired"),
        lambda d: d["events"][1]["actor"].update(subject="someone else"),
        lambda d: d["events"].append(d["events"][0]),
        lambda d: d["proofs"]["0"].reverse(),
        lambda d: d["proofs"].clear(),
        lambda d: d.update(events=[], summary=None),
        lambda d: d.update(checkpoint=d["checkpoint"].replace("\n10\n", "\n11\n")),
        lambda d: d.update(checkpoint=7),
    ):
        change(document := copy.deepcopy(true))
        assert verify_trace(document, await book.trust()).verdict == "failed"


async def test_a_long_history_keeps_both_ends_and_says_so(book):
    execs = (event() for _ in range(3 * tracing.EVENTS_AT_EACH_END))
    await book.add(event("sandbox.created"), *execs, event("sandbox.destroyed", reason="idle"))
    document = await tracing.trace(book.auditd, ORG, "sbx1")
    assert (document["truncated"], len(document["events"])) == (True, 2 * tracing.EVENTS_AT_EACH_END)
    assert document["summary"]["created_at"] and document["summary"]["ended"]["reason"] == "idle"


async def test_the_same_checkpoint_and_seed_give_the_same_sample_here_and_offline(any_book, tmp_path):
    book = any_book
    await book.add(
        *(event("sandbox.created", f"sbx{n}", at=MARCH + timedelta(days=n - 4)) for n in range(40)), event()
    )
    pinned = (await book.auditd.notary.checkpoint(ORG)).note
    first = await sample(book.auditd, ORG, MARCH, APRIL, 5, "seed", pinned)
    assert (first["population"], len(first["sample"])) == (31, 5)

    await book.add(*(event("sandbox.created", f"late{n}", at=MARCH) for n in range(30)))
    assert await sample(book.auditd, ORG, MARCH, APRIL, 5, "seed", pinned) == first
    assert (await sample(book.auditd, ORG, MARCH, APRIL, 5, "other", pinned))["sample"] != first["sample"]
    assert (await sample(book.auditd, ORG, MARCH, APRIL, 5, "seed"))["population"] == 61
    assert (await sample(book.auditd, ORG, MARCH, APRIL, 99, "seed", pinned))["sample"][:5] == first["sample"]

    draw = Draw(pinned, MARCH, APRIL, 5, "seed")
    directory = await book.export(tmp_path / "out")
    verify_export(directory, await book.trust(), since=pinned, visit=lambda e: draw.offer(e.index, e.event))
    assert draw.document() == first

    with pytest.raises(Conflict):
        await sample(book.auditd, ORG, MARCH, APRIL, 5, "seed", pinned.replace("\n41\n", "\n40\n"))
    for log, start, note in (("org_other", MARCH, pinned), (ORG, APRIL, pinned), (ORG, MARCH, "junk")):
        with pytest.raises(InvalidArgument):
            await sample(book.auditd, log, start, APRIL, 5, "seed", note)


async def test_every_execution_is_about_as_likely_to_be_drawn(book):
    await book.add(*(event("sandbox.created", f"sbx{n}", at=MARCH) for n in range(10)))
    note, events, drawn = (await book.auditd.notary.checkpoint(ORG)).note, await book.events(), Counter()
    for seed in range(1000):
        draw = Draw(note, MARCH, APRIL, 3, str(seed))
        for index, each in enumerate(events):
            draw.offer(index, each)
        drawn.update(row["sandbox_id"] for row in draw.document()["sample"])
    assert len(drawn) == 10 and all(200 < count < 400 for count in drawn.values())

"""Whoever holds the install's key can sign anything. The verifier must still not believe it."""

import gzip
import json
import shutil
import subprocess
import sys
import zipfile

import pytest

from stockade_auditd.evidence import worker
from stockade_auditd.evidence.rendering import Render, files_in
from stockade_evidence import excerpt
from stockade_evidence.assessment import assess
from stockade_evidence.controls.record import Window, moment
from stockade_evidence.entry import PLATFORM_LOG, canonical
from stockade_evidence.excerpt import subtree_line, withheld_line
from stockade_evidence.merkle import Node
from stockade_evidence.pack import manifest_text, verify_pack
from tests.auditd.logbook import ORG, event
from tests.evidence.story import (
    DAY,
    END,
    NOON,
    START,
    execution,
    good_day,
    make_pack,
    on_sandbox,
    open_install,
    platform,
)

OPEN = "open:wide@1"


@pytest.fixture
async def pack(logbook, tmp_path):
    """Of a period in which `egress` fails, by a sandbox that was opened for a time."""
    opened = on_sandbox("sandbox.egress_changed", 9, egress_policy=OPEN)
    await logbook.live(*good_day().values(), opened, *execution("sbx2").values())
    return await make_pack(logbook, tmp_path / "pack", count=1)


async def signed_again(logbook, pack, exports=(), title="pack 2"):
    origin = (pack / "MANIFEST").read_text().splitlines()[1]
    (pack / "MANIFEST").unlink()
    text = manifest_text(origin, files_in(pack)).replace("pack 2", title, 1)
    (pack / "MANIFEST").write_text((await logbook.auditd.notary.sign(text)).note)
    return verify_pack(pack, await logbook.trust(), exports)


def rewrite_records(pack, change):
    """`change` gives a line's replacement. The results are then made to agree with the new records."""
    path = pack / excerpt.FILE
    lines = gzip.decompress(path.read_bytes()).splitlines(keepends=True)
    changed = [change(line, json.loads(line)) or line for line in lines]
    assert changed != lines
    path.write_bytes(gzip.compress(b"".join(changed)))
    old, sample = (json.loads((pack / name).read_text()) for name in ("assessment.json", "sample.json"))
    log = excerpt.log_named_by(old["log"])
    found = assess(path, log, Window(START, END), moment(old["made_at"]), sample["draw"]["event_id"])
    (pack / "assessment.json").write_text(json.dumps(found.document))
    traces = {path.stem: json.loads(path.read_text()) for path in (pack / "traces").iterdir()}
    shutil.rmtree(pack / "traces")
    Render(pack, found.sample, traces, None)()
    return {control["id"]: control["result"] for control in found.document["controls"]}


def left_out(entry):
    return subtree_line(Node(0, 0), bytes.fromhex(entry["log"]["leaf_hash"]))


def withheld(entry):
    return withheld_line(entry["log"]["index"], canonical(entry["log"]["header"]))


def edited(entry):
    return canonical(entry).replace(OPEN.encode(), b"deny-all") + b"\n"


async def test_an_honest_pack_is_recomputed_as_a_directory_or_a_zip(logbook, pack, tmp_path):
    exports = [await logbook.export(tmp_path / log, log) for log in (ORG, PLATFORM_LOG)]
    report = await signed_again(logbook, pack, exports)
    assert (report.faults, report.verdict, report.facts["results"]["egress"]) == ([], "verified", "fail")
    assert {"assessment.json", "sample.json"} < set(report.facts["recomputed"])
    for around in (".", pack.name):
        archive = shutil.make_archive(tmp_path / "zipped", "zip", pack if around == "." else tmp_path, around)
        assert verify_pack(tmp_path / archive, await logbook.trust()).verdict == "verified"
    with zipfile.ZipFile(archive, "a") as opened:
        opened.writestr("../outside", "x")
    assert "no pack does" in verify_pack(tmp_path / archive, await logbook.trust()).faults[0].message


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("assessment.json", '"result": "fail"', '"result": "pass"'),
        ("assessment.json", '"population": 2', '"population": 20'),
        ("assessment.json", '"rules": 1', '"rules": 2'),
        ("assessment.json", '"made_at": "2', '"made_at": "3'),
        ("assessment.json", '"from": "2', '"from": "1'),
        ("assessment.json", '"tls": true', '"tls": false'),
        ("sample.json", '"sandbox_id": "sbx', '"sandbox_id": "sby'),
        ("sample.json", "the period's records", "the reader"),
        ("oscal-assessment-results.json", "not-satisfied", "satisfied"),
        ("fedramp-ksi.json", "Result: fail", "Result: pass"),
        ("index.html", ">fail<", ">pass<"),
    ],
)
async def test_an_edit_that_is_signed_again_fails(logbook, pack, name, old, new):
    text = (pack / name).read_text()
    assert old in text
    (pack / name).write_text(text.replace(old, new))
    assert (await signed_again(logbook, pack)).verdict == "failed"


@pytest.mark.parametrize("hide", [left_out, withheld, edited])
async def test_hiding_a_record_of_the_period_fails_though_the_results_agree(logbook, pack, hide):
    results = rewrite_records(pack, lambda line, entry: OPEN.encode() in line and hide(entry))
    assert results["egress"] != "fail"
    assert {fault.code for fault in (await signed_again(logbook, pack)).faults} == {"records"}


@pytest.mark.parametrize("log", [ORG, PLATFORM_LOG])
async def test_an_export_shows_an_earlier_record_that_was_left_out(logbook, tmp_path, log):
    old = on_sandbox(
        "sandbox.created", -DAY.total_seconds() * 0.9, "sbxold", expires_at=None, persistent=True
    )
    revoked = platform("template.revoked", "gen1", NOON - 3 * DAY)
    await logbook.live(*good_day().values(), old, revoked, event(at=START - DAY / 8))
    pack, hidden = await make_pack(logbook, tmp_path / "pack"), old if log == ORG else revoked
    rewrite_records(pack, lambda _, entry: entry.get("event_id") == hidden.event_id and left_out(entry))
    report = await signed_again(logbook, pack, [await logbook.export(tmp_path / "export", log)])
    assert [(fault.code, fault.event_id) for fault in report.faults] == [("omitted", hidden.event_id)]


async def test_the_platforms_pack_cannot_leave_an_org_out(logbook, tmp_path):
    await logbook.live(*good_day().values(), platform("org.created", ORG))
    pack = await make_pack(logbook, tmp_path / "pack", log=PLATFORM_LOG)
    records = gzip.decompress((pack / excerpt.FILE).read_bytes())
    (pack / excerpt.FILE).write_bytes(gzip.compress(records[: records.rindex(b'{"checkpoint":')]))
    assert f"{ORG} is left out" in (await signed_again(logbook, pack)).faults[0].message


async def test_a_pack_that_is_relabelled_as_one_of_the_first_release_fails(logbook, pack):
    assert (await signed_again(logbook, pack, title="pack 1")).verdict == "failed"
    (pack / excerpt.FILE).unlink()
    assert (await signed_again(logbook, pack)).verdict == "failed"
    assessment = json.loads((pack / "assessment.json").read_text())
    del assessment["rules"]
    (pack / "assessment.json").write_text(json.dumps(assessment))
    (fault,) = (await signed_again(logbook, pack, title="pack 1")).faults
    assert "made to be recomputed" in fault.message


async def test_a_period_has_one_default_sample_and_a_pack_lists_the_draws_before_it(logbook, tmp_path):
    await logbook.live(*(made for n in range(20) for made in execution(f"sbx{n}").values()))
    samples = []
    for number, seed in enumerate(["", "mine", "", ""]):
        await logbook.add(event(), event(org=f"org_new{number}"))
        pack = await make_pack(logbook, tmp_path / str(number), count=3, seed=seed)
        samples.append(json.loads((pack / "sample.json").read_text()))
    assert samples[0]["sample"] == samples[2]["sample"] == samples[3]["sample"]
    assert [draw["seed"] for draw in samples[3]["earlier_draws"]] == ["the default", "mine", "the default"]
    assert (samples[1]["seed"], samples[1]["seed_chosen_by"]) == ("mine", "whoever asked for this pack")


async def test_a_trace_names_every_policy_also_from_the_middle_of_a_long_life(logbook, tmp_path):
    def noise(first):
        return [on_sandbox("sandbox.exec", first + n / 100) for n in range(260)]

    changes = [
        on_sandbox("sandbox.egress_changed", 20 + n, egress_policy=p)
        for n, p in enumerate([OPEN, "deny-all"])
    ]
    life = execution()
    await logbook.live(life.pop("created"))
    await logbook.add(*noise(10), *changes, *noise(30))
    pack = await make_pack(logbook, tmp_path / "pack")
    trace = json.loads((pack / "traces/sbx1.json").read_text())
    assert trace["truncated"]
    assert [step["policy"] for step in trace["summary"]["egress_policies"]] == ["deny-all", OPEN, "deny-all"]
    assert f"deny-all, then {OPEN}, then deny-all" in (pack / "index.html").read_text()


async def test_a_pack_from_the_worker_process_is_recomputed_with_no_server_code(
    tmp_path, database_url, monkeypatch
):
    monkeypatch.setattr(worker, "LARGE_ENTRIES", 0)
    async with open_install(tmp_path / "home", database_url=database_url) as logbook:
        await logbook.live(*good_day().values())
        pack = await make_pack(logbook, tmp_path / "pack")
    program = """
import sys
from pathlib import Path
sys.modules |= dict.fromkeys("grpc google sqlalchemy jinja2 stockade stockade_services".split())
from stockade_evidence.keys import Trust
from stockade_evidence.pack import verify_pack
report = verify_pack(Path(sys.argv[1]), Trust.load([sys.argv[2]]))
print(report.verdict, report.facts["results"]["isolation"])
"""
    done = subprocess.run(
        [sys.executable, "-c", program, pack, tmp_path / "home/log.pub"], capture_output=True
    )
    assert done.stdout.split() == [b"verified", b"pass"], done.stderr

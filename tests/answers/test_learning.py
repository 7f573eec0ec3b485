"""`import` and `review`, through the command."""

import json
from pathlib import Path

import openpyxl
import pytest
from typer.testing import CliRunner

from stockade import InvalidRequest
from stockade.answers import library, meaning
from stockade.answers.records import Records
from stockade.cli import answers
from tests.answers.install import AT_REST, FIPS, NOW, TEXT, healthy, read_csv, unencrypted, write_csv

TAMPERED = "Can audit logs be tampered with?"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(answers, "_today", NOW.date)

    def invoke(*arguments, facts=None, keys=""):
        records = Records(lambda *_: facts or healthy(), library.BUNDLED, now=NOW)
        monkeypatch.setattr(answers, "_records", lambda *_: records)
        return CliRunner().invoke(answers.app, list(map(str, arguments)), keys, catch_exceptions=False)

    return invoke


def sheet(*rows, name="q.csv"):
    return write_csv(Path(name), *rows)


def answered(run, path, **more):
    run("fill", path, "--out", "out.csv", **more)
    return [row[1:] for row in read_csv(Path("out.csv").read_bytes())]


def test_a_blank_copy_of_an_imported_sheet_fills_as_it_was(run):
    done = [
        ["Do you have a clean desk policy?", "Yes", "Since 2019.\nSee: #4"],
        ["If so, how often is it reviewed?", "Yearly", ""],
        ["Do you have a travel policy?", "No", ""],
        ["If so, how often is it reviewed?", "N/A", ""],
        ["Where are your servers hosted?", "AWS", "Two regions"],
        ["Do you have a SOC 2 Type II report?", "Yes, by a firm", ""],
        ["Do you keep any card numbers?", "No numbers are kept", ""],
    ]
    for _ in range(2):
        assert json.loads(run("import", sheet(*done, name="old.csv"), "--json").stdout)["imported"] == 7
    filled = answered(run, sheet(*(row[0] for row in done)))
    assert [[*row, ""][:2] for row in filled] == [row[1:] for row in done]
    learned = [answer for answer in library.load(answers.OWN_LIBRARY) if answer.origin]
    assert [(answer.source, answer.source_date) for answer in learned] == [("old.csv", NOW.date())] * 7
    assert answered(run, sheet("Do you have a fire drill?", done[1][0])) == [[], []]


def test_an_older_sheet_does_not_replace_a_later_answer(run):
    run("import", sheet(["Do you have a clean desk policy?", "Yes"]))
    run("import", sheet(["Do you have a clean desk policy?", "No"]), "--date", "2021-01-01")
    assert answered(run, sheet("Do you have a clean desk policy?")) == [["Yes"]]


def test_an_imported_answer_that_the_records_contradict_is_flagged_and_not_filled(run):
    done = [[AT_REST, "Yes"], [FIPS, "Yes"], ["Is client data encrypted at rest?", "Yes"]]
    done += [["Do you encrypt stored data?", "No"], ["Are workloads ephemeral?", "Yes"]]
    flagged = json.loads(run("import", sheet(*done), "--json", facts=unencrypted()).stdout)["flagged"]
    assert [row["question"] for row in flagged] == [row[0] for row in done[:3]]
    blank = sheet(*(row[0] for row in done))
    assert answered(run, blank, facts=unencrypted()) == [[], [], [], ["No"], ["Yes"]]
    assert answered(run, blank) == [["Yes"], [], ["Yes"], [], ["Yes"]]
    assert run("verify").exit_code == 1


def test_keys_accept_flip_edit_and_skip_and_what_is_confirmed_is_still_checked(run):
    path = sheet(
        "Is client data encrypted at rest?", TAMPERED, "Is the office locked at night?", "Is tea free?"
    )
    before = run("fill", path).stderr.splitlines()[-1]
    assert before == "4 questions: 0 filled, 4 to review, 0 for the company, 0 false here."
    run("review", path, keys="\na\nf\ne\ny\nBy a guard.\ns\n")
    rest = [["No", TEXT["log-integrity"]], ["Yes", "By a guard."], []]
    assert answered(run, path) == [["Yes", TEXT["encryption-at-rest"]], *rest]
    assert answered(run, path, facts=unencrypted()) == [[], *rest]


def test_a_review_that_is_cut_short_keeps_what_was_confirmed(run):
    run("review", path := sheet(TAMPERED, "Is tea free?"), keys="f\n")
    assert answered(run, path) == [["No", TEXT["log-integrity"]], []]


def decide(**cells):
    book = openpyxl.load_workbook("review.xlsx")
    for name, value in cells.items():
        book.active[name] = value
    book.save("review.xlsx")


def test_a_review_sheet_does_the_same_and_one_fault_changes_nothing(run):
    path = sheet("Is client data encrypted at rest?", TAMPERED, "=Is the office locked?", "Is tea free?")
    run("review", path, "--export", "review.xlsx")
    assert openpyxl.load_workbook("review.xlsx").active["B4"].data_type == "s"
    decide(D2="accept", D3="Flip", E4="Yes", F4="By a guard.", D5="accept")
    with pytest.raises(InvalidRequest, match=r"Row 5 .* not there"):
        run("review", path, "--apply", "review.xlsx")
    assert answered(run, path) == [[]] * 4
    decide(D5="skip")
    for _ in range(2):
        run("review", path, "--apply", "review.xlsx")
    expected = [
        ["Yes", TEXT["encryption-at-rest"]],
        ["No", TEXT["log-integrity"]],
        ["Yes", "By a guard."],
        [],
    ]
    assert answered(run, path) == expected


@pytest.mark.parametrize(("cells", "cause"), [({"C2": "No."}, "rewritten"), ({"B2": "Tea?"}, "mixed")])
def test_a_suggestion_is_accepted_only_as_it_was_shown(run, cells, cause):
    run("review", path := sheet(TAMPERED), "--export", "review.xlsx")
    decide(D2="accept", **cells)
    with pytest.raises(InvalidRequest, match=cause):
        run("review", path, "--apply", "review.xlsx")


def test_a_model_changes_the_suggestions_and_fills_nothing(run, monkeypatch):
    def embed(text):
        return [float("fips" in text or "nist lab" in text), 0.1]

    monkeypatch.setattr(meaning, "load_model", lambda name: embed)
    run("review", path := sheet("Has a NIST lab seen it?"), "--export", "review.xlsx", "--model", "any")
    assert answered(run, path) == [[]]
    decide(D2="accept")
    run("review", path, "--apply", "review.xlsx")
    assert answered(run, path) == [["No", TEXT["fips"]]]


def test_a_model_that_cannot_be_loaded_is_refused_with_the_cause(run, tmp_path):
    with pytest.raises(InvalidRequest, match=r"needs (an extra|tokenizer\.json)"):
        run("review", sheet(TAMPERED), "--model", tmp_path)

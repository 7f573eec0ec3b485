import csv
import io
import zipfile
from datetime import date, timedelta

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.chart import BarChart
from openpyxl.styles import PatternFill
from openpyxl.worksheet.datavalidation import DataValidation

from stockade import InvalidRequest
from stockade.answers import checks, library
from stockade.answers.csv_document import CsvDocument
from stockade.answers.filling import fill
from stockade.answers.library import Answer
from stockade.answers.matching import Matcher

ANSWERS = library.load()
TEXT = {answer.id: answer.text for answer in ANSWERS}
MATCHER = Matcher(ANSWERS)
RUNS, FIPS = "Do you execute customer-supplied code?", "Is your encryption FIPS validated?"


def test_every_answer_is_tied_to_checks_and_files_that_exist():
    for answer in ANSWERS:
        assert answer.company != bool(answer.checks and answer.evidence), answer.id
        assert all(checks.evidence_exists(reference, library.BUNDLED) for reference in answer.evidence), (
            answer.id
        )


def test_each_wording_finds_its_own_answer():
    lost = [w for a in ANSWERS for w in a.asked_as if not (m := MATCHER.match(w)).sure or m.answer is not a]
    assert lost == []


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("3.1 Does your company run client-provided code? (Y/N)", "executes-customer-code"),
        ("DSI-04.2) IS CLIENT DATA\nENCRYPTED AT REST? If so, please describe.", "encryption-at-rest"),
        ("Please describe how tenants are isolated.", "tenant-separation"),
        ("For how long do you keep audit logs?", "logging-and-retention"),
        ("Are employee laptops encrypted at rest?", None),
        ("Is customer data stored unencrypted at rest?", None),
        ("Is customer data not encrypted at rest?", None),
        ("Are staff prevented from accessing customer environments?", None),
        ("Is all customer data encrypted at rest?", None),
        ("Are audit logs retained for at least 7 years?", None),
        ("Do you scan laptops for vulnerabilities?", None),
        ("Do you have a clean desk policy?", None),
    ],
)
def test_a_rewording_matches_but_a_different_question_does_not(question, expected):
    match = MATCHER.match(question)
    found = match.answer.id if match and match.sure else None
    assert found == expected


@pytest.mark.parametrize(
    ("encoding", "delimiter", "newline"),
    [("utf-8", ",", "\n"), ("utf-8-sig", ";", "\r\n"), ("cp1252", ";", "\r\n"), ("utf-16", "\t", "\r\n")],
)
def test_a_csv_comes_back_filled_in_its_own_dialect(tmp_path, encoding, delimiter, newline):
    rows = [
        ["Société Générale, questionnaire", "", "", ""],
        ["", "", "", ""],
        ["Question ID", "Question", "Answer", "Comments"],
        ["007", RUNS, "", ""],
        ["008", FIPS, "ours; café", ""],
        ["009", "Do you have a SOC 2 Type II report?", "", ""],
        ["010", "Is the office locked,\nat night?", "", ""],
        ["011", "How are tenants separated?", "", ""],
    ]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=newline).writerows(rows)
    (tmp_path / "q.csv").write_bytes(text.getvalue().encode(encoding))
    filled = fill(tmp_path / "q.csv", ANSWERS, {"tenant-separation": "false here"})
    rows[3][2:] = ["Yes", TEXT["executes-customer-code"]]
    expected = io.StringIO()
    csv.writer(expected, delimiter=delimiter, lineterminator=newline).writerows(rows)
    assert filled.content == expected.getvalue().encode(encoding)
    outcomes = ["filled", "already answered", "only the company can answer", "no match", "false here"]
    assert [row.outcome for row in filled.rows] == outcomes


@settings(max_examples=60)
@given(
    st.lists(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=2), max_size=4)
)
def test_rows_that_are_not_filled_come_back_byte_for_byte(rows):
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([["Question", "Answer"], *rows])
    assert CsvDocument("q", text.getvalue().encode()).with_text({}) == text.getvalue().encode()


@pytest.fixture
def workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.title = "Read me"
    book.active["A1"] = "=1+1"
    book.active.add_chart(BarChart())
    sheet = book.create_sheet("Main")
    sheet.append(["Vendor security questions"])
    sheet.merge_cells("A1:E1")
    sheet.append(["Question ID", "Question", "CSP CAIQ Answer", "CSP Implementation Description (Optional)"])
    sheet.append([None, "Section one"])
    sheet.merge_cells("B3:E3")
    sheet.append(["A-1", RUNS])
    sheet.merge_cells("D4:E4")
    sheet["D4"].fill = PatternFill("solid", fgColor="FFFF00")
    sheet.append(["A-2", FIPS])
    sheet.append(["A-3", "Are workloads ephemeral?"])
    sheet.append(["A-4", "Is the service multi-tenant?"])
    sheet.merge_cells("D6:D7")
    choices = DataValidation(type="list", formula1='"Y,N,N/A"')
    choices.add("C4:C1048576")
    sheet.add_data_validation(choices)
    book.create_sheet("Bare").append(["Do you use confidential computing?"])
    book.save(tmp_path / "q.xlsx")
    return tmp_path / "q.xlsx"


def test_a_workbook_is_filled_on_every_tab_and_keeps_the_rest(workbook):
    filled = fill(workbook, ANSWERS, {})
    book = openpyxl.load_workbook(io.BytesIO(filled.content))
    main = book["Main"]
    assert [[cell.value for cell in row] for row in main["C4:D7"]] == [
        ["Y", TEXT["executes-customer-code"]],
        ["N", TEXT["fips"]],
        [None, None],
        [None, None],
    ]
    assert book["Bare"]["B1"].value == f"No. {TEXT['confidential-computing']}"
    assert main["D4"].fill.fgColor.rgb == "00FFFF00"
    assert (len(main.merged_cells.ranges), len(main.data_validations.dataValidation)) == (4, 1)
    assert filled.skipped_sheets == ["Read me"]
    before, after = zipfile.ZipFile(workbook), zipfile.ZipFile(io.BytesIO(filled.content))
    changed = [name for name in before.namelist() if before.read(name) != after.read(name)]
    assert changed == ["xl/worksheets/sheet2.xml", "xl/worksheets/sheet3.xml"]


def test_no_answer_becomes_a_formula(workbook, tmp_path):
    answers = [Answer(id="x", asked_as=[RUNS], answer="=cmd|' /C calc'!A0")]
    cell = openpyxl.load_workbook(io.BytesIO(fill(workbook, answers, {}).content))["Main"]["D4"]
    assert (cell.value, cell.data_type) == (answers[0].answer, "s")
    (tmp_path / "q.csv").write_text(f"Question,Answer\n{RUNS},\n")
    assert fill(tmp_path / "q.csv", answers, {}).content.endswith(b"?,'=cmd|' /C calc'!A0\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\xd0\xcf\x11\xe0rest", "old .xls"),
        (b"PK\x03\x04cut", "not a readable xlsx"),
        (b"", "no questions"),
        (b'Question,Answer\nok,\n"never closed,\n', "line 3"),
    ],
)
def test_a_sheet_that_cannot_be_read_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "q").write_bytes(content)
    with pytest.raises(InvalidRequest, match=cause):
        fill(tmp_path / "q", ANSWERS, {})


GOOD = {
    "hosts": [{"id": "h", "boundary": "firecracker-microvm", "disk_encryption": "encrypted"}],
    "gateway": {"tls": True},
    "storage": {"cipher": "AES-256-GCM", "tls": True},
    "root_key": {"root_kind": "kms"},
    "egress": {"acme": {"default_mode": "deny-all", "ceiling_mode": "allow-list"}},
    "log": {
        "retention_days": {"security-audit": 365, "metrics": 90, "http-request": 30, "egress": 30},
        "signature_algorithms": ["Ed25519"],
        "archive": {"object_lock": True},
    },
}
BAD = {
    "hosts": [{"id": "h", "boundary": "container", "disk_encryption": "unknown"}],
    "gateway": {"tls": True},
    "storage": {"cipher": "none", "tls": False},
    "root_key": {"root_kind": "none"},
    "egress": {"acme": {"default_mode": "deny-all", "ceiling_mode": "open"}},
    "log": {"retention_days": {"security-audit": 7}, "signature_algorithms": [], "archive": {}},
}


@pytest.mark.parametrize("name", checks.CHECKS)
def test_each_check_can_hold_and_can_fail(name):
    for configuration, holds in ((GOOD, True), (BAD, False)):
        facts = {"configuration": configuration, "cryptography": [{"module": "m", "fips_mode": not holds}]}
        assert checks.CHECKS[name](facts)[0] is holds


def test_an_answer_is_stale_by_date_or_lost_evidence_and_unverified_without_data(tmp_path):
    today = date(2030, 1, 1)
    facts = {"configuration": GOOD, "controls": [{"id": "ttl", "result": "no data"}]}

    def status(**fields):
        usual = {"id": "x", "asked_as": ["q"], "answer": "a", "checks": ["tls"], "last_verified": today}
        return checks.verify(Answer(**usual | fields), facts, tmp_path / "library.yml", today).status

    assert status() == "holds"
    assert status(last_verified=today - timedelta(181)) == "stale"
    assert status(evidence="stockade_hostd/vmm; stockade_hostd/gone.py") == "stale"
    assert status(checks=["passes:ttl"]) == status(checks=[]) == "unverified"
    with pytest.raises(InvalidRequest, match="no check 'passes:tll'"):
        status(checks=["passes:tll"])


def test_renewing_dates_keeps_the_rest_of_the_file(tmp_path):
    entry = "- id: {}  # note\r\n  asked_as: [q]\r\n  short: yes\r\n  answer: é\r\n"
    path = tmp_path / "library.yml"
    path.write_bytes(
        (
            entry.format("a") + "  last_verified: 2020-01-01\r\n" + entry.format("b") + entry.format("c")
        ).encode("utf-8-sig")
    )
    library.stamp(path, {"a", "b"}, date(2030, 1, 1))
    assert [answer.last_verified for answer in library.load(path)] == [
        date(2030, 1, 1),
        date(2030, 1, 1),
        None,
    ]
    assert path.read_bytes().count(b"# note\r\n") == 3

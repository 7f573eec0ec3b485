import csv
import io
import zipfile
from itertools import permutations

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.chart import BarChart
from openpyxl.styles import PatternFill, Protection
from openpyxl.worksheet.datavalidation import DataValidation

from stockade import InvalidRequest
from stockade.answers.documents.csv import CsvDocument
from stockade.answers.filling import Questionnaire
from stockade.answers.library import Answer
from tests.answers.install import AT_REST, FIPS, NOW, RUNS, TEXT, fill, read_csv, unencrypted, write_csv

RUNNING = TEXT["executes-customer-code"]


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
        ["011", AT_REST, "", ""],
    ]

    def saved():
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter, lineterminator=newline).writerows(rows)
        return text.getvalue().encode(encoding)

    (tmp_path / "q.csv").write_bytes(saved())
    content, found = fill(tmp_path / "q.csv", facts=unencrypted())
    rows[3][2:] = ["Yes", RUNNING]
    assert content == saved()
    assert [row.status for row in found] == ["filled", "answered", "company", "review", "false"]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=2), max_size=4)
)
def test_rows_that_are_not_filled_come_back_byte_for_byte(rows):
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([["Question", "Answer"], *rows])
    assert CsvDocument("q", text.getvalue().encode()).with_text({}) == text.getvalue().encode()


def book_of(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def offer(sheet, cells, formula):
    sheet.add_data_validation(DataValidation(type="list", formula1=formula, sqref=cells))


def filled(book, tmp_path, *more):
    book.save(tmp_path / "q.xlsx")
    return openpyxl.load_workbook(io.BytesIO(fill(tmp_path / "q.xlsx", *more)[0]))


def values(cells):
    return [[cell.value for cell in row] for row in cells]


def test_a_workbook_is_filled_on_every_tab_and_keeps_the_rest(tmp_path):
    main = [
        ["Vendor security questions"],
        ["Question ID", "Question", "CSP CAIQ Answer", "CSP Implementation Description (Optional)"],
        [None, "Section one"],
        ["A-1", RUNS],
        ["A-2", FIPS],
        ["A-3", "Are workloads ephemeral?"],
        ["A-4", "Is the service multi-tenant?"],
    ]
    book = book_of(Intro=[["=1+1"]], Main=main, Bare=[["Do you use confidential computing?"]])
    book["Intro"].add_chart(BarChart())
    for cells in ("A1:E1", "B3:E3", "D4:E4", "D6:D7"):
        book["Main"].merge_cells(cells)
    book["Main"]["D4"].fill = PatternFill("solid", fgColor="FFFF00")
    book["Main"].row_dimensions[5].height = 15
    offer(book["Main"], "C4:C1048576", '"Y,N,N/A"')
    book = filled(book, tmp_path)
    assert values(book["Main"]["C4:D7"]) == [["Y", RUNNING], ["N", TEXT["fips"]], [None, None], [None, None]]
    assert book["Bare"]["B1"].value == f"No. {TEXT['confidential-computing']}"
    assert book["Main"].row_dimensions[5].height > 100
    assert book["Main"]["D4"].fill.fgColor.rgb == "00FFFF00"
    assert Questionnaire(tmp_path / "q.xlsx").skipped_sheets == ["Intro"]
    before, after = (
        zipfile.ZipFile(tmp_path / "q.xlsx"),
        zipfile.ZipFile(io.BytesIO(fill(tmp_path / "q.xlsx")[0])),
    )
    changed = [name for name in before.namelist() if before.read(name) != after.read(name)]
    assert changed == ["xl/worksheets/sheet2.xml", "xl/worksheets/sheet3.xml"]


def test_questions_that_are_formulas_are_read_and_only_answers_cells_are_written(tmp_path):
    look_up = "=VLOOKUP($A{},Bank!$A$1:$B$3,2,0)".format
    form = [
        ["Answer each question below."],
        ["General", None, "Answer"],
        ["GEN-01", look_up(3), "=Start!B1"],
        ["Required Questions", None, "Answer", "Additional Information", "Analyst Notes"],
        ["SEC-01", look_up(5)],
        ["SEC-02", look_up(6)],
    ]
    bank = [["GEN-01", AT_REST], ["SEC-01", RUNS], ["SEC-02", FIPS], ["yes"], ["no"]]
    scores = [["Question", "Answer"], ["=Form!B5", "=Form!C5"]]
    book = book_of(Form=form, Bank=bank, Scores=scores, Start=[["Name"]])
    book["Bank"].sheet_state = "hidden"
    offer(book["Form"], "C5:C6", "Bank!$A$4:$A$5")
    expected = {sheet.title: values(sheet) for sheet in book}
    expected["Form"][4][2:4], expected["Form"][5][2:4] = ["yes", RUNNING], ["no", TEXT["fips"]]
    assert {sheet.title: values(sheet) for sheet in filled(book, tmp_path)} == expected


@pytest.mark.parametrize(
    "header",
    [
        [["Question", "Yes", "No", "N/A", "Notes"]],
        [["Questions", "Answers", None, None, "Notes"], [], [None, "Yes", "No", "Not Applicable"]],
    ],
)
def test_yes_no_and_not_applicable_columns_get_a_mark_in_the_right_one(tmp_path, header):
    book = book_of(Main=[*header, [RUNS], [FIPS], [AT_REST, None, "x"], ["How are tenants separated?"]])
    assert values(filled(book, tmp_path)["Main"])[len(header) :] == [
        [RUNS, "X", None, None, RUNNING],
        [FIPS, None, "X", None, TEXT["fips"]],
        [AT_REST, None, "x", None, None],
        ["How are tenants separated?", None, None, None, None],
    ]


def test_hidden_locked_and_the_buyers_cells_are_left_alone(tmp_path):
    header = ["Question", "Expected answer", "Answer", "Response"]
    book = book_of(Main=[header, [RUNS], [FIPS]])
    sheet = book["Main"]
    sheet.column_dimensions["C"].hidden = sheet.protection.sheet = True
    sheet["D2"].protection = Protection(locked=False)
    assert values(filled(book, tmp_path)["Main"]["B2:D3"]) == [[None, None, f"Yes. {RUNNING}"], [None] * 3]


def test_a_second_table_on_a_tab_has_its_own_columns(tmp_path):
    rows = [["Question", "Answer", "Notes"], [RUNS], [], ["Question", "Notes", "Answer"], [FIPS]]
    found = values(filled(book_of(Main=rows), tmp_path)["Main"])
    assert (found[1][1:], found[4][1:]) == (["Yes", RUNNING], [TEXT["fips"], "No"])


@pytest.mark.parametrize("header", list(permutations(["Question", "Answer", "Comments"])))
def test_columns_may_stand_in_any_order(tmp_path, header):
    path = write_csv(
        tmp_path / "q.csv", [RUNS if name == "Question" else "" for name in header], header=header
    )
    row = dict(zip(header, read_csv(fill(path)[0])[0], strict=True))
    assert row == {"Question": RUNS, "Answer": "Yes", "Comments": RUNNING}


def test_no_answer_becomes_a_formula(tmp_path):
    text = "=cmd|' /C calc'!A0"
    answers = [Answer(id="x", asked_as=[RUNS], answer=text, company=True, last_verified=NOW.date())]
    cell = filled(book_of(Main=[["Question", "Answer"], [RUNS]]), tmp_path, answers)["Main"]["B2"]
    assert (cell.value, cell.data_type) == (text, "s")
    assert fill(write_csv(tmp_path / "q.csv", RUNS), answers)[0].endswith(f"?,'{text}\r\n".encode())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\xd0\xcf\x11\xe0rest", "old .xls"),
        (b"PK\x03\x04cut", "not a readable xlsx"),
        (b"%PDF-1.7", "PDF"),
        (b"", "no questions"),
        (b'Question,Answer\nok,\n"never closed,\n', "line 3"),
    ],
)
def test_a_sheet_that_cannot_be_read_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "q").write_bytes(content)
    with pytest.raises(InvalidRequest, match=cause):
        fill(tmp_path / "q")

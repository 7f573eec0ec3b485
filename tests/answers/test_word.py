import io
import zipfile

import pytest
from lxml import etree

from stockade.answers.documents.word import W
from stockade.answers.filling import Questionnaire
from tests.answers.install import AT_REST, FIPS, RUNS, TEXT, fill

RUNNING = TEXT["executes-customer-code"]
NUMBERED = '<w:pPr><w:numPr><w:numId w:val="1"/></w:numPr></w:pPr>'


def p(text="", layout="", font=""):
    return f'<w:p>{layout}<w:r><w:rPr>{font}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r></w:p>'


def table(*rows):
    cells = [[text if text.startswith("<") else p(text) for text in row] for row in rows]
    lines = (f"<w:tr><w:tc>{'</w:tc><w:tc>'.join(row)}</w:tc></w:tr>" for row in cells)
    return f"<w:tbl>{''.join(lines)}</w:tbl>"


@pytest.fixture
def filled(tmp_path):
    def run(*body):
        with zipfile.ZipFile(tmp_path / "q.docx", "w") as package:
            text = f'<w:document xmlns:w="{W[1:-1]}"><w:body>{"".join(body)}</w:body></w:document>'
            package.writestr("word/document.xml", text)
            package.writestr("word/media/logo.png", b"logo")
        content, _ = fill(tmp_path / "q.docx")
        (tmp_path / "done.docx").write_bytes(content)
        assert fill(tmp_path / "done.docx")[0] == content
        with zipfile.ZipFile(io.BytesIO(content)) as package:
            assert package.read("word/media/logo.png") == b"logo"
            return etree.fromstring(package.read("word/document.xml"))

    return run


def texts(root):
    return ["".join(paragraph.itertext()) for paragraph in root.iter(f"{W}p")]


def test_tables_are_filled_in_their_cells_own_font(filled):
    section = f'<w:tcPr><w:gridSpan w:val="4"/></w:tcPr>{p("Part one")}'
    root = filled(
        table(
            ["#", "Question", "Yes / No", "Comments"],
            [section],
            ["1", RUNS, p(font='<w:sz w:val="18"/>'), ""],
            ["2", FIPS, "☐ Yes ☐ No ☐ N/A", ""],
        ),
        table([AT_REST, ""], ["Is the door locked?", ""]),
    )
    assert texts(root)[5:] == [
        *("1", RUNS, "Yes", RUNNING),
        *("2", FIPS, "☐ Yes ☒ No ☐ N/A", TEXT["fips"]),
        *(AT_REST, f"Yes. {TEXT['encryption-at-rest']}", "Is the door locked?", ""),
    ]
    run = next(run for run in root.iter(f"{W}r") if run.findtext(f"{W}t") == "Yes")
    assert run.find(f"{W}rPr/{W}sz").get(f"{W}val") == "18"


def test_numbered_questions_are_answered_on_the_line_under_each(filled, tmp_path):
    prompt = (
        f"<w:sdt><w:sdtPr><w:showingPlcHdr/></w:sdtPr><w:sdtContent>{p('Type away')}</w:sdtContent></w:sdt>"
    )
    multi, tenants = "Is the service multi-tenant?", "How are tenants separated?"
    root = filled(
        *(p(RUNS, NUMBERED), p("Part two", font="<w:b/>")),
        *(p(f"2. {FIPS}"), p("Answer: ________")),
        *(p(f"3. {multi}"), p("☐ Yes  ☐ No")),
        *(p(f"4. {tenants}"), prompt),
        *(p("5. Are workloads ephemeral?"), p(), p("No, ours last.")),
        *(p(f"6. {AT_REST}"), p("This must cover backups."), p("Answer:")),
    )
    assert texts(root) == [
        *(RUNS, f"Yes. {RUNNING}", "Part two"),
        *(f"2. {FIPS}", f"Answer: No. {TEXT['fips']}"),
        *(f"3. {multi}", "☒ Yes  ☐ No", TEXT["shared-hosts"]),
        *(f"4. {tenants}", TEXT["tenant-separation"]),
        *("5. Are workloads ephemeral?", "", "No, ours last."),
        *(f"6. {AT_REST}", "This must cover backups.", "Answer:"),
    ]
    assert len(root.findall(f".//{W}numPr")) == 1
    assert root.find(f".//{W}showingPlcHdr") is None
    given = [question.given() for question in Questionnaire(tmp_path / "done.docx").questions]
    assert [reply and reply.short for reply in given] == ["Yes", "No", "Yes", None, "No", None]

from collections import Counter
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stockade.answers import standards
from stockade.answers.deciding import Knowledge
from stockade.answers.filling import Questionnaire
from stockade.answers.library import BUNDLED, Answer
from stockade.answers.records import Records, period_of
from stockade.answers.wording import digest, plain
from tests.answers.install import (
    ANSWERS,
    AT_REST,
    NOW,
    RUNS,
    TEXT,
    fill,
    healthy,
    knowing,
    read_csv,
    unencrypted,
    write_csv,
)


def test_each_wording_of_the_library_gives_its_own_answer(tmp_path):
    asked = [(wording, answer) for answer in ANSWERS for wording in answer.asked_as]
    _, rows = fill(write_csv(tmp_path / "q.csv", *(wording for wording, _ in asked)))
    expected = [(answer.id, "company" if answer.company else "filled") for _, answer in asked]
    assert [(row.match, row.status) for row in rows] == expected


def test_case_spacing_and_numbering_do_not_matter(tmp_path):
    leads = [
        "3.1 ",
        "12. ",
        "DSI-04.2) ",
        "Q7: ",
        "(b) ",
        "iv. ",
        "• ",
        "A&A-01.1 - ",
        "Question 4. ",
        "2.1.a ",
    ]
    asked = [lead + AT_REST for lead in leads] + ["IS CUSTOMER\u00a0DATA\n  encrypted at rest ?*"]
    assert {row.short for row in fill(write_csv(tmp_path / "q.csv", *asked))[1]} == {"Yes"}


def test_likeness_fills_nothing(tmp_path):
    near = [
        "Can audit logs be tampered with?",
        f"{AT_REST} Please answer Yes only if this covers all databases, logs and backups.",
        f"{AT_REST} If so, please give the key length.",
        f"Laptops: {AT_REST}",
        f"SOC2: {AT_REST}",
        "Is customer data not encrypted at rest?",
        "Is all customer data encrypted at rest?",
        "Is client data encrypted at rest?",
        "At rest, is encrypted data customer?",
        "Are audit logs retained for at least seven years?",
        "Do you run third-party code in your own service?",
        [AT_REST, "", "", "Answer yes only if backups are covered."],
    ]
    path = write_csv(tmp_path / "q.csv", *near, header=("Question", "Answer", "Comments", "Guidance"))
    content, rows = fill(path)
    assert content == path.read_bytes()
    assert [row.status for row in rows] == ["review"] * len(near)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("SOC 2 report available?", "SOC 1 report available?"),
        ("ISO-27001: Are you certified?", "ISO-9001: Are you certified?"),
        ("99.9 uptime promised?", "99.5 uptime promised?"),
        ("256-bit keys?", "128-bit keys?"),
    ],
)
def test_a_number_that_means_something_is_kept(one, other):
    assert plain(one) != plain(other)


@settings(max_examples=100, derandomize=True)
@given(st.lists(st.from_regex("[a-z]{2,8}", fullmatch=True), min_size=1, max_size=8), st.integers(1, 999))
def test_a_wording_is_all_of_its_words(words, number):
    question = f"Do {' '.join(words)}?"
    assert digest(f" {number}.  {question.upper()} ") == digest(question) != digest(f"{question} Not")


def test_the_digest_that_the_standards_hold_has_not_changed():
    assert digest("1. Is the “buyer’s” data – all of it – safe?*") == "9296c743bf634d02"


def test_a_paraphrase_has_the_right_answer_as_its_first_suggestion(tmp_path):
    asked = {
        "Do you support BYOK?": "customer-managed-keys",
        "Is the solution a multi-tenant environment?": "shared-hosts",
        "For how long do you keep audit logs?": "logging-and-retention",
    }
    assert [row.match for row in fill(write_csv(tmp_path / "q.csv", *asked))[1]] == list(asked.values())


def test_every_question_of_the_standards_is_classed_and_each_answer_is_checked():
    by_id = {answer.id: answer for answer in ANSWERS}
    found = {(it.framework, it.version): it.questions for it in standards.standards()}
    for name, total in ((("CAIQ", "4.0.3"), 261), (("HECVAT", "4.1.4"), 332)):
        classes = Counter(known.by for known in found[name].values())
        assert (classes.total(), classes["platform"] >= 60) == (total, True)
    for known in (known for questions in found.values() for known in questions.values()):
        assert bool(known.answer and by_id[known.answer].checks) == (known.by != "company")


@pytest.fixture
def standard(monkeypatch, tmp_path):
    questions = {
        "X-1": {"by": "platform", "answer": "encryption-at-rest", "short": "No", "note": "Mind."},
        "X-2": {"by": "both", "answer": "deletion", "short": "Yes"},
        "X-3": {"by": "company"},
        "X-4": {"by": "platform", "answer": "directories", "short": "No"},
    }
    asked = ["Is plain text stored?", "Is data erased by law?", "Is the door locked?", "Is SAML there?"]
    for known, wording in zip(questions.values(), asked, strict=True):
        known["wording"] = digest(wording)
    made = standards.Standard(framework="X", version="1", questions=questions)
    monkeypatch.setattr(standards, "standards", lambda: [made])
    header = ("Question ID", "Question", "CSP CAIQ Answer", "SSRM Control Ownership")
    header += ("CSP Implementation Description", "CSC Responsibilities")
    rows = [
        *zip(questions, asked, strict=True),
        ("X-1", "Is plain text stored in backups?"),
        ("X-9", asked[0]),
    ]
    return write_csv(tmp_path / "q.csv", *rows, header=header)


def test_a_standard_question_needs_its_id_and_its_own_wording(standard):
    content, rows = fill(standard)
    assert [row.status for row in rows] == ["filled", "company", "company", "filled", "review", "review"]
    assert read_csv(content)[0][2:5] == ["No", "Shared CSP and CSC", f"Mind. {TEXT['encryption-at-rest']}"]
    assert read_csv(content)[0][5].startswith("Fetch credentials")
    assert fill(standard, facts=unencrypted())[1][0].status == "false"


def test_a_standard_question_is_not_filled_against_the_companys_own_entries(standard):
    own = [
        Answer(id="encryption-at-rest", asked_as=[AT_REST], short="No", answer="Not yet.", company=True),
        Answer(id="single-sign-on", asked_as=["SSO?"], short="Yes", answer="By a proxy.", company=True),
    ]
    assert "filled" not in [row.status for row in fill(standard, own)[1]]


def test_a_wording_put_the_other_way_gets_the_opposite_until_its_answer_changes(tmp_path):
    path = write_csv(tmp_path / "q.csv", "Do you lack a SOC 2 report?")
    negated = Answer(id="n", asked_as=["Do you lack a SOC 2 report?"], same_as="soc", when="No", short="Yes")
    soc = Answer(id="soc", asked_as=["SOC 2?"], short="No", answer="Not yet.", company=True)
    soc = soc.model_copy(update={"last_verified": NOW.date()})
    assert read_csv(fill(path, [soc, negated])[0])[0][1:] == ["Yes", "Not yet."]
    assert fill(path, [soc.model_copy(update={"short": "Yes"}), negated])[1][0].status == "review"


def test_two_entries_that_disagree_fill_nothing(tmp_path):
    rival = Answer(
        id="x", asked_as=[RUNS], short="No", answer="Never.", last_verified=NOW.date(), company=True
    )
    assert not fill(write_csv(tmp_path / "q.csv", RUNS), [*ANSWERS, rival])[1][0].filled


@pytest.mark.parametrize(
    ("words", "days"),
    [
        ("in the past 12 months", 365),
        ("over the last twelve (12) months", 365),
        ("in the previous three years", 1095),
        ("in the last 90 days", 90),
        ("in the last 90-day period", 90),
        ("during the past year", 365),
        ("in the last few years", 3660),
        ("ever", 3660),
    ],
)
def test_a_period_is_read_from_the_question(words, days):
    assert period_of(f"Was data unencrypted {words}?", NOW) == (NOW - timedelta(days), None)


def test_an_answer_about_a_period_is_held_against_that_period(tmp_path):
    asked = "Has customer data been encrypted at rest for the past 12 months?"
    answers = [*ANSWERS, Answer(id="year", asked_as=[asked], same_as="encryption-at-rest", short="Yes")]
    sheet = Questionnaire(write_csv(tmp_path / "q.csv", AT_REST, asked))

    def statuses(fetch):
        return [it.status for it in sheet.decide(Knowledge(answers, Records(fetch, BUNDLED, now=NOW)))]

    young = healthy()
    young["in_force"]["recorded_since"] = (NOW - timedelta(40)).isoformat()
    assert statuses(lambda start, end: healthy()) == ["filled", "filled"]
    assert statuses(lambda start, end: unencrypted() if start else healthy()) == ["filled", "false"]
    assert statuses(lambda start, end: young) == ["filled", "review"]
    gapped = healthy()
    for control in gapped["controls"]:
        control["coverage"] = {"from": young["in_force"]["recorded_since"]}
    assert statuses(lambda start, end: gapped) == ["filled", "review"]


def test_a_years_retention_is_false_if_it_was_shorter_within_the_year():
    earlier = healthy()
    earlier["in_force"]["log"].insert(0, {"retention_days": {"security-audit": 7}})
    records = Records(lambda start, end: earlier if start else healthy(), BUNDLED, now=NOW)
    entry = next(answer for answer in ANSWERS if answer.id == "logging-and-retention")
    assert (knowing().verdict(entry).status, records.verdict(entry).status) == ("holds", "false")

import json
import shutil
from datetime import date, timedelta
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stockade import InvalidRequest
from stockade.answers import checks, library, saving
from stockade.answers.library import Answer
from tests.answers.install import ANSWERS, NOW, healthy, knowing

FORMAT_1 = Path(__file__).with_name("library-format-1.yml")


def test_every_answer_is_tied_to_checks_and_files_that_exist():
    knowledge = knowing()
    for answer in ANSWERS:
        assert answer.company != bool(answer.checks and answer.evidence), answer.id
        verdict = knowledge.verdict(answer)
        assert verdict.status == ("company" if answer.company else "holds"), verdict


def test_a_library_of_the_first_format_opens_whole_and_holds(tmp_path):
    answers, stored = library.load(FORMAT_1), yaml.safe_load(FORMAT_1.read_text())
    assert len(answers) == 31
    for answer, entry in zip(answers, stored, strict=True):
        assert answer.model_dump(include=entry.keys() - {"evidence"}) | {"evidence": 0} == entry | {
            "evidence": 0
        }
        assert knowing(answers).verdict(answer).status == ("company" if answer.company else "holds")
    copy, new = Path(shutil.copy(FORMAT_1, tmp_path)), Answer(id="new", asked_as=["q"], answer="a")
    saving.add(copy, [new])
    assert library.load(copy) == [*answers, new]
    assert copy.read_text().startswith(f"# stockade-answers 2\n{FORMAT_1.read_text()}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# stockade-answers 3\n- id: a", "format 3"),
        ("- &a {id: a}\n- *a", "aliases"),
        ("[" * 100, "nests"),
        ("- {id: a, asked_as: [q]}", "needs an answer"),
    ],
    ids=range(4),
)
def test_a_library_that_cannot_be_used_is_refused_with_the_cause(text, cause):
    with pytest.raises(InvalidRequest, match=cause):
        library.parse(text, Path("library.yml"))


@pytest.mark.parametrize("name", checks.CHECKS)
def test_each_check_holds_only_if_it_held_through_the_period(name):
    facts = healthy()
    assert checks.CHECKS[name](facts)[0] is True
    earlier = {
        "hosts": {"id": "h", "boundary": "container", "disk_encryption": "unknown"},
        "storage": {"cipher": "none", "tls": False},
        "root_key": {"root_kind": "none"},
        "branch": {"required_checks": ["gate"]},
        "egress": {"org": "acme", "default_mode": "deny-all", "ceiling_mode": "open"},
        "log": {"retention_days": {"security-audit": 7}, "signature_algorithms": [], "archive": {}},
    }
    for section, setting in earlier.items():
        facts["in_force"][section].insert(0, setting)
    facts["cryptography"][0]["fips_mode"] = True
    for control in facts["controls"]:
        control["reported_apart"] = {checks.BY_KEY_ALONE: 1}
    facts["inventory"]["services"].append({"version": "another"})
    facts["webhooks"].append({"event": "webhook.deleted", "resource": {"id": "w"}})
    assert checks.CHECKS[name](facts)[0] is (None if name in checks.OF_THE_SOFTWARE else False)


def status(facts=None, **fields):
    usual = {"id": "x", "asked_as": ["q"], "answer": "a", "checks": ["tls"], "last_verified": NOW.date()}
    return checks.verify(Answer(**usual | fields), facts or healthy(), library.BUNDLED, NOW.date()).status


@pytest.mark.parametrize("result", ["no data", "attested"])
def test_only_a_pass_holds(result):
    facts = healthy() | {"controls": [{"id": "ttl", "result": result}]}
    facts["in_force"]["hosts"][0]["disk_encryption"] = "attested"
    for name in ("passes:ttl", "no-exceptions:ttl", "disk-encryption"):
        assert status(facts, checks=[name]) == "unverified"


def test_an_answer_is_stale_by_date_or_lost_evidence():
    assert status() == status(evidence="stockade_not_installed/file.py") == "holds"
    assert status(last_verified=NOW.date() - timedelta(181)) == "stale"
    assert status(evidence="stockade_hostd/vmm; stockade_hostd/gone.py") == "stale"
    assert status(checks=[]) == "unverified"
    with pytest.raises(InvalidRequest, match="no check 'passes:tll'"):
        status(checks=["passes:tll"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_renewing_dates_keeps_the_rest_of_the_file(tmp_path, encoding):
    entry = "- id: {}  # note\r\n  asked_as: [q]\r\n  short: yes\r\n  answer: é\r\n"
    text = entry.format("a") + "  last_verified: 2020-01-01\r\n" + entry.format("b") + entry.format("c")
    (path := tmp_path / "library.yml").write_bytes(text.encode(encoding))
    saving.stamp(path, {"a", "b"}, day := date(2030, 1, 1))
    assert [answer.last_verified for answer in library.load(path)] == [day, day, None]
    assert path.read_bytes().decode(encoding).count("# note\r\n") == 3


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.text(st.characters(codec="utf-8") | st.sampled_from("\n -#:'\"")),
    st.sampled_from(
        [
            "- id: a\n  asked_as: [q]\n  answer: >\n    old\n\n# mine\n- {id: b, asked_as: [q], answer: b}\n",
            "# mine\r\n  - id: b\r\n    asked_as: [q]\r\n    answer: b",
            json.dumps([{"id": "b", "asked_as": ["q"], "answer": "b"}]),
        ]
    ),
)
def test_any_text_is_added_and_replaced_without_touching_the_rest(tmp_path, text, start):
    (path := tmp_path / "library.yml").write_bytes(start.encode())
    for answer in ("first", text):
        new = Answer(id="a", asked_as=[text], answer=answer, company=True)
        saving.add(path, [new])
    assert library.load(path) == [Answer(id="b", asked_as=["q"], answer="b"), new]
    assert ("# mine" in path.read_text()) == ("# mine" in start)

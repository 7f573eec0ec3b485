"""The change gate, on real git histories."""

import json
import subprocess
from pathlib import Path

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from stockade_deploy.commands.gate import gate
from stockade_deploy.errors import DeployError
from stockade_deploy.gate import records
from stockade_deploy.gate.boundary import Boundary, matches
from tests.harness.programs import program

ROOT = Path(__file__).parents[2]
MAP = """version = 1
[boundary]
cryptography = ["api/keys", "**/*.pem"]
[services]
api = ["api"]
web = ["web"]
"""
IMPACT = "Security-Impact: Lengthens the key, and\n  old data still opens."
KEY_CODE = "".join(f"line {n}\n" for n in range(40))


class History:
    def __init__(self, path):
        self.path = path
        path.mkdir()
        self.git("init", "-qb", "main")
        self.commit({"boundary.toml": MAP, "api/keys/wrap.py": KEY_CODE, "web/page.html": "hello"})
        self.git("checkout", "-qb", "change")

    def git(self, *arguments):
        identity = [
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.test",
            "-c",
            "commit.gpgsign=false",
        ]
        return subprocess.check_output(["git", *identity, *arguments], cwd=self.path, text=True).strip()

    def commit(self, files=(), message="Change"):
        for name, content in dict(files).items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(content)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def sign_off(self, *fields, base="main"):
        digest = self.judge("--base", base)["diff"]
        self.git(
            "commit",
            "-q",
            "--amend",
            "--allow-empty",
            "-m",
            "\n".join(["Change\n", f"Security-Diff: {digest}", *fields]),
        )
        return digest

    def merge(self):
        self.git("branch", "-f", "main", "HEAD")

    def run(self, *arguments):
        app = typer.Typer()
        app.command()(gate)
        return CliRunner().invoke(
            app, ["--repo", str(self.path), *map(str, arguments)], catch_exceptions=False
        )

    def judge(self, *arguments):
        done = self.run("--json", *arguments)
        result = json.loads(done.stdout)
        assert done.exit_code == (0 if result["passed"] else 1)
        return result

    def problem(self, *arguments):
        (problem,) = self.judge(*arguments)["problems"]
        return problem


@pytest.fixture
def repo(tmp_path):
    program("git", "apt-get install git")
    return History(tmp_path / "repo")


def test_a_routine_change_passes_names_its_services_and_is_logged(repo, tmp_path):
    head = repo.commit({"web/page.html": "new", "api/keysmith.py": ""})
    assert repo.run("--log", tmp_path / "log").exit_code == 0
    logged = json.loads((tmp_path / "log").read_text())
    assert (logged["classification"], logged["services"], logged["head"]) == ("routine", ["api", "web"], head)


def test_a_significant_change_passes_only_with_a_record_that_says_something(repo):
    repo.commit({"web/odd name\n\u00e9.pem": "x"})
    refused = repo.run()
    assert refused.exit_code == 1 and "no security impact record" in refused.stdout
    repo.commit(message="Change\n\n" + refused.stdout[refused.stdout.index("Security-Diff") :])
    assert "does not state the impact" in repo.problem()
    repo.sign_off(IMPACT)
    result = repo.judge()
    assert result["passed"] and result["boundary"] == {"cryptography": ["web/odd name\n\u00e9.pem"]}
    assert result["records"][0]["impact"] == "Lengthens the key, and old data still opens."


@pytest.mark.parametrize("later", [{"api/keys/wrap.py": "weaker"}, {"web/page.html": "slipped in"}])
def test_a_record_does_not_cover_another_diff(repo, later):
    repo.commit({"api/keys/wrap.py": "stronger"})
    repo.sign_off(IMPACT)
    message = repo.git("log", "-1", "--format=%B")
    repo.git("reset", "-q", "--soft", "main")
    repo.commit(later, message)
    assert "for another diff" in repo.problem()


def test_a_record_survives_a_rebase_but_not_a_second_use(repo):
    repo.commit({"api/keys/wrap.py": "stronger"})
    repo.sign_off(IMPACT)
    message = repo.git("log", "-1", "--format=%B")
    repo.git("checkout", "-q", "main")
    repo.commit({"web/other.html": "meanwhile"})
    repo.git("rebase", "-q", "main", "change")
    assert repo.judge()["passed"]
    repo.merge()
    repo.commit({"api/keys/wrap.py": "weaker"}, message)
    assert "for another diff" in repo.problem()


@pytest.mark.parametrize(
    "change",
    [
        ("mv", "api/keys/wrap.py", "web/wrap.py"),
        ("mv", "web/page.html", "api/keys/page.html"),
        ("rm", "-q", "api/keys/wrap.py"),
        ("update-index", "--chmod=+x", "api/keys/wrap.py"),
    ],
)
def test_renames_deletes_and_modes_are_significant(repo, change):
    repo.git(*change)
    repo.git("commit", "-qm", "Tidy")
    assert list(repo.judge()["boundary"]) == ["cryptography"]


def test_a_change_cannot_take_itself_off_the_map(repo):
    repo.commit({"boundary.toml": MAP.replace("api/keys", "nothing"), "api/keys/wrap.py": "weaker"})
    assert repo.judge()["boundary"] == {"cryptography": ["api/keys/wrap.py"], "gate": ["boundary.toml"]}
    repo.git("rm", "-q", "boundary.toml")
    repo.commit()
    assert not repo.judge()["passed"]


def test_commits_may_each_carry_their_own_record(repo):
    for content in ("one", "two"):
        repo.commit({"api/keys/wrap.py": content})
        repo.sign_off(IMPACT, base="HEAD^")
        repo.commit({"web/page.html": content})
    assert repo.judge()["passed"]
    repo.commit({"api/keys/wrap.py": "three"})
    assert not repo.judge()["passed"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_pull_requests_text_can_hold_the_record_but_not_hide_it(repo, tmp_path, encoding):
    repo.commit({"api/keys/wrap.py": "stronger"})
    text, path = f"Security-Diff: {repo.judge()['diff']}\n{IMPACT}\n", tmp_path / "description"
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert repo.judge("--description", path)["passed"]
    path.write_text(f"<!--\n{text}-->")
    assert not repo.judge("--description", path)["passed"]


def test_a_record_names_no_approver_who_did_not_approve_this_diff(repo, tmp_path):
    earlier = repo.commit({"api/keys/wrap.py": "draft"})
    reviewed = repo.commit({"api/keys/wrap.py": "stronger"})
    repo.sign_off(IMPACT, "Security-Approved-By: @Reviewer")

    def problems(*reviews):
        listed = [{"user": {"login": who}, "state": state, "commit_id": at} for who, state, at in reviews]
        (tmp_path / "reviews").write_text(json.dumps([listed]))
        return " ".join(repo.judge("--reviews", tmp_path / "reviews")["problems"])

    approval = ("reviewer", "APPROVED", reviewed)
    assert "no reviews were given" in repo.problem()
    assert "has not approved" in problems(("other", "APPROVED", reviewed))
    assert "has not approved" in problems(approval, ("reviewer", "CHANGES_REQUESTED", reviewed))
    assert "another diff" in problems(("reviewer", "APPROVED", earlier))
    assert problems(approval, ("reviewer", "COMMENTED", reviewed)) == ""


def test_an_emergency_passes_and_then_nothing_does_until_its_ticket(repo, tmp_path):
    emergency = "Security-Emergency: The key has leaked and must change now."
    repo.commit({"api/keys/wrap.py": "patched"})
    (tmp_path / "text").write_text(f"Security-Diff: {repo.judge()['diff']}\n{emergency}\n")
    assert "in a commit message" in repo.problem("--description", tmp_path / "text")
    digest = repo.sign_off(emergency)
    assert (repo.judge()["passed"], repo.judge()["emergencies"]) == (True, [digest])
    repo.merge()
    repo.commit({"web/page.html": "routine"})
    assert "owed its ticket" in repo.problem()
    repo.commit(message=f"Follow up\n\nSecurity-Diff: {digest}\nSecurity-Ticket: INC-7")
    assert "owed its ticket" in repo.problem()
    repo.commit(message=f"Follow up\n\nSecurity-Diff: {digest}\nSecurity-Ticket: INC-7\n{IMPACT}")
    assert (repo.judge()["passed"], repo.judge()["tickets"]) == (True, {digest: "INC-7"})
    repo.merge()
    repo.commit({"web/page.html": "later"})
    assert (repo.judge()["passed"], repo.judge()["tickets"]) == (True, {})


def test_what_it_cannot_judge_is_an_error_and_never_a_pass(repo, tmp_path):
    repo.commit({"api/keys/wrap.py": "weaker"})
    with pytest.raises(DeployError, match="not a commit"):
        repo.run("--base", "--all")
    for broken in ("[boundary", "version = 1", MAP + "[other]", MAP.replace('"api/keys"', '"./api/keys"')):
        repo.commit({"boundary.toml": broken})
        with pytest.raises(DeployError, match=r"boundary\.toml"):
            repo.run()
    repo.git("clone", "-q", "--depth=1", f"file://{repo.path}", tmp_path / "shallow")
    with pytest.raises(DeployError, match="shallow"):
        repo.run("--repo", tmp_path / "shallow")


@given(st.lists(st.sampled_from(["a", "b.py", "c d", "\n"]), min_size=1, max_size=5), st.integers(1, 5))
def test_a_pattern_matches_a_path_and_what_is_under_it(names, depth):
    path = "/".join(names)
    assert matches("/".join(names[:depth]), path) and matches(f"**/{names[-1]}", path)
    assert not matches(f"{path}/deeper", path) and not matches(f"{path}x", path)
    assert matches("/".join("*" * depth), path) == (depth <= len(names))


@given(
    st.lists(
        st.sampled_from(["Security-Diff: x", "security-impact:", " more", "", "<!--", "-->"]) | st.text()
    )
)
def test_any_text_parses_and_hides_no_record_that_follows(lines):
    text = "\n".join([*lines, "-->", f"Security-Diff: sha256:1\n{IMPACT}"])
    assert "sha256:1" in [record.diff for record in records.parse(text, "description")]


def test_our_own_map_names_real_paths_and_is_what_codeowners_says():
    boundary = Boundary.parse((ROOT / "boundary.toml").read_bytes(), "the checkout")
    patterns = [
        pattern
        for table in (boundary.areas, boundary.services)
        for each in table.values()
        for pattern in each
    ]
    assert [pattern for pattern in patterns if not list(ROOT.glob(pattern))] == []
    written = (ROOT / ".github/CODEOWNERS").read_text()
    assert written == boundary.codeowners(written.split()[-1])


def test_the_workflows_pass_actionlint():
    actionlint = program("actionlint", "install it from conda-forge")
    done = subprocess.run([actionlint, *ROOT.glob(".github/workflows/*.yml")], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout

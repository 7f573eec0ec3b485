"""The programs in examples/, run as a user would run them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = pytest.mark.usefixtures("sdk_environment")


def run(name, *arguments, exit_code=0):
    done = subprocess.run([sys.executable, EXAMPLES / name, *arguments], capture_output=True, text=True)
    assert done.returncode == exit_code, done.stdout + done.stderr
    return done.stdout


def test_a_tool_call_keeps_state_across_a_mistake():
    replies = [json.loads(line) for line in run("tool_call.py").splitlines()]
    assert [reply["value"] for reply in replies] == ["3", None, "south"]
    assert replies[1]["error"] == "KeyError: 'area'"


def test_a_ci_job_passes_on_output_and_exit_code(tmp_path):
    (tmp_path / "check.sh").write_text("echo checked in $CI; exit 3")
    assert "checked in true\nThe job exited with 3." in run("ci_job.py", tmp_path, "sh check.sh", exit_code=3)


def test_a_search_by_forking_goes_on_from_the_best():
    assert run("fork_search.py").endswith("of degree 3\n")


def test_an_allow_listed_install_works_and_reaches_nothing_else(internet):
    index = internet.serve_package("index.test", "greeting", "TEXT = 'hello'")
    elsewhere = internet.serve("elsewhere.test", lambda request: (200, {}, b"reached"))
    output = run("allow_listed_install.py", f"{index.url}/simple/", "greeting")
    assert "Successfully installed greeting-1.0" in output
    assert "Could not resolve host" in output and not elsewhere.requests

"""Agent frameworks, and E2B's JavaScript SDK. They cannot share the server's pins, so they run apart."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.harness.programs import program

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.usefixtures("sdk_environment")


def installed(path):
    return program(str(ROOT / ".frameworks" / path), "run `make frameworks`")


def run(*command, **options):
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "LANGSMITH_TRACING": "false"}
    done = subprocess.run(command, capture_output=True, text=True, env=env, **options)
    assert done.returncode == 0, done.stdout[-12000:] + done.stderr[-4000:]
    return done.stdout


def passed(suite, *arguments):
    """How many of a suite's tests pass. None may fail or be skipped."""
    python = installed("python/bin/python")
    output = run(python, "-m", "pytest", "-q", suite, *arguments, cwd=ROOT / "tests/frameworks/suites")
    assert "skipped" not in output.splitlines()[-1]
    return int(re.search(r"(\d+) passed", output.splitlines()[-1])[1])


def test_the_examples_run_their_agents_in_sandboxes():
    assert passed("agents_and_evals.py") == 5


def test_inspects_quick_checks_pass():
    slow = "timeout_kills or large_file or exec_as_user or read_file_as_user"
    assert passed("inspect_self_check.py", "-k", f"not ({slow})") == 45


@pytest.mark.soak
def test_all_of_inspects_checks_pass():
    assert passed("inspect_self_check.py") == 50


@pytest.mark.soak
def test_langchains_standard_tests_pass():
    assert passed("langchain_standard.py") == 86


def test_a_program_for_e2bs_javascript_sdk_runs_on_node_22():
    node = installed("node/bin/node")
    assert run(node, "--version").startswith("v22.")
    output = run(node, "e2b.mjs", cwd=ROOT / "examples/javascript")
    assert output.splitlines() == ["42", "exit code 3", "kept: print(6 * 7)", "running: false"]


def test_the_typescript_example_checks_against_the_schema_and_runs(stack, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(installed('node/bin/node')).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("STOCKADE_API_KEY", stack.new_org()[0].api_key)
    monkeypatch.setenv("NPM_CONFIG_UPDATE_NOTIFIER", "false")
    directory = ROOT / "examples/javascript"
    for script in ("generate", "check"):
        run("npm", "run", script, cwd=directory)
    assert run("node", "traced.ts", cwd=directory).splitlines() == [
        "42",
        "receipt: complete",
        "trace: base, allow-list:example@1, client_kill",
    ]
    types = (directory / "schema.d.ts").read_text()
    # The generator leaves each response's other headers open, whatever the schema says.
    types = types.replace("[name: string]: unknown;", "")
    assert not re.findall(r".*\bunknown(?:\[\])*;|.*: Record<string, never>", types)

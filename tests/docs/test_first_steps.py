"""The three pages of first steps, followed word for word on one new install.

Their `console` blocks set up what the tests' own set-up has, or run the self-test, which has its own test.
"""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.docs.pages import ROOT, blocks
from tests.harness import leaks
from tests.harness.images import offering
from tests.harness.stack import Stack

pytestmark = pytest.mark.guest
PROGRAMS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


def steps_of(reader):
    return blocks(ROOT / "docs" / f"for-{reader}.md", *PROGRAMS)


def follow(steps, directory, variables):
    directory.mkdir(exist_ok=True)
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "STOCKADE_TRUSTED_KEYS": str(directory / "pins"), **variables}
    printed = ""
    for language, code in steps:
        done = subprocess.run(
            [*PROGRAMS[language], code], cwd=directory, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{code}\n{done.stdout}{done.stderr}"
        printed += done.stdout
    return printed


def test_an_operator_an_engineer_and_an_auditor_each_get_their_result(tmp_path):
    install, (*start, stop) = Stack(tmp_path / "home"), steps_of("operators")
    with offering(["base"]) as images:
        root = images | {"STOCKADE_HOME": str(install.home.path)}
        try:
            follow(start, tmp_path / "operator", root)
            given = json.loads((tmp_path / "operator" / "acme.json").read_text())["api_key"]
            admin = install.client_for(install.client_for(given).keys.claim().api_key)

            def elsewhere(scope):
                key = admin.keys.create(scope, scopes=[scope]).api_key
                return {"STOCKADE_URL": install.url, "STOCKADE_API_KEY": key, "STOCKADE_HOME": "/nonexistent"}

            printed = follow(steps_of("engineers"), tmp_path / "engineer", elsewhere("sandboxes"))
            assert printed.startswith("42\n") and "That was denied." in printed

            (tmp_path / "auditor").mkdir()
            shutil.copy(install.home.path / "log.pub", tmp_path / "auditor")
            printed = follow(steps_of("auditors"), tmp_path / "auditor", elsewhere("audit"))
            assert "The edited pack was refused." in printed and "sbx" in printed
        finally:
            follow([stop], tmp_path / "operator", root)
    assert not leaks.install_traces(install.home)

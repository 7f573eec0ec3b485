"""The Python interpreter, under this machine's Python, with empty modules for the libraries that it warms."""

import os
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from stockade_guest.agent.languages import PYTHON
from tests.guest.test_javascript_kernel import Interpreter

IS_WARM = "import sys; 'numpy' in sys.modules"


@pytest.fixture
def python(tmp_path):
    (tmp_path / "numpy.py").touch()
    real = Path(sys.executable).resolve()
    env = {"HOME": str(tmp_path), "PATH": f"{real.parent}:{os.defpath}", "LANG": "C.UTF-8"}
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/IPython.py").write_text("1 / 0")  # IPython's shell is tested in real guests.
    env["PYTHONPATH"] = str(tmp_path / "broken")
    ours, theirs = socket.socketpair()
    ours.settimeout(60)
    argv = [real, *PYTHON.argv[1:], "--warm"]
    with ours, theirs, subprocess.Popen(argv, stdin=theirs, env=env, cwd=tmp_path) as process:
        try:
            yield Interpreter(process, ours)
        finally:
            process.kill()


def user_site(home):
    return home / f".local/lib/python3.{sys.version_info.minor}/site-packages"


def test_it_stays_warm_and_heeds_the_sandboxs_variables(python, tmp_path):
    assert python.text(IS_WARM, reborn={"TZ": "JST-9", "TMPDIR": str(tmp_path), "OTHER": "1"}) == "True"
    assert python.text("import time; time.tzname[0]", env={"TZ": "EST5"}) == "EST"
    assert python.text("import tempfile; time.tzname[0] + tempfile.gettempdir()") == f"JST{tmp_path}"


def test_a_variable_that_is_read_at_the_start_gives_a_new_interpreter(python):
    assert python.text(f"kept = 1; {IS_WARM}", reborn={"PYTHONOPTIMIZE": "2"}) == "False"
    assert python.text("kept, sys.flags.optimize, sys.argv") == "(1, 2, [''])"


def test_so_does_an_install_before_the_first_run(python, tmp_path):
    user_site(tmp_path).mkdir(parents=True)
    assert python.text(IS_WARM, reborn={}) == "False"


def test_what_is_installed_imports_in_the_same_cell(python, tmp_path):
    with zipfile.ZipFile(tmp_path / "tiny.zip", "w") as wheel:
        wheel.writestr("tiny.py", "x = 7")
    install = f"!{sys.executable} -m zipfile -e tiny.zip {user_site(tmp_path)}"
    assert python.text(f"{install}\nimport tiny; tiny.x") == "7"
    (tmp_path / "project").mkdir()
    (tmp_path / "project/edited.py").write_text("x = 8")
    editable = f"open('{user_site(tmp_path)}/e.pth', 'w').write('{tmp_path}/project')"
    assert python.text(f"{editable}\nimport edited; edited.x") == "8"
    assert python.run("import absent")["error"]["name"] == "ModuleNotFoundError"


def test_without_a_working_ipython_a_cell_still_awaits_and_shows_its_value_and_errors(python):
    assert python.text("import asyncio\n%cd /\nawait asyncio.sleep(0, 41)") == "41"
    assert (python.text("_ + 1"), python.run("1;")) == ("42", {})
    assert python.run("display([1])")["result"]["formats"]["application/json"] == "[1]"
    trace = python.run("1 / 0")["error"]["traceback"]
    assert trace.count("File ") == 1 and "1 / 0" in trace

"""Reading .env files, and telling how to run an app from its files."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade_gateway.apps.config import AppConfig
from stockade_gateway.apps.detection import TELLING_FILES, plan_for
from stockade_gateway.apps.dotenv import read_dotenv
from stockade_gateway.templates.building.log import Lines
from stockade_services.errors import InvalidArgument

DOTENV = """\ufeff# A comment

export PLAIN=value # trailing
SPACED = two words
EMPTY=
HASH=a#b
URL=postgres://u:p$ss@db.test/x?a=b
SINGLE='${NOT} "expanded"'
ESCAPED="one\\ntwo \\"three\\""
KEY="-----BEGIN-----
abc
-----END-----"
PLAIN=last"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_dotenv_file_is_read_as_people_write_one(newline):
    assert read_dotenv(DOTENV.replace("\n", newline)) == {
        "PLAIN": "last",
        "SPACED": "two words",
        "EMPTY": "",
        "HASH": "a#b",
        "URL": "postgres://u:p$ss@db.test/x?a=b",
        "SINGLE": '${NOT} "expanded"',
        "ESCAPED": 'one\ntwo "three"',
        "KEY": "-----BEGIN-----\nabc\n-----END-----",
    }


@pytest.mark.parametrize("line", ['B="hunter2', "hunter2", "B: hunter2"])
def test_a_bad_line_is_named_by_number_and_not_repeated(line):
    with pytest.raises(InvalidArgument, match="Line 3 ") as refusal:
        read_dotenv(f"A=1\n\n{line}\nC=3\n")
    assert "hunter2" not in refusal.value.message


def package(**fields):
    return {"package.json": json.dumps(fields)}


@pytest.mark.parametrize(
    ("files", "settings", "framework", "install", "start"),
    [
        (
            {"main.py": "api = FastAPI()", "requirements.txt": ""},
            {},
            "python",
            "-r requirements",
            "uvicorn main:api",
        ),
        ({"app.py": "app = flask.Flask(__name__)", **package()}, {}, "python", "", "flask --app app:app run"),
        (
            {"pyproject.toml": "[project]", "Procfile": "web: gunicorn x\r\n"},
            {},
            "python",
            "install .",
            "gunicorn x",
        ),
        (
            {**package(scripts={"start": "x"}, dependencies={"a": "1"}), "package-lock.json": ""},
            {},
            "node",
            "npm ci",
            "npm start",
        ),
        ({**package(), "server.js": ""}, {}, "node", "", "node server.js"),
        (package(scripts={"start": "x", "prepare": "y"}), {}, "node", "npm install", "npm start"),
        (package(scripts={"start": "x"}, workspaces=["a"]), {}, "node", "npm install", "npm start"),
        (package(dependencies={"next": "1"}), {}, "nextjs", "npm install", "next start"),
        (
            package(devDependencies={"vite": "1"}, scripts={"build": "x"}),
            {},
            "vite",
            "npm install",
            "in dist build",
        ),
        ({"public/index.html": ""}, {}, "static", "", "--directory public"),
        ({"requirements.txt": ""}, {"install_command": "", "start_command": "./run"}, "python", "", "./run"),
    ],
)
def test_the_way_to_run_an_app_is_detected(files, settings, framework, install, start):
    plan = plan_for(AppConfig(git_url="https://git.test/a", **settings), files)
    assert (plan.framework, bool(plan.install)) == (framework, bool(install))
    assert install in plan.install and start in plan.start


@given(
    st.dictionaries(
        st.sampled_from(TELLING_FILES), st.sampled_from(["", "[]", '{"scripts": 7}', "{}", "web:"])
    )
)
def test_any_repository_gets_a_start_command_or_a_clear_refusal(files):
    with suppress(InvalidArgument):
        assert plan_for(AppConfig(git_url="https://git.test/a"), files).start


def test_half_a_secret_at_a_gap_in_the_output_is_not_kept():
    log = Lines(["secret-value"])
    log.output(b"whole\nsecret-")
    log.output(b"-value\nnext\n", after_gap=True)
    assert log.pending == ["| whole", "| ...", "| next"]

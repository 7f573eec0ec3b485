"""The client with only what `pip install .` brings."""

import ast
import asyncio
import os
import subprocess
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from sqlalchemy import NullPool
from sqlalchemy.ext.asyncio import create_async_engine

from stockade_auditd.evidence.rendering import files_in
from stockade_auditd.sealing import Seal
from stockade_auditd.signing import Notary
from stockade_evidence.pack import manifest_text

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
NEED_AN_EXTRA = (
    "stockade.answers",
    "stockade.cli.answers",
    "stockade.cli.mcp",
    "stockade.mcp_",
    "stockade.inspect_",
)


def brought_by(requirements):
    found = {}
    for requirement in map(Requirement, requirements or ()):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            package = distribution(requirement.name)
            found |= {package.name: package} | brought_by(package.requires)
    return found


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs a Python that sees the wheel's packages and their dependencies, and nothing else."""
    site = tmp_path_factory.mktemp("site")
    installed = [*brought_by(PYPROJECT["project"]["dependencies"]).values()]
    for package in installed:
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            (site / top).symlink_to(package.locate_file(top))
    for package in map(Path, PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]):
        (site / package.name).symlink_to(ROOT / package)
    (own := site / "stockade-0.dist-info").mkdir()
    (own / "METADATA").write_text("Name: stockade\nVersion: 0\n")
    commands = PYPROJECT["project"]["entry-points"]["stockade.commands"]["server"]
    (own / "entry_points.txt").write_text(f"[stockade.commands]\nserver = {commands}\n")

    def run(*arguments):
        env = {**os.environ, "PYTHONPATH": str(site)}
        command = [sys.executable, "-S", *map(str, arguments)]
        return subprocess.run(command, env=env, cwd=site, capture_output=True, text=True)

    return run


def test_it_does_not_grow():
    assert len(brought_by(PYPROJECT["project"]["dependencies"])) <= 25


def test_the_extra_for_the_model_includes_the_one_for_answers():
    extras = PYPROJECT["project"]["optional-dependencies"]
    assert set(extras["answers"]) < set(extras["answers-model"])


def test_the_extra_server_has_all_that_the_services_import():
    wanted = PYPROJECT["project"]["dependencies"] + PYPROJECT["project"]["optional-dependencies"]["server"]
    there = {file.parts[0].partition(".")[0] for each in brought_by(wanted).values() for file in each.files}
    packages = PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    imported = {
        name.partition(".")[0]
        for package in set(packages) - {"client/stockade"}
        for path in (ROOT / package).rglob("*.py")
        if "agent" not in path.relative_to(ROOT).parts  # It runs in guests.
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in (
            [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
        )
    }
    outside = {name for name in imported - there - sys.stdlib_module_names if not name.startswith("stockade")}
    assert "grpc" in imported and outside <= {"mypy_boto3_kms", "mypy_boto3_s3", "_typeshed"}  # Only types.


def test_it_imports_without_the_server_or_anything_that_only_unix_has(python):
    program = f"""
import importlib, pkgutil, sys
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios", "tty"]))
for top in ("stockade", "stockade_evidence"):
    for module in pkgutil.walk_packages(importlib.import_module(top).__path__, top + "."):
        if not module.name.startswith({(*NEED_AN_EXTRA, "stockade.__main__")}):
            importlib.import_module(module.name)
"""
    done = python("-c", program)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("command", "extra"),
    [("up", "server"), ("doctor", "server"), ("answers check", "answers"), ("mcp", "mcp")],
)
def test_a_command_whose_extra_is_missing_says_what_to_install(python, tmp_path, command, extra):
    done = python("-m", "stockade", *command.split(), "--home", tmp_path)
    assert done.returncode == 1 and f"pip install '.[{extra}]'" in done.stderr
    assert "Traceback" not in done.stderr and not os.listdir(tmp_path)


def test_the_change_gate_needs_no_extra(python):
    assert python("-m", "stockade", "gate", "--help").returncode == 0


def signed_by(stack, text):
    """As the install's operator could, with auditd's database and its seal key."""

    async def sign():
        engine = create_async_engine(f"sqlite+aiosqlite:///{state / 'audit.db'}", poolclass=NullPool)
        return await Notary(engine, None, Seal(state / "seal.key"), state / "copy.pub").sign(text)

    state = stack.home.state("auditd")
    return asyncio.run(sign()).note


def test_it_recomputes_a_pack_and_rejects_one_that_was_edited_and_signed_again(
    python, stack, tmp_path, monkeypatch
):
    def run(*arguments, status=0):
        done = python("-m", "stockade", *arguments)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    monkeypatch.setenv("STOCKADE_URL", stack.url)
    monkeypatch.setenv("STOCKADE_API_KEY", stack.new_org()[0].api_key)
    monkeypatch.setenv("STOCKADE_HOME", "/nonexistent")
    assert "6 x 7 = 42" in run("run", ROOT / "examples/hello.py")
    run("ls")
    run("evidence", "pack", "--out", tmp_path)
    monkeypatch.delenv("STOCKADE_URL")
    verify = ["audit", "verify", tmp_path, "--key", stack.home.path / "log.pub"]

    def edit_and_sign(old, new):
        origin = (manifest := tmp_path / "MANIFEST").read_text().splitlines()[1]
        manifest.unlink()
        for path in (tmp_path / "assessment.json", tmp_path / "index.html"):
            path.write_text(path.read_text().replace(old, new))
        manifest.write_text(signed_by(stack, manifest_text(origin, files_in(tmp_path))))

    edit_and_sign("", "")
    assert "Recomputed from its records" in run(*verify)
    edit_and_sign("fail", "pass")
    assert "assessment.json does not follow from the records" in run(*verify, status=1)

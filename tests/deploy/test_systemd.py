"""The units in deploy/systemd."""

import subprocess
import sys
from pathlib import Path

import pytest

from stockade.home import DEFAULT_HOME
from stockade_services.home import Home
from tests.harness.programs import program

REPOSITORY = Path(__file__).parents[2]
UNITS = REPOSITORY / "deploy/systemd"


@pytest.fixture
def analyze(tmp_path):
    """Runs systemd-analyze on copies that name this interpreter, as it insists that the program exists."""
    for unit in UNITS.glob("stockade*"):
        (tmp_path / unit.name).write_text(
            unit.read_text().replace("/opt/stockade/bin/python", sys.executable)
        )
    tool = program("systemd-analyze", "apt-get install systemd")

    def run(*arguments):
        done = subprocess.run([tool, *arguments], cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return run


def test_the_units_pass_verification_and_a_misspelt_option_does_not(analyze, tmp_path):
    units = [f"./{unit.name}" for unit in tmp_path.iterdir()]
    assert len(units) == 8
    code, said = analyze("verify", "--man=no", *units)
    assert (code, [line for line in said.splitlines() if "stockade" in line]) == (0, [])
    with (tmp_path / "stockade-netd.service").open("a") as unit:
        unit.write("NoNewPrivilege=yes\n")
    assert "NoNewPrivilege" in analyze("verify", "--man=no", *units)[1]


@pytest.mark.parametrize("name", ["auditd", "gateway"])
def test_systemd_rates_the_unprivileged_units_as_well_confined(analyze, name):
    code, said = analyze("security", "--offline=yes", "--threshold=30", f"./stockade-{name}.service")
    assert code == 0, said


def test_the_sockets_directory_is_the_one_that_the_daemons_use():
    sockets = Home(DEFAULT_HOME).socket("auditd").parent
    assert f"d {sockets} 3770 root stockade" in (UNITS / "tmpfiles.conf").read_text()

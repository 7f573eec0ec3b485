"""The units in deploy/systemd."""

import re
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
    assert len(units) == 9
    code, said = analyze("verify", "--man=no", *units)
    assert (code, [line for line in said.splitlines() if "stockade" in line]) == (0, [])
    with (tmp_path / "stockade-netd.service").open("a") as unit:
        unit.write("NoNewPrivilege=yes\n")
    assert "NoNewPrivilege" in analyze("verify", "--man=no", *units)[1]


@pytest.mark.parametrize("name", ["auditd", "gateway"])
def test_systemd_rates_the_unprivileged_units_as_well_confined(analyze, name):
    code, said = analyze("security", "--offline=yes", "--threshold=30", f"./stockade-{name}.service")
    assert code == 0, said


def test_hostd_can_read_the_clock_under_its_units_filter_and_cannot_set_it(analyze):
    def calls(name):
        if not name.startswith("@"):
            return {name}
        listed = re.findall(r"^ +([@\w-]+)$", analyze("syscall-filter", name)[1], re.MULTILINE)
        return {call for member in listed for call in calls(member)}

    def read_without(denied):
        program = """
import ctypes, sys
from stockade_hostd.host.facts import clock
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
allow, refuse = 0x7FFF0000, 0x50001
rules = ctypes.c_void_p(seccomp.seccomp_init(allow))
for call in sys.argv[1:]:
    seccomp.seccomp_rule_add(rules, refuse, seccomp.seccomp_syscall_resolve_name(call.encode()), 0)
assert seccomp.seccomp_load(rules) == 0
print(clock().synchronised)
"""
        return subprocess.check_output([sys.executable, "-c", program, *denied], text=True).strip()

    unit, denied = (UNITS / "stockade-hostd.service").read_text(), set()
    for deny, names in re.findall(r"^SystemCallFilter=(~?)(.*)", unit, re.MULTILINE):
        named = {call for name in names.split() for call in calls(name)}
        denied = denied | named if deny else denied - named
    assert read_without(denied) in ("True", "False")
    assert read_without(calls("@clock")) == "None"
    assert {"clock_settime", "settimeofday"} <= denied
    assert not re.search(r"^CapabilityBoundingSet=.*CAP_SYS_TIME", unit, re.MULTILINE)


def test_the_sockets_directory_is_the_one_that_the_daemons_use():
    sockets = Home(DEFAULT_HOME).socket("auditd").parent
    assert f"d {sockets} 3770 root stockade" in (UNITS / "tmpfiles.conf").read_text()

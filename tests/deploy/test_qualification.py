"""Which releases are accepted, and what a qualification changes. The programs only tell their version."""

import json
from datetime import UTC, date, datetime, timedelta

import pytest

from stockade_deploy import firecracker, qualification
from stockade_deploy.errors import DeployError
from stockade_deploy.selftest.run import Report
from stockade_hostd.vmm import kvm
from stockade_hostd.vmm.firecracker import release
from stockade_hostd.vmm.firecracker.driver import FirecrackerDriver
from stockade_hostd.vmm.firecracker.limits import RateLimits
from stockade_services.errors import NotSupported
from tests.harness.firecracker_programs import write_programs

SOON = datetime.now(UTC).date() + timedelta(days=90)


@pytest.fixture
def qualify(tmp_path, monkeypatch):
    monkeypatch.setattr(kvm, "objection", lambda: None)

    def run(version, result="passed", until=SOON):
        def test(programs, *_):
            assert release.find(programs).version == version
            if result == "no start":
                raise DeployError("hostd has exited.")
            return Report(result=result, at=datetime.now(UTC), machine={}, checks=[])

        monkeypatch.setattr(qualification, "_test", test)
        source = str(write_programs(tmp_path / version, version))
        return qualification.qualify(source, tmp_path / "to", print, print, supported_until=until)

    return run


@pytest.fixture
def install(tmp_path):
    return lambda version: firecracker.install(str(tmp_path / version), tmp_path / "to", print)


@pytest.mark.parametrize(
    ("version", "ends"),
    [("1.15.1", date(2026, 9, 9)), ("1.16.2", date(2026, 12, 3)), ("1.17.3", date(2027, 3, 10))],
)
def test_a_listed_release_is_accepted_with_its_end_date(tmp_path, version, ends):
    assert release.find(write_programs(tmp_path, version)).support_ends == ends


async def test_a_newer_release_is_accepted_once_those_very_programs_have_passed(tmp_path, qualify, install):
    write_programs(tmp_path / "1.99.0", "1.99.0")
    with pytest.raises(NotSupported, match="stockade firecracker qualify"):
        install("1.99.0")
    _, path = qualify("1.99.0")
    assert json.loads(path.read_text())["selftest"]["result"] == "passed"
    assert [each.name for each in (tmp_path / "to").iterdir()] == ["qualified"]
    assert install("1.99.0").support_ends == SOON

    qualify("1.17.0")
    install("1.17.0")
    driver = await FirecrackerDriver.probe(tmp_path / "to", RateLimits())
    assert driver.support_ends == {"1.17.0": date(2027, 3, 10), "1.99.0": SOON}

    with (tmp_path / "1.99.0/jailer").open("a") as program:
        program.write("# Another build.\n")
    with pytest.raises(NotSupported, match="stockade firecracker qualify"):
        install("1.99.0")


@pytest.mark.parametrize("result", ["failed", "partial", "no start"])
def test_anything_but_a_pass_is_recorded_and_withdraws_an_earlier_one(qualify, install, result):
    qualify("1.99.0")
    assert json.loads(qualify("1.99.0", result)[1].read_text())["result"] == "failed"
    with pytest.raises(NotSupported, match="has not passed"):
        install("1.99.0")


@pytest.mark.parametrize(
    ("version", "until", "message"),
    [
        ("1.16.1", SOON, "hang after a pause"),
        ("1.14.4", SOON, "too old"),
        ("1.99.0-dev", SOON, "not a release"),
        ("1.99.0", None, "--supported-until"),
        ("1.99.0", SOON + timedelta(days=365), "at most a year"),
    ],
)
def test_what_cannot_be_qualified_is_refused_before_any_test(tmp_path, qualify, version, until, message):
    with pytest.raises((DeployError, NotSupported), match=message):
        qualify(version, until=until)
    assert not list((tmp_path / "to").iterdir())

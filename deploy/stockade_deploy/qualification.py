"""Runs the self-test on a Firecracker release, in a home of its own, and records the result."""

import shutil
import tempfile
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from stockade_deploy import firecracker
from stockade_deploy.errors import DeployError
from stockade_deploy.install import Install, Progress
from stockade_deploy.selftest import run as selftest
from stockade_hostd.vmm import kvm
from stockade_hostd.vmm.firecracker import release, support
from stockade_hostd.vmm.firecracker.support import Qualification

# Firecracker supports no release for longer.
_LONGEST_SUPPORT = timedelta(days=366)

Show = Callable[[selftest.Outcome], None]


def qualify(
    source: str,
    directory: Path,
    progress: Progress,
    show: Show,
    sha256: str | None = None,
    supported_until: date | None = None,
) -> tuple[Qualification, Path]:
    """Returns the record and its file in `directory`. It installs nothing."""
    if reason := kvm.objection():
        raise DeployError(f"Firecracker cannot be tested here, because {reason}.")
    with firecracker.staged(source, directory, progress, sha256) as staged:
        version, pair = release.identify(staged)[2], [staged / name for name in release.PROGRAMS]
        now = datetime.now(UTC)
        ends = support.listed_end(version) or supported_until
        if ends is None or ends > now.date() + _LONGEST_SUPPORT:
            raise DeployError(
                f"Give --supported-until the day on which support for {version} ends, "
                "from Firecracker's release policy. That is at most a year away."
            )
        record = Qualification(version=version, result="running", at=now, support_ends=ends)
        _write(support.record_path(staged, pair), record)
        try:
            report = _test(staged, progress, show)
            record.result = "passed" if report.result == "passed" else "failed"
            record.selftest = report.model_dump(mode="json")
        except DeployError as error:
            record.result, record.error = "failed", str(error)
        path = support.record_path(directory, pair)
        _write(path, record)
    return record, path


def _test(programs: Path, progress: Progress, show: Show) -> selftest.Report:
    settings = {"STOCKADE_HOSTD_DRIVER": "firecracker", "STOCKADE_HOSTD_FIRECRACKER_DIR": str(programs)}
    # A bake that an earlier run left would spare these programs a boot.
    settings["STOCKADE_HOSTD_SHARE_BAKES"] = "false"
    settings["STOCKADE_GATEWAY_TEMPLATES__WARM"] = '["base"]'
    home = tempfile.mkdtemp(prefix="stockade-qualify-", dir="/var/tmp")
    install = Install(home, environment=settings, progress=progress)
    try:
        install.up(port=0)
        return selftest.run(install, show)[0]
    finally:
        install.down()
        shutil.rmtree(home)


def _write(path: Path, record: Qualification) -> None:
    path.parent.mkdir(exist_ok=True, mode=0o755)
    partial = path.with_suffix(".partial")
    partial.write_text(record.model_dump_json(indent=2))
    partial.replace(path)

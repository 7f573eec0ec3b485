"""Puts back what an install has lost. It never replaces a log that is there with an older one."""

import asyncio
import filecmp
import os
import shutil
import sqlite3
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from stockade_auditd.auditd import Auditd
from stockade_auditd.recovery import Recovered, recover
from stockade_deploy.backup.container import Backup
from stockade_deploy.backup.databases import Sqlite
from stockade_deploy.backup.estate import CONFIG, Estate, workspace
from stockade_deploy.backup.replay import replay
from stockade_deploy.daemon import Daemon
from stockade_deploy.errors import DeployError
from stockade_evidence.keys import LOCAL_KEY_FILE
from stockade_gateway.restores.marker import Restored, unsent_in
from stockade_services.errors import Unavailable
from stockade_services.files import sync
from stockade_services.home import Home


@dataclass
class Outcome:
    restored: list[str] = field(default_factory=list)
    set_aside: list[str] = field(default_factory=list)
    logs: list[Recovered] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    """What could not be brought back."""


def restore(
    home: Home, backup: Backup, key: bytes, *, replace: bool = False, without_archive: bool = False
) -> Outcome:
    """Restore each database that is missing or empty. `replace` sets the gateway's SQLite database aside."""
    _require_stopped(home)
    outcome = Outcome()
    with workspace(home) as directory:
        files = backup.unpack(directory, key)
        if CONFIG in files and not (home.config_file.exists() and home.config_file.stat().st_size):
            home.config_file.touch(mode=0o600)
            shutil.copyfile(files[CONFIG], home.config_file)
        estate = Estate(home)
        lost = [service for service, database in estate.databases.items() if database.is_empty()]
        live = estate.databases["gateway"]
        replacing = replace and "gateway" not in lost
        if replacing and (not isinstance(live, Sqlite) or estate.shares_database):
            raise DeployError(
                "--replace is for SQLite. On PostgreSQL, point database_url at an empty database."
            )
        if not (lost or replacing or estate.audit.restore_marker.exists() or Restored.path(home).exists()):
            raise DeployError(
                "Both databases are there, so nothing was restored. "
                "To take the gateway's back to this backup, add --replace. A log is never taken back."
            )
        dumps = {service: estate.dump_of(service, files) for service in [*lost, *["gateway"] * replacing]}
        marker = Restored(backup_id=backup.id, taken_at=backup.taken_at)
        if replacing and isinstance(live, Sqlite):
            try:
                marker.unsent = unsent_in(live.path)
            except sqlite3.Error:
                outcome.lost.append("Any event that still waited in the damaged database, and its change.")
        _mark(estate, dumps.keys(), marker)
        if replacing and isinstance(live, Sqlite):
            for path in live.files():
                _set_aside(path, outcome)
        for service, dump in dumps.items():
            _load(estate, service, dump, files, outcome)
        return _catch_up(estate, outcome, without_archive)


def adopt(home: Home, *, without_archive: bool = False) -> Outcome:
    """For databases that were taken back by other means, such as PostgreSQL's point-in-time recovery."""
    _require_stopped(home)
    with workspace(home):
        estate = Estate(home)
        if empty := [service for service, database in estate.databases.items() if database.is_empty()]:
            raise DeployError(
                f"The database of {' and '.join(empty)} is empty. Name a backup to restore it from."
            )
        _mark(estate, estate.databases, Restored(backup_id=None, taken_at=None))
        return _catch_up(estate, Outcome(), without_archive)


def _require_stopped(home: Home) -> None:
    if running := [name for name in ("gateway", "auditd") if Daemon(home, name).pid]:
        raise DeployError(
            f"Stop {' and '.join(running)} first, on every machine: `stockade down` does it here."
        )


def _mark(estate: Estate, services: Collection[str], restored: Restored) -> None:
    """Before anything is loaded, so that a restore which is cut short cannot be served from unnoticed."""
    if "gateway" in services:
        restored.save(estate.home)
    if "auditd" in services:
        estate.audit.restore_marker.touch()
        sync(estate.audit.state)


def _load(estate: Estate, service: str, dump: Path, files: Mapping[str, Path], outcome: Outcome) -> None:
    for name, target in estate.files[service].items():
        if name in files:
            _place(files[name], target, outcome)
    if estate.databases[service].is_empty():  # One that both share is loaded once.
        estate.databases[service].load(dump)
    outcome.restored.append(service)


def _place(source: Path, target: Path, outcome: Outcome) -> None:
    if target.exists() and filecmp.cmp(source, target, shallow=False):
        return
    _set_aside(target, outcome)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.touch(mode=0o600)
    shutil.copyfile(source, target)
    sync(target)


def _set_aside(path: Path, outcome: Outcome) -> None:
    if path.exists():
        folder = path.with_name(f"before-restore-{datetime.now(UTC):%Y%m%dT%H%M%SZ}")
        folder.mkdir(mode=0o700, exist_ok=True)
        outcome.set_aside.append(str(path.rename(folder / path.name)))


def _catch_up(estate: Estate, outcome: Outcome, without_archive: bool) -> Outcome:
    async def run() -> list[Recovered]:
        async with Auditd.open(estate.audit) as auditd:
            return await recover(auditd, without_archive=without_archive)

    if estate.audit.restore_marker.exists():
        try:
            outcome.logs = asyncio.run(run())
        except Unavailable as error:
            raise DeployError(
                f"The log cannot catch up with its archive, so auditd will not start. {error.message} "
                "Run this again, or with --without-archive if the archive is lost for good."
            ) from None
        estate.audit.restore_marker.unlink()
    try:
        if Restored.path(estate.home).exists():
            outcome.lost += asyncio.run(replay(estate))
    finally:
        _hand_over(estate)
    return outcome


def _hand_over(estate: Estate) -> None:
    """Where each daemon has a user of its own, what root has just written must become that user's."""
    published = {"auditd": [estate.home.path / LOCAL_KEY_FILE], "gateway": []}
    for service, files in estate.files.items():
        state = estate.home.state(service)
        owner = state.stat()
        for path in (*state.iterdir(), *files.values(), *published[service]):
            if owner.st_uid != os.geteuid() and path.is_file() and path.lstat().st_uid == os.geteuid():
                os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)

"""Making backups, proving that they restore, and removing old ones. Each is recorded."""

import asyncio
import hashlib
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import SecretStr
from sqlalchemy.exc import SQLAlchemyError

from stockade_auditd import recovery
from stockade_auditd.auditd import Auditd
from stockade_deploy.backup.container import SUFFIX, Backup
from stockade_deploy.backup.estate import CONFIG, ROOT_KEY, SEAL_KEY, Estate, Recorder, workspace
from stockade_deploy.errors import DeployError
from stockade_gateway.restores.check import check as check_gateway
from stockade_services.config import ConfigError
from stockade_services.errors import StockadeError
from stockade_services.events import new_event, system_caller
from stockade_services.home import Home
from stockade_services.ids import new_id
from stockade_services.outbox import Outbox


def create(home: Home, out: Path, key: bytes) -> Backup:
    """`out` is the file to make, or a directory to make it in. The services may be running."""
    estate = Estate(home)
    if not estate.retention_days:
        raise DeployError(
            "Deletion receipts here say that no backup is ever made. "
            "Set backup_retention_days in [gateway.deletions] first."
        )
    with workspace(home) as directory:
        taken_at, backup_id = datetime.now(UTC), new_id("bak_")
        path = out / f"{taken_at:%Y%m%dT%H%M%SZ}-{backup_id}{SUFFIX}" if out.is_dir() else out
        files = {CONFIG: home.config_file} if home.config_file.exists() else {}
        for service, database in estate.databases.items():
            if (name := estate.dump_name(service)) not in files:
                database.dump(files.setdefault(name, directory / name))
            files |= {name: source for name, source in estate.files[service].items() if source.exists()}
        if SEAL_KEY not in files:
            raise DeployError(
                f"{estate.audit.seal_key} is missing. A restored log could not sign without it."
            )
        backup = Backup(path, backup_id, taken_at)
        backup.write(files, key)
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        _record(
            home,
            "backup.created",
            backup,
            {"sha256": digest, "size_bytes": path.stat().st_size, "parts": sorted(files)},
        )
    return backup


def restore_test(home: Home, backup: Backup, key: bytes) -> dict[str, int]:
    """Restore into scratch databases, and check each log's tree and that keys open. It signs nothing."""
    estate, started = Estate(home), time.monotonic()
    with workspace(home) as directory:
        try:
            found = _restore_and_check(estate, backup.unpack(directory, key), directory)
        except (StockadeError, ConfigError, SQLAlchemyError, OSError) as error:
            reason = error.code if isinstance(error, StockadeError) else "not_restorable"
            _record(home, "backup.tested", backup, {}, failure=reason)
            cause = error.message if isinstance(error, StockadeError) else str(error).partition("\n")[0]
            raise DeployError(f"The restore test of {backup.path} failed. {cause}") from None
        _record(home, "backup.tested", backup, {**found, "seconds": round(time.monotonic() - started, 1)})
    return found


def _restore_and_check(estate: Estate, files: Mapping[str, Path], directory: Path) -> dict[str, int]:
    urls: dict[Path, str] = {}
    with ExitStack() as scratches:
        for service, database in estate.databases.items():
            if (dump := estate.dump_of(service, files)) not in urls:
                scratch = scratches.enter_context(database.scratch(directory))
                scratch.load(dump)
                urls[dump] = scratch.url
        # A copy, not a new instance: that would read the live database's URL from the environment.
        settings = estate.audit.model_copy(
            update={
                "home": Home(directory / "home"),
                "database_url": SecretStr(urls[estate.dump_of("auditd", files)]),
                "seal_key_file": directory / SEAL_KEY,
            }
        )

        async def check() -> dict[str, int]:
            async with Auditd.open(settings) as auditd:
                entries = await recovery.check(auditd)
            gateway = await check_gateway(
                urls[estate.dump_of("gateway", files)], estate.gateway, directory / ROOT_KEY
            )
            return {"log_entries": entries, **gateway}

        return asyncio.run(check())


def backups_in(directory: Path) -> list[Backup]:
    """Oldest first."""
    found = []
    for path in directory.glob(f"*{SUFFIX}"):
        with suppress(DeployError):
            found.append(Backup.at(path))
    return sorted(found, key=lambda backup: backup.taken_at)


def prune(home: Home, directory: Path, ahead: timedelta) -> list[Backup]:
    """Remove all but the newest that would outlive, within `ahead`, what deletion receipts promise."""
    cutoff = datetime.now(UTC) + ahead - timedelta(days=Estate(home).retention_days)
    due = [backup for backup in backups_in(directory)[:-1] if backup.taken_at < cutoff]
    with workspace(home):
        for backup in due:
            backup.path.unlink()
            _record(home, "backup.removed", backup, {})
    return due


def _record(home: Home, name: str, backup: Backup, details: Mapping[str, object], failure: str = "") -> None:
    """Through an outbox, so that it arrives with the next backup if auditd is down now."""
    event = new_event(
        name,
        system_caller(Recorder.service),
        action={"backup.created": "backup.create", "backup.tested": "backup.test"}.get(name, "backup.remove"),
        resource=("backup", backup.id),
        status="failed" if failure else "completed",
        reason=failure,
        details={"taken_at": backup.taken_at.isoformat(), **details},
    )

    async def post() -> None:
        async with Outbox.open(Recorder.load(home)) as outbox:
            await outbox.post(event)

    asyncio.run(post())

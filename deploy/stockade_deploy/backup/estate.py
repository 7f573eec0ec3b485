"""What a backup holds, and where each part lives in one install.

Snapshots and volumes are not in it. They stay in the object store, where a deletion can reach them.
"""

import fcntl
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from stockade_auditd.settings import Settings as AuditSettings
from stockade_deploy.backup.databases import Database, Postgres, Sqlite, database_at
from stockade_deploy.errors import DeployError
from stockade_gateway.wiring.settings import Settings as GatewaySettings
from stockade_services.config import ServiceSettings
from stockade_services.home import Home

CONFIG = "stockade.toml"
ROOT_KEY = "root.key"
SEAL_KEY = "seal.key"


class Recorder(ServiceSettings):
    """Gives backups an outbox of their own."""

    service: ClassVar[str] = "backup"

    def peer(self, service: str) -> str:
        """Always this machine's: the command has no identity in a fleet."""
        return self.home.address(service)


class Estate:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.audit = AuditSettings.load(home)
        self.gateway = gateway = GatewaySettings.load(home)
        self.retention_days = gateway.deletions.backup_retention_days
        state = home.state("gateway")
        # The gateway's is copied first, so that the log in a backup is never behind it.
        self.databases: dict[str, Database] = {
            "gateway": database_at(gateway.database),
            "auditd": database_at(self.audit.database),
        }
        self.files = {
            "gateway": {
                ROOT_KEY: gateway.keys.root_file or state / ROOT_KEY,
                "image-signing.key": state / "image-signing.key",
                "credentials.json": home.path / "credentials.json",
            },
            "auditd": {SEAL_KEY: self.audit.seal_key},
        }

    @property
    def shares_database(self) -> bool:
        return self.databases["gateway"] == self.databases["auditd"]

    def dump_name(self, service: str) -> str:
        return ("shared" if self.shares_database else service) + self.databases[service].suffix

    def dump_of(self, service: str, unpacked: Mapping[str, Path]) -> Path:
        if self.dump_name(service) not in unpacked:
            held = ", ".join(name for name in unpacked if name.endswith((Sqlite.suffix, Postgres.suffix)))
            raise DeployError(
                f"The backup holds {held}, and the settings here call for {self.dump_name(service)}. "
                "Set database_url as it was: the same engine, and shared by the gateway and auditd or not."
            )
        return unpacked[self.dump_name(service)]


@contextmanager
def workspace(home: Home) -> Iterator[Path]:
    """Unsealed copies stay under the home, in a directory that one command at a time uses and empties."""
    state = home.state(Recorder.service)
    with (state / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        directory = state / "work"
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(mode=0o700)
        try:
            yield directory
        finally:
            shutil.rmtree(directory)

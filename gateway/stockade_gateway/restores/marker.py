"""The file by which a restore tells the next gateway to replay the log."""

import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from stockade_services.files import sync
from stockade_services.home import Home


class Restored(BaseModel):
    version: Literal[1] = 1
    backup_id: str | None
    taken_at: datetime | None
    """None if it is not known how old the database is."""
    unsent: list[tuple[str, str]] = []
    """The events that still waited in the database that was replaced: each one's producer, and it in hex."""

    @staticmethod
    def path(home: Home) -> Path:
        return home.state("gateway") / "restored.json"

    def save(self, home: Home) -> None:
        path = self.path(home)
        if path.exists():  # An earlier restore was cut short.
            self.unsent = self.model_validate_json(path.read_text()).unsent + self.unsent
        path.write_text(self.model_dump_json())
        sync(path)
        sync(path.parent)


def unsent_in(database: Path) -> list[tuple[str, str]]:
    """Raises `sqlite3.Error` if the file is too damaged to say."""
    with closing(sqlite3.connect(database)) as connection:
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'pending_events'").fetchone():
            return []
        return connection.execute(
            "SELECT producer, hex(entry) FROM pending_events ORDER BY position"
        ).fetchall()

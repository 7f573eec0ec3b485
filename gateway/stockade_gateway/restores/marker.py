"""The file by which a restore tells the next gateway to replay the log."""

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

    @staticmethod
    def path(home: Home) -> Path:
        return home.state("gateway") / "restored.json"

    def save(self, home: Home) -> None:
        path = self.path(home)
        path.write_text(self.model_dump_json())
        sync(path)
        sync(path.parent)

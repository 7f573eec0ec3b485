"""What the worker does. Each job opens the database for itself, and gives back little."""

import asyncio
import gzip
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from stockade_auditd.evidence.excerpting import Excerpter
from stockade_auditd.evidence.standings import Standings
from stockade_auditd.tables import open_engine
from stockade_evidence import excerpt
from stockade_evidence.assessment import assess
from stockade_evidence.controls.record import Window
from stockade_evidence.entry import PLATFORM_LOG, Json
from stockade_evidence.recompute import ASSESSMENT


@dataclass(frozen=True)
class Assess:
    """Writes the records and the assessment to `directory`. Returns the fields of `Assessed`."""

    database: str = field(repr=False)
    directory: Path
    log: str
    notes: Mapping[str, str]
    """The signed checkpoint of each log that is read."""
    window: Window
    made_at: datetime
    draw_id: str | None
    skip: int = 0

    def __call__(self) -> tuple[dict[str, str], Json | None, list[Json]]:
        records = self.directory / excerpt.FILE
        asyncio.run(self._excerpt(records))
        found = assess(records, self.log, self.window, self.made_at, self.draw_id, self.skip)
        (self.directory / ASSESSMENT).write_text(json.dumps(found.document))
        results = {control["id"]: control["result"] for control in found.document["controls"]}
        return results, found.sample, [item for item in found.document["poam"]["items"] if "result" in item]

    async def _excerpt(self, path: Path) -> None:
        async with open_engine(self.database) as engine:
            with gzip.open(path, "wb", compresslevel=3) as out:
                for log, note in self.notes.items():
                    for_org = None if self.log in (PLATFORM_LOG, log) else self.log
                    await Excerpter(engine, note, self.window, for_org).write(out)


@dataclass(frozen=True)
class KeepStandings:
    database: str = field(repr=False)
    sizes: Mapping[str, int]

    def __call__(self) -> None:
        asyncio.run(self._run())

    async def _run(self) -> None:
        async with open_engine(self.database) as engine:
            for log, size in self.sizes.items():
                await Standings(engine).at(log, size)

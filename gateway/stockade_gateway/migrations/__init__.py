"""The database's Alembic revisions. Each package has a branch, and a released revision never changes."""

import json
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncEngine

from stockade_gateway.core.tables import now
from stockade_protos.audit.v1.ingest_pb2 import Event, SequencedEvent
from stockade_services import database
from stockade_services.ids import new_id


async def migrate(engine: AsyncEngine, target: str = "heads") -> None:
    await database.migrate(engine, "gateway", [Path(__file__).parent], target)


def enqueue(kind: str, org_id: str | None, /, due_at: datetime | None = None, **arguments: str) -> None:
    """For a revision that hands unfinished work to the job runner. Give the job's fields in their order."""
    from alembic import op

    text = json.dumps(arguments, separators=(",", ":"), ensure_ascii=False)
    job = {"kind": kind, "arguments": text, "org_id": org_id or "", "failures": 0}
    times = {"created_at": now(), "due_at": due_at or now()}
    table = sa.table("jobs", *map(sa.column, job), *(sa.column(name, database.UtcDateTime) for name in times))
    op.execute(table.insert().values(job | times))


def record(events: Sequence[Event]) -> None:
    """For a revision that finds events which were never sent. They get a producer of their own."""
    from alembic import op

    table = sa.table("pending_events", sa.column("producer"), sa.column("entry", sa.LargeBinary))
    producer, counts = new_id("gateway/"), Counter[str]()
    for event in events:
        counts[event.tenant.org_id] += 1
        entry = SequencedEvent(sequence=counts[event.tenant.org_id], event=event)
        op.execute(table.insert().values(producer=producer, entry=entry.SerializeToString()))

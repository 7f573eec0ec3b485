"""Moves the events that the first release kept in a file into the database."""

import sys
from contextlib import closing

from stockade_gateway.core.store import Store
from stockade_services.fleet import own_name
from stockade_services.home import Home
from stockade_services.spool import Spool


async def import_outbox(store: Store, home: Home) -> None:
    """They keep their producer and numbers. If it is cut short, auditd passes over the repeats."""
    path = home.state("gateway") / "outbox.db"
    if not path.exists():
        return
    with closing(Spool(path)) as spool:
        producer = f"gateway/{name}.{spool.identity}" if (name := own_name()) else f"gateway/{spool.identity}"
        _, entries = spool.oldest(sys.maxsize, sys.maxsize)
    async with store.change() as change:
        for entry in entries:
            change.resend(producer, entry.SerializeToString())
    for part in path.parent.glob("outbox.db*"):
        part.unlink()

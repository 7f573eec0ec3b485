"""A whole log, with a checkpoint that covers exactly what was sent."""

from collections.abc import AsyncIterator

from stockade_auditd.auditd import Auditd
from stockade_auditd.reading import Stored
from stockade_auditd.signing import SignedCheckpoint


async def export(auditd: Auditd, log: str) -> AsyncIterator[list[Stored] | SignedCheckpoint]:
    """Pages of entries, and last the checkpoint.

    A body may expire while this runs, and the record of that lies past the checkpoint that it began
    with. So whenever it has sent an erased entry it goes on to a newer checkpoint.
    """
    sent, erased = 0, True
    while erased:
        head = await auditd.notary.checkpoint(log)
        erased = False
        async for page in auditd.reader.entries(log, sent, head.checkpoint.size):
            erased = erased or any(stored.body is None for stored in page)
            yield page
        sent = head.checkpoint.size
    yield head

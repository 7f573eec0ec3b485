"""Draws a sample of executions from the population that a checkpoint pins."""

from datetime import datetime

from stockade_auditd.auditd import Auditd
from stockade_auditd.reading import Filter
from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.entry import Json
from stockade_evidence.errors import VerificationError
from stockade_evidence.sample import Draw
from stockade_evidence.trace import CREATED
from stockade_services.errors import Conflict, InvalidArgument


async def sample(
    auditd: Auditd, log: str, start: datetime, end: datetime, count: int, seed: str, note: str = ""
) -> Json:
    """A "stockade-sample/1" document. `note` is a signed checkpoint of the log; by default a fresh one."""
    note = note or (await auditd.notary.checkpoint(log)).note
    try:
        pinned = Checkpoint.of(note)
        draw = Draw(note, start, end, count, seed)
    except (VerificationError, ValueError) as error:
        raise InvalidArgument(f"No sample can be drawn: {error}.") from None
    if pinned.origin != auditd.notary.origin(log):
        raise InvalidArgument(f"That checkpoint is of another log than {auditd.notary.origin(log)}.")
    head = await auditd.trees.head(log)
    if pinned.size > head.size or pinned.root != await auditd.trees.root(log, pinned.size):
        raise Conflict(
            f"The log does not extend that checkpoint of {pinned.size} entries. "
            "If its signature is genuine, history has been rewritten or lost.",
            code="checkpoint_mismatch",
        )
    async for event in auditd.reader.events(
        log, Filter(events=[CREATED], start=start, end=end, size=pinned.size)
    ):
        draw.offer(event["log"]["index"], event)
    return draw.document()

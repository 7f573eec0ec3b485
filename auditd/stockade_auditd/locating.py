"""Finds the record that a control's result cites, which may be in another log than its reader's."""

import re
from typing import NamedTuple

from stockade_auditd.reading import Reader, Stored
from stockade_evidence.controls.period import SHARED
from stockade_evidence.entry import PLATFORM_LOG

_ORG_ID = re.compile(r"\borg_(?!id\b|slug\b|key)\w+")


class Located(NamedTuple):
    log: str
    stored: Stored | None
    """None if it is not for this reader to see."""


def is_shared(event: str, body: str, org_id: str) -> bool:
    """Whether this org may see a record of the platform's."""
    return event in SHARED and not set(_ORG_ID.findall(body)) - {org_id}


async def locate(reader: Reader, log: str, wanted: str) -> Located | None:
    """For a reader of `log`. An org learns nothing of another's log, and an operator only whose it is."""
    if stored := await reader.by_event_id(log, wanted):
        return Located(log, stored)
    if log == PLATFORM_LOG:
        holder = await reader.log_holding(wanted) if wanted else None
        return Located(holder, None) if holder and holder != log else None
    stored = await reader.by_event_id(PLATFORM_LOG, wanted)
    if stored and stored.body and is_shared(stored.parsed()["event"], stored.body, log):
        return Located(PLATFORM_LOG, stored)
    return None

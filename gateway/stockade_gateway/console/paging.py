"""One page of a list, and the links to the others. Each list on a page has a parameter of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from fastapi import Request

from stockade_evidence.entry import Json
from stockade_gateway.audit.log import AuditLog
from stockade_gateway.core.principal import Principal
from stockade_protos.audit.v1.log_pb2 import EventFilter

T = TypeVar("T")
PAGE_ROWS = 50
SECTION_ROWS = 20
"""For a list that shares its page with others."""


@dataclass(frozen=True)
class Paged(Generic[T]):
    rows: Sequence[T]
    caption: str
    links: dict[str, str]


def number(request: Request, name: str) -> int | None:
    """People do not type these, so one that is wrong only leads to the first page."""
    text = request.query_params.get(name, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 16 else None


def _link(request: Request, name: str, value: object) -> str:
    url = request.url.remove_query_params(name)
    return "?" + (url if value is None else url.include_query_params(**{name: value})).query


def places(request: Request, total: int, name: str = "page", size: int = PAGE_ROWS) -> Paged[int]:
    """The positions that this page shows, of so many."""
    last = max(1, -(-total // size))
    at = min(max(number(request, name) or 1, 1), last)
    shown = range((at - 1) * size, min(at * size, total))
    others = {"First": 1, "Previous": at - 1, "Next": at + 1, "Last": last}
    links = {label: _link(request, name, to) for label, to in others.items() if 1 <= to <= last and to != at}
    return Paged(shown, f"{shown.start + 1:,} to {shown.stop:,} of {total:,}" if links else "", links)


def numbered(request: Request, rows: Sequence[T], name: str = "page", size: int = PAGE_ROWS) -> Paged[T]:
    shown = places(request, len(rows), name, size)
    return Paged([rows[place] for place in shown.rows], shown.caption, shown.links)


def newest_first(request: Request, rows: Sequence[T], older: object, name: str = "before") -> Paged[T]:
    """For a list whose length is not known. `older` is the cursor of the next page, or None."""
    links = {"Newest": _link(request, name, None)} if request.query_params.get(name) else {}
    links |= {} if older is None else {"Older": _link(request, name, older)}
    caption = f"{len(rows)} shown, {'and none is older' if older is None else 'and there are older ones'}"
    return Paged(rows, caption if links else "", links)


async def events(
    request: Request,
    log: AuditLog,
    reader: Principal,
    where: EventFilter,
    name: str = "before",
    size: int = PAGE_ROWS,
) -> Paged[Json]:
    found = await log.page(reader, where, size, number(request, name))
    return newest_first(request, found.events, found.next_after, name)

"""Searching and streaming a log, a page at a time, so that memory stays flat and no read stays open."""

import json
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Result, and_, func, literal, or_, select
from sqlalchemy.ext.asyncio import AsyncEngine

from stockade_auditd.clock import to_ms
from stockade_auditd.tables import bodies, headers, index_text, logs
from stockade_evidence.entry import Json, make_line
from stockade_services.events import Retention

PAGE_ENTRIES = 500
ALL_CLASSES = ("all",)
TELEMETRY = (Retention.METRICS.value, Retention.HTTP_REQUEST.value)

_ENTRY = select(headers.c.idx, headers.c.header, bodies.c.salt, bodies.c.body)
_SAME_ENTRY = and_(headers.c.log == bodies.c.log, headers.c.idx == bodies.c.idx)


class Stored(NamedTuple):
    """An entry as the database holds it. `salt` and `body` are None once it is erased."""

    idx: int
    header: str
    salt: bytes | None
    body: str | None

    def line(self) -> bytes:
        return make_line(self.idx, self.header.encode(), self.salt, self.body.encode() if self.body else None)

    def parsed(self) -> Json:
        """The event's fields, and under "log" its `index` and `header`."""
        parsed: Json = json.loads(self.line())
        return parsed


@dataclass(frozen=True, kw_only=True)
class Filter:
    """An empty field matches everything."""

    resource_id: str = ""
    related_id: str = ""
    request_id: str = ""
    actor: str = ""
    """Its id, its name, its address, or the person behind it."""
    outcome: str = ""
    reason: str = ""
    destination: str = ""
    """Part of an egress event's."""
    text: str = ""
    events: Sequence[str] = ()
    """Names, or prefixes such as "sandbox.*"."""
    classes: Sequence[str] = ()
    """With none, and no event named, metrics and HTTP requests are left out. See `ALL_CLASSES`."""
    start: datetime | None = None
    end: datetime | None = None
    """Exclusive."""
    size: int | None = None
    """Only the entries under a checkpoint of this size."""

    @property
    def words(self) -> list[str]:
        """What the body of a match holds, in any case. No column has these, so `admits` has the last say."""
        whole = (json.dumps(word) for word in (self.actor, self.outcome, self.reason) if word)
        return [*whole, *(json.dumps(word)[1:-1] for word in (self.destination, self.text) if word)]

    def admits(self, stored: Stored) -> bool:
        event = stored.parsed()
        actor, outcome = event["actor"], event["outcome"]
        names = [actor["id"], actor["subject"] or actor["type"], actor["source_ip"]]
        names += (actor.get("person", ""), actor.get("person_id", ""))
        return (
            self.actor.lower() in ("", *map(str.lower, names))
            and self.outcome in ("", outcome["status"])
            and self.reason in ("", outcome["reason"])
            and self.destination.lower() in str(event["details"].get("destination", "")).lower()
        )


def event_names(given: Iterable[str]) -> list[str]:
    """People write several in one text, between commas or spaces."""
    return [name for text in given for name in text.replace(",", " ").split()]


class Reader:
    def __init__(self, engine: AsyncEngine) -> None:
        self._engine = engine

    async def events(self, log: str, where: Filter) -> AsyncIterator[Json]:
        """The events that match, in the log's order, each as `Stored.parsed` gives it."""
        async for page in self.pages(log, where):
            for stored in page:
                yield stored.parsed()

    async def first(self, log: str, where: Filter, limit: int, *, newest: bool = False) -> list[Stored]:
        return [s async for page in self.pages(log, where, limit=limit, newest_first=newest) for s in page]

    async def pages(
        self,
        log: str,
        where: Filter,
        *,
        after: int | None = None,
        limit: int | None = None,
        newest_first: bool = False,
    ) -> AsyncIterator[list[Stored]]:
        """The entries that match and still have their bodies."""
        start, stop = await self._span(log, where)
        if after is not None:
            start, stop = (start, min(stop, after)) if newest_first else (max(start, after + 1), stop)
        query = (
            _ENTRY.select_from(bodies.join(headers, _SAME_ENTRY))
            .where(bodies.c.log == log, *_conditions(where))
            .order_by(bodies.c.idx.desc() if newest_first else bodies.c.idx)
        )
        left = stop - start if limit is None else limit
        sifted = bool(where.words)
        while left > 0 and start < stop:
            most = PAGE_ENTRIES if sifted else min(left, PAGE_ENTRIES)
            async with self._engine.connect() as connection:
                bounded = query.where(bodies.c.idx >= start, bodies.c.idx < stop).limit(most)
                page = _stored(await connection.execute(bounded))
            if kept := (list(filter(where.admits, page))[:left] if sifted else page):
                yield kept
            if len(page) < most:
                return
            left -= len(kept)
            start, stop = (start, page[-1].idx) if newest_first else (page[-1].idx + 1, stop)

    async def entries(self, log: str, start: int, stop: int) -> AsyncIterator[list[Stored]]:
        """Every entry from index `start` up to `stop`, erased ones too."""
        for first in range(start, stop, PAGE_ENTRIES):
            last = min(first + PAGE_ENTRIES, stop) - 1
            # Bounding both sides keeps PostgreSQL from merging against the whole table of bodies.
            joined = headers.outerjoin(bodies, and_(_SAME_ENTRY, bodies.c.idx.between(first, last)))
            query = _ENTRY.select_from(joined).where(headers.c.log == log, headers.c.idx.between(first, last))
            async with self._engine.connect() as connection:
                page = _stored(await connection.execute(query.order_by(headers.c.idx)))
            yield page

    async def by_event_id(self, log: str, event_id: str) -> Stored | None:
        query = _ENTRY.select_from(headers.outerjoin(bodies, _SAME_ENTRY)).where(
            headers.c.log == log, headers.c.event_id == index_text(event_id)
        )
        async with self._engine.connect() as connection:
            return next(iter(_stored(await connection.execute(query))), None)

    async def log_holding(self, wanted: str) -> str | None:
        """Some log that has an event or a resource with this id."""
        of_event = select(headers.c.log).where(headers.c.event_id == index_text(wanted))
        of_resource = select(bodies.c.log).where(bodies.c.resource_id == index_text(wanted))
        async with self._engine.connect() as connection:
            log = await connection.scalar(of_event.limit(1)) or await connection.scalar(of_resource.limit(1))
        return str(log) if log else None

    async def _span(self, log: str, where: Filter) -> tuple[int, int]:
        """The indexes between which all matches lie. Fixing the end now makes every listing finite."""
        if (where.start or where.end) and not _identities(where):
            # Adding 0 stops the planner from walking the primary key in search of the window.
            query = select(func.min(bodies.c.idx + 0), func.max(bodies.c.idx + 0)).where(
                bodies.c.log == log, *_window(bodies.c.occurred_ms, where)
            )
        else:
            query = select(literal(0), logs.c.size - 1).where(logs.c.log == log)
        async with self._engine.connect() as connection:
            first, last = (await connection.execute(query)).first() or (None, None)
        if first is None or last is None:
            return 0, 0
        return first, last + 1 if where.size is None else min(last + 1, where.size)


def _stored(rows: Result[*tuple[Any, ...]]) -> list[Stored]:
    return [Stored(*row) for row in rows]


def _identities(where: Filter) -> list[ColumnElement[bool]]:
    names = ("resource_id", "related_id", "request_id")
    return [bodies.c[name] == index_text(value) for name in names if (value := getattr(where, name))]


def _window(column: ColumnElement[int], where: Filter) -> list[ColumnElement[bool]]:
    return [
        *([column >= to_ms(where.start)] if where.start else []),
        *([column < to_ms(where.end)] if where.end else []),
    ]


def _conditions(where: Filter) -> list[ColumnElement[bool]]:
    """Only an index that gives rows in the log's order may serve, or each page would sort all matches.

    The other columns are wrapped in an expression, which hides their indexes from the planner.
    """
    conditions = _identities(where)
    one_name = len(where.events) == 1 and not where.events[0].endswith("*")
    name = bodies.c.event if one_name and not conditions else bodies.c.event + ""
    if patterns := [index_text(pattern) for pattern in where.events]:
        conditions.append(
            or_(
                *(
                    func.substr(name, 1, len(p) - 1) == p[:-1] if p.endswith("*") else name == p
                    for p in patterns
                )
            )
        )
    conditions += (bodies.c.body.icontains(word, autoescape=True) for word in where.words)
    if where.classes and ALL_CLASSES[0] not in where.classes:
        conditions.append(bodies.c.retention_class.in_([index_text(kind) for kind in where.classes]))
    elif not where.classes and not where.events:
        conditions.append(bodies.c.retention_class.not_in(TELEMETRY))
    return [*conditions, *_window(bodies.c.occurred_ms + 0, where)]

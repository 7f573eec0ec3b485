"""Five months of 30 days that have just passed, and what happens in them."""

from contextlib import contextmanager

from stockade_evidence.entry import PLATFORM_LOG, format_time
from tests.auditd.logbook import ORG, clock_at
from tests.evidence.story import DAY, NOON, dated, execution, good_day, platform, reader

FIRST = NOON - 150 * DAY


def operator(key_id, person_id):
    caller = reader(PLATFORM_LOG)
    caller.actor.id, caller.actor.person_id = key_id, person_id
    return caller


OPERATOR, APPROVER = operator("key_1", "per_1"), operator("key_2", "")


def day(number):
    return FIRST + number * DAY


def on(number):
    return format_time(day(number))


def moved(events, to):
    for each in events:
        each.occurred_at.FromDatetime(each.occurred_at.ToDatetime() + (to - NOON))
    return list(events)


def install():
    return moved(
        [made for name, made in good_day().items() if name in ("host", "registered", "approved")], FIRST
    )


def ran(number, *, emulated=False, org=ORG, generation="gen1"):
    events = moved(execution(f"sbx{number}{org}", org).values(), day(number))
    for each in events:
        each.image.generation = generation
        each.isolation.boundary = "qemu-emulated" if emulated else each.isolation.boundary
    return events


def finding(advisory, severity, since):
    return {"advisory": advisory, "package": "libc6", "severity": severity, "first_seen": on(since)}


def scanned(number, *findings, generation="gen1", **details):
    facts = {"result": "findings" if findings else "clean", "database_at": on(number - 1)}
    return platform("template.scanned", generation, day(number), findings=findings, **facts | details)


@contextmanager
def today(number):
    with clock_at(day(number)), dated(day(number), "evidence.evidence"):
        yield


async def plan(book, month, log=PLATFORM_LOG):
    """As listed six hours after the month, with its items by their advisory or control."""
    with today(30 * month + 30.25):
        found = await book.poam.of(reader(log), day(30 * month), day(30 * month + 30))
    return found | {"items": {item["source"]: item for item in found["items"]}}

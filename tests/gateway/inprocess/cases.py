"""What the fault test does with each route that is not a GET. The files `cases_*.py` fill it in."""

from collections.abc import Callable
from dataclasses import dataclass

CASES = {}
EXEMPT = {}


@dataclass(frozen=True)
class Case:
    route: str
    event: str
    probe: str
    prepare: Callable
    by_host: bool
    fleet: bool
    undone_by: str


def case(route, event, probe, *, by_host=False, fleet=False, undone_by=""):
    """Decorates `async def prepare(rig, org)`, which sets the scene in a new org and returns the call.

    `probe` is a query whose answer differs once the change has taken effect. It may use `:org`.
    With `by_host` the host makes the change and records it, and the rows follow when the gateway has heard.
    `undone_by` is the event that says so, where a change that was cut short is taken back.
    A `fleet` case runs only on PostgreSQL.
    """

    def add(prepare):
        CASES[f"{route} {prepare.__name__} {event}"] = Case(
            route, event, probe, prepare, by_host, fleet, undone_by
        )
        return prepare

    return add


def exempt(reason, *routes):
    """For routes that change no row of the gateway that has a meaning to users."""
    EXEMPT.update(dict.fromkeys(routes, reason))

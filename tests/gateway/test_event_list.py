"""The manual lists each event that the gateway can record."""

import re
from pathlib import Path

import stockade_gateway.wiring.daemon  # noqa: F401  It imports every kind of event.
from stockade_gateway.core.events import Event


def _kinds(base=Event):
    for kind in base.__subclasses__():
        yield kind
        yield from _kinds(kind)


def test_the_manual_lists_every_event_of_the_gateway():
    listed = set(re.findall("`(.*?)`", (Path(__file__).parents[2] / "docs/events.md").read_text()))
    recorded = {kind.kind.name for kind in _kinds() if "kind" in vars(kind)}
    assert "key.revoked" in recorded
    assert recorded - listed == set()

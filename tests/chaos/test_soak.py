"""Mixed lifecycles on a fleet whose parts keep failing. `-s` shows the progress and the counts."""

import os

import pytest

from tests.chaos import checks, faults, lifecycles
from tests.chaos.soak import soaking

SEED = os.environ.get("STOCKADE_SOAK_SEED", "1")
# What the two residents alone account for, so the search for leaks has to find it while they live.
HELD_BY_ANY_FLEET_AT_WORK = {"sandbox rows", "cgroups", "cells", "host records", "leases", "namespaces"}
HELD_FOR_A_SNAPSHOT = {"snapshot rows", "data keys", "objects", "cached chunks"}


def _soak(directory, *, callers, at_least, calm_seconds):
    with soaking(directory, SEED, callers) as soak:
        soak.run(at_least=at_least, calm_seconds=calm_seconds)
        breaches = soak.reckon()
    assert not breaches, "\n".join([*breaches, f"The history and the logs are in {directory}."])
    assert soak.lived.total() >= at_least
    assert set(soak.lived) == {lifecycle.__name__ for lifecycle in lifecycles.MIX}
    assert set(soak.inflicted) == set(faults.KINDS)
    assert soak.held.keys() >= HELD_BY_ANY_FLEET_AT_WORK | HELD_FOR_A_SNAPSHOT
    assert checks.overruns(soak.history), "no overrun was there to be reported"
    assert soak.history.flushed and soak.history.by_resource("sandbox.stopped")
    assert soak.history.by_resource("sandbox.lost") and soak.history.by_resource("sandbox.found")


@pytest.mark.timeout(600)
def test_every_promise_holds_through_one_fault_of_each_kind(tmp_path):
    _soak(tmp_path, callers=3, at_least=0, calm_seconds=(0.5, 1.5))


@pytest.mark.soak
def test_every_promise_holds_through_two_thousand_lifecycles(tmp_path):
    _soak(tmp_path, callers=6, at_least=2000, calm_seconds=(5, 20))

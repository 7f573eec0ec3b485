"""Seals the network before anything is imported that could open a socket, then loads the fixtures."""

import gc
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.harness import sealed_network

FIXTURE_MODULES = sorted(
    {path.stem for path in Path(__file__).parent.glob("harness/*.py")} - {"sealed_network"}
)

sealed_network.enter()

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

pytest_plugins = [f"tests.harness.{name}" for name in FIXTURE_MODULES]
pytest.register_assert_rewrite(*pytest_plugins)


def pytest_collection_finish():
    """Each full collection would otherwise visit everything that has been imported."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)

"""Seals the network before anything is imported that could open a socket, then loads the fixtures."""

from pathlib import Path

from hypothesis import HealthCheck, settings

from tests.harness import sealed_network

sealed_network.enter()

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

pytest_plugins = [
    f"tests.harness.{module.stem}"
    for module in sorted(Path(__file__).with_name("harness").glob("*.py"))
    if module.stem != "sealed_network"
]

"""The benchmark's measurements work. At this size they say nothing of its targets."""

import pytest

from stockade_deploy.bench import audit, evidence
from stockade_deploy.bench.figure import Bench
from stockade_services.home import Home


@pytest.mark.soak
@pytest.mark.parametrize("module", [audit, evidence])
def test_each_target_gets_a_value_and_nothing_is_left(tmp_path, postgres_url, module):
    figure = module.measure(Bench(Home(tmp_path), rounds=1, quick=True, postgres_url=postgres_url))
    assert figure.targets and all(figure.values[target.key] > 0 for target in figure.targets)
    assert list((tmp_path / "bench").iterdir()) == []

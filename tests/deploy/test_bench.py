"""`stockade bench` measures, judges honestly and cleans up. No test here asserts a speed."""

import json

import pytest

from stockade_deploy.bench import chosen
from stockade_deploy.bench.figure import Figure, Series, Target, alternate
from stockade_deploy.errors import DeployError


def test_a_target_is_met_only_by_a_measured_value_within_its_bound():
    targets = [Target("fast", 1.2), Target("slow", 1.2), Target("rate", at_least=0.7), Target("absent", 1)]
    document = Figure({"fast": 1.2, "slow": 1.21, "rate": 0.69}, targets).document()
    assert [target["met"] for target in document["targets"]] == [True, False, False, False]


def test_tails_are_values_that_were_seen():
    series = Series()
    series.values = list(range(200, 0, -1))
    assert series.summary() == {"p50": 100.5, "p90": 180, "p99": 198, "n": 200}


def test_measurements_take_turns_and_the_first_round_is_left_out():
    order = []

    def step(name):
        return lambda series: (order.append(name), series.values.append(len(order)))

    ours, theirs = alternate(2, step("a"), step("b"))
    assert ("".join(order), ours.values, theirs.values) == ("ababab", [3, 5], [4, 6])


def test_an_unknown_figure_is_refused_with_the_choices():
    assert chosen(["Create, exec", "create"]) == ["create", "exec"]
    with pytest.raises(DeployError, match=r"no figure 'speed'.*create"):
        chosen(["speed"])


@pytest.mark.parametrize(
    "names",
    ["create,cpu,burst", pytest.param("exec,fork,snapshot,wake,files,density,pack", marks=pytest.mark.soak)],
)
def test_figures_are_measured_on_the_install_and_leave_nothing(stack, names):
    result = stack.cli("bench", "--json", "--quick", "--rounds", 2, "--only", names)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert list(report) == ["machine", "quick", *names.split(",")]
    assert ("emulated" in result.stderr) == (report["machine"]["boundary"] == "qemu-emulated")
    if create := report.get("create"):
        assert create["ratio"] == pytest.approx(create["stockade_ms"]["p50"] / create["bare_ms"]["p50"], 0.01)
        cold = create["unprepared_stage_ms"]
        assert cold["vmm"] < cold["total"] < cold["create_call"]
        assert cold["vmm"] < create["unprepared_first_instruction_ms"] < cold["create_call"]
        assert min(report["cpu"]["lifecycle_by_daemon_ms"][name] for name in ("hostd", "netd", "gateway")) > 0
        for burst in (report["burst"]["stockade_ms"], report["burst"]["bare_ms"]):
            assert 0 < burst["first"] < burst["median"] < burst["last"]
    assert list(stack.home.path.glob("bench-*")) == []


@pytest.mark.soak
def test_throughput_is_measured_with_one_gateway_process_and_with_two(stack, postgres_url):
    result = stack.cli("bench", "--json", "--quick", "--only", "processes", "--postgres-url", postgres_url)
    assert result.returncode == 0, result.stderr
    figure = json.loads(result.stdout)["processes"]
    assert figure["pairs_per_second_with_1"] > 0 < figure["pairs_per_second_with_2"]

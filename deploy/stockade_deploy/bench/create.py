"""From the SDK's create to the first command's result, over the bare VMM."""

from stockade_deploy.bench.bare import bare_vmm
from stockade_deploy.bench.figure import Bench, Figure, Series, Target, alternate, ratio
from stockade_deploy.bench.user import Stages, create_to_first_answer


def measure(bench: Bench) -> Figure:
    stages = Stages()
    with bare_vmm(bench) as bare:

        def baseline(series: Series) -> None:
            with bare.guest(series):
                pass

        ours, theirs = alternate(
            bench.rounds, lambda series: create_to_first_answer(bench, series, stages), baseline
        )
    values = {
        "stockade_ms": ours.summary(),
        "bare_ms": theirs.summary(),
        "ratio": ratio(ours.median, theirs.median),
        "added_ms": round(ours.median - theirs.median, 1),
        "tail_ratio": ratio(ours.percentile(99), ours.median),
        "stage_ms": stages.medians(),
    }
    return Figure(values, [Target("ratio", 1.2), Target("added_ms", 25), Target("tail_ratio", 1.5)])

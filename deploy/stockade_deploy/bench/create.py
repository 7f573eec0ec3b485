"""From the SDK's create to the first command's result, over the bare VMM."""

import time

from stockade_deploy.bench.bare import bare_vmm
from stockade_deploy.bench.figure import Bench, Figure, Series, Target, alternate, ratio
from stockade_deploy.bench.user import Stages, create_to_first_answer

_SETTLE_SECONDS = 0.5
"""The services go on working after a delete, which would slow the baseline and flatter the ratio."""


def measure(bench: Bench) -> Figure:
    stages = Stages()
    with bare_vmm(bench) as bare:

        def through_services(series: Series) -> None:
            time.sleep(_SETTLE_SECONDS)
            create_to_first_answer(bench, series, stages)

        def baseline(series: Series) -> None:
            time.sleep(_SETTLE_SECONDS)
            with bare.guest(series):
                pass

        ours, theirs = alternate(bench.rounds, through_services, baseline)
    values = {
        "stockade_ms": ours.summary(),
        "bare_ms": theirs.summary(),
        "ratio": ratio(ours.median, theirs.median),
        "added_ms": round(ours.median - theirs.median, 1),
        "tail_ratio": ratio(ours.percentile(99), ours.median),
        "stage_ms": stages.medians(),
    }
    return Figure(values, [Target("ratio", 1.2), Target("added_ms", 25), Target("tail_ratio", 1.5)])

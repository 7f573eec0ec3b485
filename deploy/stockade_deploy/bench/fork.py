"""From a live fork to the child's first answer, over a create."""

from stockade_deploy.bench.figure import Bench, Figure, Series, Target, alternate, ratio
from stockade_deploy.bench.user import Stages, answer, create_to_first_answer, running


def measure(bench: Bench) -> Figure:
    stages = Stages()
    with running(bench) as parent:

        def fork(series: Series) -> None:
            with series.timing():
                (child,) = parent.fork()
                answer(child)
            child.delete()
            stages.add(child)

        forks, creates = alternate(bench.share(2), fork, lambda series: create_to_first_answer(bench, series))
    values = {
        "fork_ms": forks.summary(),
        "create_ms": creates.summary(),
        "ratio": ratio(forks.median, creates.median),
        "stage_ms": stages.medians(),
    }
    return Figure(values, [Target("ratio", 1.5)])

"""The time that the services add to a command, over the agent's own."""

from stockade_deploy.bench.bare import bare_vmm
from stockade_deploy.bench.figure import Bench, Figure, Series, Target, alternate
from stockade_deploy.bench.user import answer, running


def measure(bench: Bench) -> Figure:
    with bare_vmm(bench) as bare, bare.guest() as guest, running(bench) as sandbox:

        def through_services(series: Series) -> None:
            with series.timing():
                answer(sandbox)

        def direct(series: Series) -> None:
            with series.timing():
                guest.run()

        ours, theirs = alternate(bench.rounds * 3, through_services, direct)
    added = round(ours.median - theirs.median, 1)
    return Figure(
        {"stockade_ms": ours.summary(), "bare_ms": theirs.summary(), "added_ms": added},
        [Target("added_ms", 4)],
    )

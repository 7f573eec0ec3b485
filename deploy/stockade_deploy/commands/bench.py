"""The command that measures this install."""

import signal
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

import typer

from stockade.cli.output import Json, note, print_json, printable, progress
from stockade_deploy.requirements import require_root
from stockade_services.home import Home

if TYPE_CHECKING:
    from stockade_deploy.bench.figure import Figure


def bench(
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A figure to run. Repeat it for more.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, max=10_000, help="How often to repeat a create.")] = 30,
    quick: Annotated[
        bool, typer.Option("--quick", help="Shrink every size; targets are not judged.")
    ] = False,
    postgres_url: Annotated[
        str | None,
        typer.Option(
            envvar="STOCKADE_BENCH_POSTGRES_URL", help="A PostgreSQL in which to make scratch databases."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure what the services add to the bare VMM. It loads the host and empties its snapshot cache."""
    require_root()  # Before the imports, which need Linux.
    from stockade_deploy import bench as figures
    from stockade_deploy.bench.figure import Bench, Figure
    from stockade_deploy.bench.machine import describe

    names, home = figures.chosen(only or []), Home.resolve()
    machine = describe(home)
    report: dict[str, object] = {"machine": machine, "quick": quick}
    if machine["boundary"] == "qemu-emulated":
        note("These guests are emulated. Do not set their times beside figures from hardware.")
    if not as_json:
        print(printable(_flat(machine)))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that its sandboxes are removed.
    with progress("Measuring") as show:
        run = Bench(home, rounds, quick, postgres_url, show)
        with run.resources:
            for name, measured in figures.measure(run, names):
                figure = Figure(measured.values) if quick else measured
                report[name] = figure.document()
                if not as_json:
                    _print_figure(name, figure)
    if as_json:
        print_json(report)


def _print_figure(name: str, figure: "Figure") -> None:
    print(f"\n{name}")
    targets, width = {target.key: target for target in figure.targets}, max(map(len, figure.values))
    for key, value in figure.values.items():
        verdict = ""
        if target := targets.get(key):
            bound = (
                f"at least {target.at_least:g}" if target.at_most is None else f"at most {target.at_most:g}"
            )
            verdict = f"   {'met' if target.met_by(value) else 'NOT MET'}: {bound}"
        print(printable(f"  {key:{width}}  {_flat(value)}{verdict}"), flush=True)


def _flat(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(
            f"{key} ({_flat(part)})" if isinstance(part, Mapping) else f"{key} {_flat(part)}"
            for key, part in value.items()
        )
    return "not measured" if value is None else str(value)

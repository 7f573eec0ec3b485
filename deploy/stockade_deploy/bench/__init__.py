"""`stockade bench`: what the platform costs over the bare VMM, measured on this install.

Each figure is a module with `measure(bench: Bench) -> Figure`, imported only when it is asked for.
"""

from collections.abc import Iterator, Sequence
from importlib import import_module

from stockade_deploy.bench.figure import Bench, Figure
from stockade_deploy.errors import DeployError

FIGURES = {
    "create": "create",
    "exec": "commands",
    "cpu": "processor",
    "burst": "burst",
    "fork": "fork",
    "snapshot": "snapshot",
    "wake": "wake",
    "files": "files",
    "density": "density",
    "neighbour": "neighbour",
    "fleet": "fleet",
    "processes": "processes",
    "audit": "audit",
    "evidence": "evidence",
    "pack": "evidence_period",
}


def chosen(names: Sequence[str]) -> list[str]:
    """The figures to run, from `--only` values that may each hold several names."""
    asked = [name.strip().lower() for value in names for name in value.split(",") if name.strip()]
    if unknown := [name for name in asked if name not in FIGURES]:
        raise DeployError(f"There is no figure {unknown[0]!r}. Choose from {', '.join(FIGURES)}.")
    return list(dict.fromkeys(asked or FIGURES))


def measure(bench: Bench, names: Sequence[str]) -> Iterator[tuple[str, Figure]]:
    for name in names:
        bench.progress(f"Measuring {name}")
        figure: Figure = import_module(f"{__name__}.{FIGURES[name]}").measure(bench)
        yield name, figure

"""The command that tests this host with real guests."""

import signal
from typing import TYPE_CHECKING, Annotated

import typer

from stockade.cli.output import Json, note, print_json, printable
from stockade_deploy.requirements import require_root

if TYPE_CHECKING:
    from stockade_deploy.selftest.run import Outcome


def selftest(
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A check to run. Repeat it for more.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Test the running install with real guests, and record the result. The exit code is 1 on a failure."""
    require_root()  # Before the imports, which need Linux.
    from stockade_deploy.install import Install
    from stockade_deploy.selftest.run import run

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that its sandboxes are removed.
    report, path = run(Install(), (lambda _: None) if as_json else show, only or ())
    if as_json:
        print_json(report.model_dump(mode="json"))
    else:
        print(f"Result: {report.result}, on {report.machine['boundary']} {report.machine['vmm_version']}.")
    if report.machine["boundary"] == "qemu-emulated":
        note("These guests were emulated, which is not a security boundary, whatever the result.")
    note(f"It is recorded in {path} and in the platform's audit log.")
    raise typer.Exit(1 if report.result == "failed" else 0)


def show(outcome: "Outcome") -> None:
    verdict = "ok" if outcome.passed else "FAIL"
    print(printable(f"{verdict:5} {outcome.check:11} {outcome.seconds:7.2f} s  {outcome.detail}"), flush=True)

"""The `stockade` command."""

import atexit
import gc
import json
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import typer

from stockade.cli.table import CLIENT, ENTRY_POINTS, Commands
from stockade.errors import StockadeError

# Like `env` and `timeout`, these keep 125 for their own failures, apart from the guest's exit codes.
PASS_EXIT_CODES = ("run", "exec", "shell", "ssh")


def find(wanted: str) -> list[Commands]:
    if CLIENT.offers(wanted):
        return [CLIENT]  # Reading every installed package's metadata would slow each call.
    from importlib.metadata import entry_points

    return [*(entry.load() for entry in entry_points(group=ENTRY_POINTS)), CLIENT]


def build(tables: Sequence[Commands], wanted: str) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback(epilog="Every command takes --home DIR, which is the same as STOCKADE_HOME.")
    def root(
        version: bool = typer.Option(False, "--version", callback=_version, help="Print the version."),
    ) -> None:
        """Run other people's code in microVMs, with a record that an auditor can check."""

    for table in tables:
        for panel, commands in table.panels.items():
            for name, (target, summary) in commands.items():
                if name != wanted:
                    if not table.offers(wanted):  # For the help, or to suggest what was meant.
                        app.command(name, help=summary, rich_help_panel=panel)(lambda: None)
                    continue
                module, _, attribute = target.partition(":")
                command = getattr(import_module(f"{table.package}.{module}"), attribute)
                if isinstance(command, typer.Typer):
                    app.add_typer(command, name=name, no_args_is_help=True)
                else:
                    app.command(name)(command)
    return app


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"stockade {version('stockade')}")
        raise typer.Exit


def take_home(arguments: list[str]) -> list[str]:
    """Move `--home DIR` from anywhere before `--` into the environment."""
    rest: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if argument == "--":
            return [*rest, argument, *remaining]
        if name != "--home":
            rest.append(argument)
        elif home := value if equals else next(remaining, ""):
            os.environ["STOCKADE_HOME"] = home
        else:
            _fail("--home needs a directory.", 2)
    return rest


def _fail(message: str, status: int) -> NoReturn:
    from stockade.cli.output import printable

    print(f"stockade: {printable(message, keep=chr(10))}", file=sys.stderr)
    sys.exit(status)


def _how_to_install(extra: str) -> str:
    """From where this copy came, and never by name alone: that would ask a public index for `stockade`."""
    from importlib.metadata import distribution

    origin = json.loads(distribution("stockade").read_text("direct_url.json") or "{}")
    if "url" not in origin or "dir_info" in origin:
        return f"In Stockade's checkout, run: pip install '.[{extra}]'"
    url = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
        url = url.replace("+file:///", "+file://localhost/")  # pip 23 refuses a git URL that has no host.
    return f"Run: pip install 'stockade[{extra}] @ {url}'"


def main() -> None:
    gc.set_threshold(100_000)  # Imports make many objects and no garbage.
    atexit.register(gc.freeze)
    arguments = take_home(sys.argv[1:])
    wanted = next((argument for argument in arguments if not argument.startswith("-")), "")
    status = 125 if wanted in PASS_EXIT_CODES else 1
    tables = find(wanted)
    expected: tuple[type[Exception], ...] = (
        StockadeError,
        *(kind for table in tables for kind in table.errors),
    )
    try:
        if arguments in (["ls"], ["ls", "--json"]):  # Typer's parser takes a quarter of the time to load.
            import_module("stockade.cli.listing").ls(as_json="--json" in arguments)
        else:
            build(tables, wanted)(arguments, prog_name="stockade")
    except expected as error:
        _fail(str(error), status)
    except ModuleNotFoundError as error:
        extra = next((table.extras[wanted] for table in tables if wanted in table.extras), None)
        if extra is None:
            raise
        _fail(f"`{wanted}` needs the extra `{extra}` ({error}). {_how_to_install(extra)}", status)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), status)

"""The table of commands. Only the one that is asked for is imported, which keeps start-up short."""

import os
import sys
from importlib import import_module
from typing import NoReturn

import typer

from stockade.errors import StockadeError
from stockade_services import errors as service_errors

# name: (module:attribute, one line of help). The attribute is a function or a Typer group.
COMMANDS = {
    "This machine": {
        "up": ("install:up", "Start the five services."),
        "down": ("install:down", "Stop the services and every sandbox."),
        "status": ("install:status", "Show which services run."),
        "logs": ("install:logs", "Print the services' logs."),
        "env": ("install:env", "Print the variables that point the SDKs here."),
        "firecracker": ("firecracker:app", "Install the Firecracker release."),
        "doctor": ("install:doctor", "Check this host, with a remedy for each finding."),
        "bench": ("bench:bench", "Measure what the services add to the bare VMM."),
        "backup": ("backup:app", "Back up, test and restore the databases and keys."),
        "certs": ("certs:app", "Issue and rotate a fleet's certificates."),
        "host": ("hosts:app", "Add, drain and remove hosts."),
    },
    "Sandboxes": {
        "run": ("running:run", "Run a file in a new sandbox."),
        "create": ("sandboxes:create", "Start a sandbox and print its id."),
        "exec": ("running:exec_command", "Run a command in a sandbox."),
        "shell": ("terminal:shell", "Open a terminal in a sandbox."),
        "cp": ("copying:cp", "Copy files into or out of a sandbox."),
        "ls": ("sandboxes:ls", "List sandboxes."),
        "ttl": ("sandboxes:ttl", "Move a sandbox's deadline."),
        "rm": ("sandboxes:rm", "Delete sandboxes."),
        "fork": ("snapshots:fork", "Copy a running sandbox."),
        "pause": ("snapshots:pause", "Stop a sandbox's processors."),
        "resume": ("snapshots:resume", "Let a paused sandbox go on."),
        "hibernate": ("snapshots:hibernate", "Move a sandbox to sealed storage."),
        "wake": ("snapshots:wake", "Bring a hibernated sandbox back."),
        "snapshot": ("snapshots:app", "Save, list and delete snapshots."),
        "code": ("code:app", "Run code in an interpreter that keeps its state."),
        "mcp": ("mcp:serve", "Give an AI agent sandboxes over MCP."),
    },
    "Storage": {
        "volume": ("storage:volumes", "Manage durable volumes."),
        "deletion": ("storage:deletions", "Read deletion receipts."),
        "encryption": ("storage:encryption", "Show and rotate encryption keys."),
    },
    "Images": {
        "template": ("templates:app", "Build, approve, scan and rebake images."),
    },
    "Network": {
        "egress": ("egress:app", "Say what sandboxes may reach."),
        "secret": ("secrets:app", "Manage credentials that guests use but never hold."),
        "ports": ("ports:ports", "List the ports that a sandbox listens on."),
        "url": ("ports:url", "Print an expiring URL for a port."),
        "forward": ("ports:forward", "Carry TCP from a local port into a sandbox."),
    },
    "Hosting": {
        "app": ("apps:app", "Deploy web servers from git."),
        "database": ("databases:app", "Manage PostgreSQL databases."),
    },
    "Access": {
        "org": ("identity:orgs", "Manage orgs."),
        "key": ("identity:keys", "Manage API keys."),
        "operator": ("operators:app", "Manage operators, and break glass."),
    },
    "Evidence": {
        "audit": ("audit:app", "Read, export and verify the log."),
        "evidence": ("evidence:app", "Evaluate the controls and write evidence packs."),
        "answers": ("answers:app", "Check the answer library, and fill questionnaires from it."),
        "gate": ("gate:gate", "Classify a change, and demand its security impact record."),
    },
}
# Like `env` and `timeout`, these keep 125 for their own failures, apart from the guest's exit codes.
PASS_EXIT_CODES = ("run", "exec", "shell")


def build(wanted: str | None) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback(epilog="Every command takes --home DIR, which is the same as STOCKADE_HOME.")
    def root(
        version: bool = typer.Option(False, "--version", callback=_version, help="Print the version."),
    ) -> None:
        """Run other people's code in microVMs, with a record that an auditor can check."""

    for panel, commands in COMMANDS.items():
        for name, (target, summary) in commands.items():
            if name != wanted:
                app.command(name, help=summary, rich_help_panel=panel)(lambda: None)
                continue
            module, _, attribute = target.partition(":")
            command = getattr(import_module(f"stockade.cli.{module}"), attribute)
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


def main() -> None:
    arguments = take_home(sys.argv[1:])
    wanted = next((argument for argument in arguments if not argument.startswith("-")), None)
    status = 125 if wanted in PASS_EXIT_CODES else 1
    try:
        build(wanted)(arguments, prog_name="stockade")
    except (StockadeError, service_errors.StockadeError) as error:
        _fail(error.message, status)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), status)

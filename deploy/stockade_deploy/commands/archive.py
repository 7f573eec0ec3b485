"""`stockade archive`."""

from pathlib import Path
from typing import Annotated

import typer

from stockade.cli.audit_checking import Keys, describe, load_trust
from stockade.cli.output import Json, print_json, progress
from stockade_evidence.report import EXIT_CODES

app = typer.Typer(help="Read the log's archive. A key that can only read the bucket is enough.")


@app.callback()
def _group() -> None:
    """Typer makes a group of one command into that command, unless it has a callback."""


@app.command()
def verify(
    export: Annotated[Path, typer.Argument(metavar="DIR", exists=True, file_okay=False, help="An export.")],
    location: Annotated[
        str | None,
        typer.Option("--archive", help="s3://BUCKET/PREFIX or a directory. By default, this install's."),
    ] = None,
    key: Keys = None,
    as_json: Json = False,
) -> None:
    """Verify an export, and that it extends every archived checkpoint, hidden versions included."""
    from stockade_auditd.archive.checkpoints import verify_against_archive
    from stockade_auditd.settings import Settings
    from stockade_services.objects import open_store

    settings = Settings.load()
    location = location or settings.archive_location
    if not location.startswith("s3://"):
        if not Path(location).is_dir():
            raise typer.BadParameter(f"{location} is not a directory.", param_hint="--archive")
        location = str(Path(location).absolute())
    with progress("Reading the archive"):
        report = verify_against_archive(export, load_trust(key), open_store(location, settings.archive_s3))
    if as_json:
        print_json(report.to_json())
    else:
        print(describe(report))
        if not report.faults and not report.facts["locked"]:
            print(
                "No checkpoint there is locked, so whoever can write to the archive could have replaced them."
            )
    raise typer.Exit(EXIT_CODES[report.verdict])

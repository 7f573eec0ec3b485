"""`stockade firecracker`: puts the Firecracker release on this machine."""

import os
import signal
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from stockade.cli.output import Json, note, print_json, print_record
from stockade_deploy.commands.selftest import show
from stockade_deploy.requirements import require_root

app = typer.Typer(help="Install or qualify a Firecracker release.")

Checksum = Annotated[str | None, typer.Option(help="The archive's checksum, if not the official one.")]
Directory = Annotated[Path | None, typer.Option("--to", help="Where, if not the place that hostd looks.")]
_SOURCE = "The release archive's path or URL, or a directory with firecracker and jailer."
_MACHINE_VARIABLES = ("STOCKADE_PATIENCE", "STOCKADE_IMAGE_CACHE", "STOCKADE_DEBIAN_SOURCES")


@app.command()
def install(
    source: Annotated[
        str | None, typer.Option("--from", envvar="STOCKADE_FIRECRACKER_SOURCE", help=_SOURCE)
    ] = None,
    sha256: Checksum = None,
    directory: Directory = None,
    if_kvm: Annotated[
        bool,
        typer.Option("--if-kvm", help="Only where it can run and is missing or outdated. It never fails."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Install `firecracker` and `jailer`, after checking the checksum and the version."""
    require_root()
    from stockade_deploy import firecracker
    from stockade_hostd.vmm.firecracker.release import DEFAULT_DIRECTORY

    run = firecracker.install_if_useful if if_kvm else firecracker.install
    release = run(source or firecracker.OFFICIAL_URL, directory or DEFAULT_DIRECTORY, note, sha256)
    if release or as_json:
        fields = ("version", "firecracker", "jailer")
        print_record({name: release and str(getattr(release, name)) for name in fields}, fields, as_json)


@app.command()
def qualify(
    source: Annotated[str, typer.Option("--from", help=_SOURCE)],
    supported_until: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], help="When its support ends, if Stockade does not list it."),
    ] = None,
    sha256: Checksum = None,
    directory: Directory = None,
    as_json: Json = False,
) -> None:
    """Run the self-test on a release, and record the result. If it passes, `install` accepts it."""
    require_root()
    from stockade_deploy import qualification
    from stockade_hostd.vmm.firecracker.release import DEFAULT_DIRECTORY

    # Settings meant for the real install would point the test's own home at its databases and storage.
    for name in [name for name in os.environ if name.startswith("STOCKADE_")]:
        if name not in _MACHINE_VARIABLES:
            del os.environ[name]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that its home is removed.
    record, path = qualification.qualify(
        source,
        directory or DEFAULT_DIRECTORY,
        note,
        (lambda _: None) if as_json else show,
        sha256,
        supported_until.date() if supported_until else None,
    )
    if as_json:
        print_json(record.model_dump(mode="json"))
    note(f"Firecracker {record.version} {record.result}, as recorded in {path}. {record.error}".strip())
    raise typer.Exit(0 if record.result == "passed" else 1)

"""`stockade firecracker`: puts the Firecracker release on this machine."""

from pathlib import Path
from typing import Annotated

import typer

from stockade.cli.output import Json, note, print_record
from stockade_deploy.requirements import require_root

app = typer.Typer(help="Install the Firecracker release.")


@app.command()
def install(
    source: Annotated[
        str | None,
        typer.Option(
            "--from",
            envvar="STOCKADE_FIRECRACKER_SOURCE",
            help="The release archive's path or URL, or a directory with firecracker and jailer.",
        ),
    ] = None,
    sha256: Annotated[
        str | None, typer.Option(help="The archive's checksum, if not the official one.")
    ] = None,
    directory: Annotated[
        Path | None, typer.Option("--to", help="Where, if not the place that hostd looks.")
    ] = None,
    if_kvm: Annotated[
        bool,
        typer.Option("--if-kvm", help="Only where it can run and is missing; a failure is not an error."),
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

"""`stockade backup`."""

from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stockade.cli.output import Json, note, print_json, print_record, print_table, printable, progress
from stockade_deploy.errors import DeployError
from stockade_services.home import Home

if TYPE_CHECKING:
    from stockade_deploy.backup.container import Backup

app = typer.Typer(
    help="Back up and restore the databases and keys. Run it where the gateway and auditd are set up."
)

KeyFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The key that seals backups. By default backup.key in the home."),
]
Where = Annotated[
    Path | None,
    typer.Option("--out", metavar="PATH", help="A file, or a directory. By default backups in the home."),
]
Source = Annotated[
    Path | None, typer.Argument(metavar="[BACKUP]", help="A backup, or a directory for its newest.")
]


def _key(home: Home, given: Path | None, *, create: bool = False) -> bytes:
    from stockade_deploy.backup.container import create_key, read_key

    path = given or home.path / "backup.key"
    if create and not path.exists():
        create_key(path)
        note(f"Made the key {path}. No backup opens without it, so keep a copy elsewhere.")
    return read_key(path)


def _home() -> Home:
    home = Home.resolve()
    if not home.path.is_dir():
        raise DeployError(f"There is no install at {home.path}. Name its home with --home.")
    return home


def _find(path: Path) -> "Backup":
    from stockade_deploy.backup.container import Backup
    from stockade_deploy.backup.routine import backups_in

    found = backups_in(path) if path.is_dir() else [Backup.at(path)]
    if not found:
        raise DeployError(f"{path} holds no backup. `stockade backup create` makes one.")
    return found[-1]


def _describe(backup: "Backup") -> dict[str, object]:
    return {"id": backup.id, "taken_at": backup.taken_at.isoformat(), "path": str(backup.path)}


@app.command()
def create(out: Where = None, key_file: KeyFile = None, as_json: Json = False) -> None:
    """Write one sealed file, while the services run or not."""
    from stockade_deploy.backup import routine

    home = _home()
    key = _key(home, key_file, create=True)
    with progress("Backing up"):
        described = _describe(routine.create(home, out or home.state("backups"), key))
    print_record(described, list(described), as_json)


@app.command()
def test(backup: Source = None, key_file: KeyFile = None, as_json: Json = False) -> None:
    """Restore a backup into scratch databases and check it. The result is recorded."""
    from stockade_deploy.backup import routine

    home = _home()
    found = _find(backup or home.state("backups"))
    with progress("Restoring into scratch databases"):
        described = _describe(found) | routine.restore_test(home, found, _key(home, key_file))
    print_record(described, list(described), as_json)


@app.command()
def daily(
    out: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", file_okay=False, help="Where they are kept.")
    ] = None,
    key_file: KeyFile = None,
    as_json: Json = False,
) -> None:
    """For a timer: make a backup, test it, and remove those that are past their retention."""
    from stockade_deploy.backup import routine

    home = _home()
    directory, key = out or home.state("backups"), _key(home, key_file, create=True)
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with progress("Backing up and testing"):
        made = routine.create(home, directory, key)
        described = _describe(made) | routine.restore_test(home, made, key)
        described["removed"] = [old.id for old in routine.prune(home, directory, ahead=timedelta(days=1))]
    print_record(described, list(described), as_json)


@app.command()
def restore(
    backup: Source = None,
    key_file: KeyFile = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Set the gateway's SQLite database aside.")
    ] = False,
    external: Annotated[
        bool, typer.Option("--external", help="Load nothing: the databases were restored by other means.")
    ] = False,
    without_archive: Annotated[
        bool, typer.Option("--without-archive", help="The archive is lost. Each log starts a new origin.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Restore the databases that are missing or empty, with the gateway and auditd stopped."""
    from stockade_deploy.backup import restore as restoring

    if external == bool(backup):
        raise typer.BadParameter("Name a backup, or give --external.", param_hint="BACKUP")
    home = Home.resolve()
    with progress("Restoring"):
        if backup:
            found, key = _find(backup), _key(home, key_file)
            outcome = restoring.restore(home, found, key, replace=replace, without_archive=without_archive)
        else:
            outcome = restoring.adopt(home, without_archive=without_archive)
    if as_json:
        print_json(asdict(outcome))
    else:
        print_record(outcome, ("restored", "set_aside"))
        if outcome.logs:
            print_table(outcome.logs, ("origin", "restored", "caught_up", "loss"))
        if outcome.lost:
            print("\nNot brought back:")
        for sentence in outcome.lost:
            print(f"- {printable(sentence)}")
    if any(log.loss for log in outcome.logs):
        note(
            "A log with a loss goes on under a new origin, and says so. Tell those who hold its checkpoints."
        )
    if outcome.set_aside:
        note("What was set aside holds keys that deletions will not reach. Remove it once all is well.")

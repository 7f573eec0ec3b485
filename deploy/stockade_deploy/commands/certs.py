"""`stockade certs`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from stockade.cli.output import Json, note, print_record, print_table
from stockade_deploy.authority import DEFAULT_DAYS, Authority, Issued, identities_in

app = typer.Typer(help="Issue and rotate the certificates by which a fleet's daemons know each other.")

AuthorityDirectory = Annotated[
    Path,
    typer.Option("--authority", envvar="STOCKADE_AUTHORITY", metavar="DIR", help="What `certs init` made."),
]
Out = Annotated[
    Path,
    typer.Option(metavar="DIR", help="Where to write it. Copy that to `identity` in the machine's home."),
]
Held = Annotated[Path, typer.Argument(metavar="DIR", help="A directory that `certs issue` wrote.")]
Role = Annotated[str, typer.Argument(help="gateway, auditd or host.")]
Days = Annotated[int, typer.Option(min=1, max=3650, help="How long it is valid.")]


@app.command()
def init(directory: Annotated[Path, typer.Argument(metavar="DIR")], as_json: Json = False) -> None:
    """Make a fleet's authority. Whoever has the directory can join the fleet, so keep it off the servers."""
    Authority.create(directory)
    print_record({"authority": str(directory)}, ("authority",), as_json)


@app.command()
def issue(
    role: Role,
    name: str,
    authority: AuthorityDirectory,
    out: Out,
    days: Days = DEFAULT_DAYS,
    as_json: Json = False,
) -> None:
    """Make an identity. A host gets one certificate for each of its three daemons."""
    _print(Authority(authority).issue(role, name, out, days), as_json)


@app.command()
def renew(
    directory: Held,
    authority: AuthorityDirectory,
    trust_only: Annotated[bool, typer.Option("--trust-only", help="Only update whom it trusts.")] = False,
    days: Days = DEFAULT_DAYS,
    as_json: Json = False,
) -> None:
    """Replace an identity's keys and certificates. Running daemons take them up within a second or two."""
    _print(Authority(authority).renew(directory, days, trust_only=trust_only), as_json)


@app.command()
def revoke(role: Role, name: str, authority: AuthorityDirectory, as_json: Json = False) -> None:
    """Revoke every certificate of one gateway, auditd or host."""
    _print(Authority(authority).revoke(role, name), as_json)
    note("A machine refuses them once its identity has had `stockade certs renew --trust-only`.")


@app.command("rotate-authority")
def rotate_authority(
    authority: AuthorityDirectory,
    finish: Annotated[bool, typer.Option("--finish", help="Stop trusting the old key.")] = False,
) -> None:
    """Replace the authority's own key, with no restart."""
    if finish:
        Authority(authority).finish_rotation()
        note("Last, give every machine `stockade certs renew --trust-only`.")
    else:
        Authority(authority).begin_rotation()
        note("Run `certs renew --trust-only` for all machines, then `certs renew`, then this with --finish.")


@app.command("ls")
def list_issued(authority: AuthorityDirectory, as_json: Json = False) -> None:
    """List every certificate that the authority has signed."""
    _print(Authority(authority).issued(), as_json)


@app.command()
def show(directory: Held, as_json: Json = False) -> None:
    """Describe the identities in a directory. Exits with 1 unless there are some and all are valid."""
    held = identities_in(directory)
    _print(held, as_json)
    raise typer.Exit(0 if held and all(each.status == "valid" for each in held) else 1)


def _print(issued: list[Issued], as_json: bool) -> None:
    print_table(map(asdict, issued), ("name", "service", "status", "expires_at", "issuer", "serial"), as_json)

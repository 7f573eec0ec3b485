"""`stockade sso`, `stockade person` and `stockade workload`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from stockade import Client
from stockade.cli.login import Operator
from stockade.cli.output import Json, note, print_record, print_table
from stockade.resources.sign_in import ProviderInfo

GITHUB_ACTIONS = "https://token.actions.githubusercontent.com"
PROVIDER_FIELDS = (
    "issuer",
    "client_id",
    "groups",
    "groups_claim",
    "second_factor",
    "session_minutes",
    "disabled",
)
PERSON_COLUMNS = (
    "id",
    "name",
    "scopes",
    "second_factor",
    "confirmed_at",
    "suspended_at",
    "removed_at",
    "blocked",
)
WORKLOAD_COLUMNS = ("id", "name", "issuer", "claims", "scopes", "key_minutes")

Who = Annotated[str, typer.Argument(help="Their id or name.")]

provider = typer.Typer(help="Set the org's identity provider. Needs a key with the admin scope.")
people = typer.Typer(help="List and remove people who have signed in. Needs the admin scope, or --operator.")
workloads = typer.Typer(help="Let CI jobs and pods in without a stored key. Needs the admin scope.")


def _split(values: list[str]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",")]


def _pairs(values: list[str], form: str, *, at_last: bool = False) -> dict[str, list[str]]:
    pairs: dict[str, list[str]] = {}
    for pair in values:
        name, _, value = pair.rpartition("=") if at_last else pair.partition("=")
        if not (name and value):
            raise typer.BadParameter(f"{pair!r} is not of the form {form}.")
        pairs.setdefault(name, []).append(value)
    return pairs


def _show(client: Client, found: ProviderInfo, as_json: bool) -> None:
    print_record(found, PROVIDER_FIELDS, as_json)
    note(f"Its redirect URI is {client.transport.connection.url}{found.redirect_path}")


@provider.command("set")
def set_provider(
    issuer: Annotated[str, typer.Argument(help="Its URL, exactly as its tokens have it.")],
    client_id: Annotated[str, typer.Option(help="The client that you made there for Stockade.")],
    group: Annotated[
        list[str], typer.Option(metavar="GROUP=SCOPE,...", help="What a group gives. Repeat it.")
    ],
    second_factor: Annotated[
        bool | None, typer.Option(help="Whether signing in takes one. By default, as it is now.")
    ] = None,
    acr: Annotated[list[str] | None, typer.Option(help="An `acr` value that means a second factor.")] = None,
    groups_claim: Annotated[str | None, typer.Option(help="By default, groups.")] = None,
    request_scope: Annotated[list[str] | None, typer.Option(help="Another scope to ask for.")] = None,
    prompt: Annotated[str | None, typer.Option(help="OpenID's `prompt`. By default, consent.")] = None,
    session_minutes: Annotated[float | None, typer.Option(help="By default 240, and at most 480.")] = None,
    keep_secret: Annotated[bool, typer.Option("--keep-secret", help="Do not ask for the secret.")] = False,
    as_json: Json = False,
) -> None:
    """Let people sign in with this provider. The secret is asked for, or read from standard input."""
    groups = {name: _split(given) for name, given in _pairs(group, "GROUP=SCOPE", at_last=True).items()}
    if keep_secret:
        secret = None
    else:
        secret = (
            typer.prompt("Client secret", hide_input=True, err=True)
            if sys.stdin.isatty()
            else sys.stdin.read()
        )
    with Client() as client:
        saved = client.identity_provider.set(
            issuer,
            client_id,
            groups,
            client_secret=secret,
            second_factor=second_factor,
            acr_values=acr,
            groups_claim=groups_claim,
            request_scopes=request_scope,
            prompt=prompt,
            session_minutes=session_minutes,
        )
        _show(client, saved, as_json)


@provider.command("show")
def show_provider(operator: Operator = False, as_json: Json = False) -> None:
    """Show the provider and its policy."""
    with Client(operator=operator) as client:
        _show(client, client.identity_provider.get(), as_json)


@provider.command("rm")
def delete_provider() -> None:
    """Stop using the provider. Every session ends, and the keys that people own are suspended."""
    with Client() as client:
        client.identity_provider.delete()


@people.command("ls")
def list_people(operator: Operator = False, as_json: Json = False) -> None:
    """List everyone who has signed in."""
    with Client(operator=operator) as client:
        print_table(client.people.list(), PERSON_COLUMNS, as_json)


@people.command("rm")
def remove_person(person: Who, operator: Operator = False) -> None:
    """End someone's sessions and every key that they own, and keep them from signing in."""
    with Client(operator=operator) as client:
        client.people.remove(person)


@people.command("readmit")
def readmit_person(person: Who, operator: Operator = False) -> None:
    """Let someone who was removed sign in again. Their keys stay revoked."""
    with Client(operator=operator) as client:
        client.people.readmit(person)


@workloads.command("set")
def save_workload(
    name: str,
    claim: Annotated[
        list[str],
        typer.Option(metavar="NAME=VALUE", help="A trailing * is any rest. Repeat a name for 'or'."),
    ],
    issuer: Annotated[str, typer.Option(help="Its URL, or `github` for GitHub Actions.")],
    scope: Annotated[list[str] | None, typer.Option(help="sandboxes (the default), audit or admin.")] = None,
    key_minutes: Annotated[float | None, typer.Option(help="How long each key works. By default 60.")] = None,
    jwks: Annotated[
        Path | None, typer.Option(help="Its public keys, if the gateway cannot reach it.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Give a short-lived key to each token of the issuer that has these claims."""
    try:
        keys = json.loads(jwks.read_bytes()) if jwks else None
    except ValueError as error:
        raise typer.BadParameter(f"{jwks} is not JSON: {error}") from None
    with Client() as client:
        rule = client.workloads.save(
            name,
            GITHUB_ACTIONS if issuer == "github" else issuer,
            _pairs(claim, "NAME=VALUE"),
            scopes=_split(scope) if scope else None,
            key_minutes=key_minutes,
            jwks=keys,
        )
    print_record(rule, WORKLOAD_COLUMNS, as_json)
    note(f"In the job, set STOCKADE_WORKLOAD={rule.id}. It is not a secret.")


@workloads.command("ls")
def list_workloads(as_json: Json = False) -> None:
    """List the rules."""
    with Client() as client:
        print_table(client.workloads.list(), WORKLOAD_COLUMNS, as_json)


@workloads.command("rm")
def delete_workload(name: str) -> None:
    """Delete a rule, and end its keys."""
    with Client() as client:
        client.workloads.delete(name)

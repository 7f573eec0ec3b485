"""`stockade egress`."""

import sys
from enum import StrEnum
from typing import Annotated, Any, cast

import typer

from stockade import Client
from stockade.cli.options import Allow, Policy, SandboxId, egress
from stockade.cli.output import Json, note, print_json, print_record, print_table
from stockade.cli.window import From
from stockade.resources.network import EffectiveEgress, EgressMode, EgressPolicy, EgressSettings
from stockade.text import decode_text

MAX_FILE_BYTES = 2 << 20

app = typer.Typer(help="Say what sandboxes may reach. By default they reach nothing.")


class Mode(StrEnum):
    DENY_ALL = "deny-all"
    ALLOW_LIST = "allow-list"
    OBSERVE = "observe"
    OPEN = "open"


Name = Annotated[str, typer.Argument(help="The policy's name.")]
Sandbox = Annotated[str | None, typer.Option("--sandbox", metavar="ID", help="This sandbox's.")]
NamedPolicy = Annotated[str | None, typer.Option("--policy", metavar="NAME", help="This policy's.")]
Bandwidth = Annotated[int | None, typer.Option(help="For each sandbox, in each direction.")]
Connections = Annotated[int | None, typer.Option(help="Open at once, for each sandbox.")]


@app.command("set")
def save(
    name: Name,
    file: Annotated[
        typer.FileBinaryRead | None,
        typer.Argument(help="One destination a line, then # and why. - is standard input."),
    ] = None,
    allow: Allow = None,
    reason: Annotated[str | None, typer.Option(help="Why, for each new entry that does not say.")] = None,
    mode: Annotated[Mode | None, typer.Option(help="By default allow-list, or what the file says.")] = None,
    secret: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A secret to inject.")] = None,
    bytes_per_second: Bandwidth = None,
    connections: Connections = None,
    as_json: Json = False,
) -> None:
    """Replace a policy by a new version. Sandboxes that use it follow at once."""
    raw = file.read(MAX_FILE_BYTES + 1) if file else b""
    if len(raw) > MAX_FILE_BYTES:
        raise typer.BadParameter(f"A policy file has at most {MAX_FILE_BYTES >> 20} MiB.", param_hint="FILE")
    if not (file or allow or mode or secret):
        raise typer.BadParameter("Give a file, --allow, --secret or --mode.", param_hint="FILE")
    with Client() as client:
        policy = client.egress.save(
            name,
            allow,
            reason=reason,
            text=decode_text(raw, "replace"),
            mode=cast(EgressMode | None, mode),
            secrets=secret,
            limits={"bytes_per_second": bytes_per_second, "connections": connections},
        )
    _print_policy(policy, as_json)


@app.command("allow")
def add_entries(
    destinations: Annotated[list[str], typer.Argument(help="Names, addresses or CIDRs, with any port.")],
    policy: Annotated[str | None, typer.Option(metavar="NAME", help="Add them to this policy.")] = None,
    sandbox: Annotated[
        str | None, typer.Option(metavar="ID", help="Allow them for this sandbox alone.")
    ] = None,
    reason: Annotated[str | None, typer.Option(help="Why. A named policy needs it.")] = None,
    as_json: Json = False,
) -> None:
    """Add destinations to a policy or a sandbox, and keep what it allows already."""
    if bool(policy) == bool(sandbox):
        raise typer.BadParameter("Give one of them.", param_hint="--policy or --sandbox")
    with Client() as client:
        if policy:
            named = client.egress.get(policy)
            entries = [*(entry.destination for entry in named.allow), *destinations]
            _print_policy(client.egress.save(policy, entries, reason=reason, **_kept(named)), as_json)
            return
        control = client.sandboxes.get(str(sandbox)).egress
        own = control.get()
        state = control.set({"allow": [*own.allow, *destinations], "reason": reason or "", **_kept(own)})
    print_record(state, ("policy", "version", "mode", "allow", "secrets", "in_force"), as_json)


def _kept(policy: EgressPolicy | EffectiveEgress) -> dict[str, Any]:
    mode = "allow-list" if policy.mode == "deny-all" else policy.mode
    return {"mode": mode, "secrets": policy.secrets, "limits": dict(policy.limits)}


@app.command("ls")
def list_policies(as_json: Json = False) -> None:
    """List the policies, the built-in ones too."""
    with Client() as client:
        _print_policies(client.egress.list(), as_json)


@app.command()
def show(name: Annotated[str, typer.Argument(help="NAME, or NAME@VERSION.")], as_json: Json = False) -> None:
    """Print a policy's entries, with who approved each and why."""
    with Client() as client:
        _print_policy(client.egress.get(name), as_json)


@app.command()
def history(name: Name, as_json: Json = False) -> None:
    """List a policy's versions."""
    with Client() as client:
        _print_policies(client.egress.versions(name), as_json)


@app.command("rm")
def delete(name: Name, as_json: Json = False) -> None:
    """Delete a policy that nothing uses."""
    with Client() as client:
        client.egress.delete(name)
    print_record({"deleted": name}, ("deleted",), as_json)


@app.command()
def apply(sandbox_id: SandboxId, policy: Policy = None, allow: Allow = None, as_json: Json = False) -> None:
    """Change a sandbox's policy, or with no option print it."""
    choice = egress(policy, allow)
    with Client() as client:
        sandbox = client.sandboxes.get(sandbox_id)
        state = sandbox.egress.get() if choice is None else sandbox.egress.set(choice)
    print_record(
        state, ("policy", "version", "mode", "allow", "secrets", "in_force", "connections_cut"), as_json
    )


@app.command()
def default(
    name: Annotated[str | None, typer.Argument(help="The new default.")] = None, as_json: Json = False
) -> None:
    """Print the org's default and ceiling, or set the default for new sandboxes."""
    with Client() as client:
        _print_settings(client.egress.set_default(name) if name else client.egress.settings(), as_json)


@app.command()
def ceiling(
    org: Annotated[str, typer.Argument(help="Its id or slug.")],
    mode: Annotated[
        Mode | None, typer.Argument(help="The most open mode. Without it, print the ceiling.")
    ] = None,
    reason: Annotated[str, typer.Option(help="Why; it is recorded.")] = "",
    allow: Annotated[
        list[str] | None, typer.Option(metavar="DESTINATION", help="Bound all entries by these.")
    ] = None,
    private: Annotated[
        list[str] | None, typer.Option(metavar="CIDR", help="A private range to open.")
    ] = None,
    bytes_per_second: Bandwidth = None,
    connections: Connections = None,
    as_json: Json = False,
) -> None:
    """As an operator, replace the most that an org's sandboxes may be allowed."""
    if mode is None and (allow or private or bytes_per_second or connections):
        raise typer.BadParameter("The whole ceiling is replaced, so give its mode too.", param_hint="MODE")
    with Client(operator=True) as client:
        if mode is None:
            settings = client.egress.settings(org)
        else:
            limits = {"bytes_per_second": bytes_per_second, "connections": connections}
            settings = client.egress.set_ceiling(
                org, cast(EgressMode, mode), reason=reason, allow=allow, private_ranges=private, limits=limits
            )
    _print_settings(settings, as_json)


@app.command()
def check(
    destination: Annotated[str, typer.Argument(help="A name, an address or a URL.")],
    policy: NamedPolicy = None,
    sandbox: Sandbox = None,
    as_json: Json = False,
) -> None:
    """Explain which rule decides a destination. Exits with 3 if it is denied."""
    with Client() as client:
        verdict = client.egress.check(destination, egress=policy, sandbox_id=sandbox)
    print_record(verdict, ("destination", "allowed", "rule", "policy", "version", "explanation"), as_json)
    raise typer.Exit(0 if verdict.allowed else 3)


@app.command()
def suggest(
    policy: NamedPolicy = None,
    sandbox: Sandbox = None,
    since: From = None,
    denied: Annotated[bool, typer.Option("--denied", help="Also what enforced policies refused.")] = False,
    as_json: Json = False,
) -> None:
    """Print a policy file that allows what observe mode saw, by default in the last week."""
    with Client() as client:
        suggestion = client.egress.suggest(sandbox_id=sandbox, policy=policy, since=since, denied=denied)
    if as_json:
        print_json(suggestion)
    else:
        sys.stdout.write(suggestion.text)
    note(f"New destinations: {len(suggestion.suggested)}. The guests chose them, so review each one.")
    if suggestion.unnamed_attempts:
        note(f"{suggestion.unnamed_attempts} attempts were counted without a name, so some may be missing.")


def _print_policy(policy: EgressPolicy, as_json: bool) -> None:
    print_record(policy, ("name", "version", "mode", "secrets"), as_json)
    if policy.allow and not as_json:
        print()
        print_table(policy.allow, ("destination", "approved_by", "approved_at", "reason"))


def _print_policies(policies: list[EgressPolicy], as_json: bool) -> None:
    rows = policies if as_json else [{**dict(policy), "entries": len(policy.allow)} for policy in policies]
    print_table(rows, ("name", "version", "mode", "entries", "secrets", "created_by", "created_at"), as_json)


def _print_settings(settings: EgressSettings, as_json: bool) -> None:
    most = settings.ceiling
    summary = {
        "default_policy": settings.default_policy,
        "ceiling_mode": most.mode,
        "ceiling_allow": "anything" if most.allow is None else [each.destination for each in most.allow],
        "private_ranges": [each.destination for each in most.private_ranges],
        **dict(most.limits),
    }
    print_record(settings if as_json else summary, tuple(summary), as_json)

"""`stockade template`: build images and decide which of them run."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from stockade import Client
from stockade.cli import options
from stockade.cli.output import Json, note, print_json, print_record, print_table, printable, progress
from stockade.errors import ConfigurationError
from stockade.resources.templates import Build, Generation
from stockade.sync.templates import Templates

app = typer.Typer(help="Build, approve, scan and rebake images.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The template.")]
Target = Annotated[
    str, typer.Argument(metavar="GENERATION", help="A generation, or a template for its current one.")
]
Reason = Annotated[str, typer.Option(help="Why. It goes into the audit log.")]
AsOperator = Annotated[
    bool, typer.Option("--operator", help="As the operator: official templates, every org.")
]
Wait = Annotated[bool, typer.Option(help="Show the log until the build has ended.")]
_GENERATION = ("id", "template", "state", "serving", "state_by", "state_reason", "built_at")
_BUILD = ("id", "name", "source", "trigger", "status", "generation", "created_at")


@contextmanager
def _templates(operator: bool = False) -> Iterator[Templates]:
    with Client(operator=operator) as client:
        yield client.templates


@contextmanager
def _in_charge_of(target: str) -> Iterator[tuple[Templates, Generation]]:
    """An official generation takes the operator's key, and an org's own the org's."""
    try:
        client = Client()
    except ConfigurationError:
        client = Client(operator=True)
    with client:
        generation = _generation(client.templates, target)
    with _templates(operator=generation.official) as templates:
        yield templates, generation


def _generation(templates: Templates, target: str) -> Generation:
    target = target.rpartition("@")[2]
    return templates.generation(
        target if re.fullmatch("g[0-9a-f]{24}", target) else templates.get(target).generation
    )


def _print_build(build: Build, as_json: bool) -> None:
    if as_json:
        print_json(build)
    else:
        print(build.generation or build.id)


def _secrets(names: list[str] | None) -> dict[str, str]:
    if missing := [name for name in names or () if name not in os.environ]:
        raise typer.BadParameter(
            f"{missing[0].partition('=')[0]} is not in the environment.", param_hint="--secret"
        )
    return {name: os.environ[name] for name in names or ()}


@app.command("list")
def list_templates(as_json: Json = False) -> None:
    """List the official templates and the org's own."""
    with _templates() as templates:
        listed = templates.list()
    rows = [{**dict(t), "official": t.is_global, "scan": t.scan.status.replace("_", " ")} for t in listed]
    columns = ("name", "official", "generation", "state", "cpu", "memory_mb", "disk_mb", "built_at", "scan")
    print_table(listed if as_json else rows, columns, as_json)


@app.command()
def build(
    name: Name,
    source: Annotated[
        Path | None,
        typer.Argument(
            exists=True, help="A directory with a Dockerfile, or an OCI, Docker or rootfs archive."
        ),
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", exists=True, dir_okay=False, help="The Dockerfile.")
    ] = None,
    image: Annotated[
        str | None, typer.Option(help="An image in a registry, in place of a Dockerfile.")
    ] = None,
    cpu: int | None = None,
    memory_mb: int | None = None,
    disk_mb: int | None = None,
    start: Annotated[str | None, typer.Option(help="A command that every sandbox finds running.")] = None,
    ready: Annotated[str | None, typer.Option(help="A command that succeeds once that one is ready.")] = None,
    build_arg: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE")] = None,
    secret: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A variable here, for RUN --mount=type=secret,id=NAME."),
    ] = None,
    username: Annotated[
        str | None, typer.Option(help="For the registry. The password is read from standard input.")
    ] = None,
    policy: options.Policy = None,
    allow: options.Allow = None,
    cache: Annotated[bool, typer.Option(help="Reuse unchanged steps.")] = True,
    hold: Annotated[bool, typer.Option("--hold", help="Leave it pending until someone approves it.")] = False,
    auto_rebake: Annotated[
        bool, typer.Option("--auto-rebake", help="Rebuild on the cadence and on a critical finding.")
    ] = False,
    wait: Wait = True,
    as_json: Json = False,
) -> None:
    """Build a template and print its generation. With only a name, build that official template."""
    context = source if source and source.is_dir() else None
    if source and not context and "dockerfile" in source.name.lower() and not file:
        file, context, source = source, source.parent, None
    password = None
    if username:
        password = (
            typer.prompt("Password", hide_input=True, err=True)
            if sys.stdin.isatty()
            else sys.stdin.readline()
        )
    with _templates(operator=not (source or file or image)) as templates:
        done = templates.build(
            name,
            dockerfile=file,
            context=context or (file.parent if file else None),
            image=image,
            archive=None if context else source,
            cpu=cpu,
            memory_mb=memory_mb,
            disk_mb=disk_mb,
            start_command=start,
            ready_command=ready,
            build_args=options.pairs(build_arg, "--build-arg"),
            secrets=_secrets(secret),
            registry_username=username,
            registry_password=password and password.rstrip("\r\n"),
            egress=options.egress(policy, allow),
            no_cache=not cache,
            hold=hold,
            auto_rebake=auto_rebake,
            on_log=note,
            wait=wait,
        )
    _print_build(done, as_json)


@app.command()
def rebake(name: Name, wait: Wait = True, as_json: Json = False) -> None:
    """Build a template again from today's packages, and roll it out."""
    with _in_charge_of(name) as (templates, _):
        _print_build(templates.rebake(name, on_log=note, wait=wait), as_json)


@app.command()
def builds(operator: AsOperator = False, as_json: Json = False) -> None:
    """List the builds of the last 30 days."""
    with _templates(operator) as templates:
        print_table(templates.builds(), _BUILD, as_json)


@app.command()
def logs(build_id: str, operator: AsOperator = False, as_json: Json = False) -> None:
    """Print a build's log, and follow it if the build still runs."""
    with _templates(operator) as templates:
        if as_json:
            return print_json(list(templates.logs(build_id)))
        for line in templates.logs(build_id):
            print(printable(line, keep="\t"), flush=True)
    return None


@app.command()
def generations(name: Name, as_json: Json = False) -> None:
    """List a template's generations, oldest first."""
    with _templates() as templates:
        print_table(templates.generations(name), _GENERATION, as_json)


@app.command()
def show(target: Target, as_json: Json = False) -> None:
    """Describe a generation: its state, digest, signature and build record."""
    with _templates() as templates:
        fields = (*_GENERATION, "stored", "digest", "signature", "build")
        print_record(_generation(templates, target), fields, as_json)


@app.command()
def approve(target: Target, reason: Reason = "", as_json: Json = False) -> None:
    """Approve a generation and roll it out. Given a template, approve its newest."""
    with _in_charge_of(target) as (templates, generation), progress("Rolling it out"):
        if target == generation.template:
            generation = templates.generations(target)[-1]
        approved = templates.approve(generation.id, reason)
    print_record(approved, _GENERATION, as_json)


@app.command()
def retire(target: Target, reason: Reason = "", as_json: Json = False) -> None:
    """Start nothing new from a generation. Its snapshots still restore."""
    with _in_charge_of(target) as (templates, generation):
        print_record(templates.retire(generation.id, reason), _GENERATION, as_json)


@app.command()
def revoke(target: Target, reason: Reason = "", as_json: Json = False) -> None:
    """Never again start, restore, fork or wake anything from a generation."""
    with _in_charge_of(target) as (templates, generation):
        print_record(templates.revoke(generation.id, reason), _GENERATION, as_json)


@app.command()
def rollback(
    name: Name,
    to: Annotated[str | None, typer.Option(metavar="GENERATION", help="By default, the one before.")] = None,
    reason: Reason = "",
    as_json: Json = False,
) -> None:
    """Return to an earlier generation."""
    with _in_charge_of(name) as (templates, _), progress("Rolling back"):
        restored = templates.rollback(name, to, reason)
    print_record(restored, _GENERATION, as_json)


@app.command()
def rm(name: Name) -> None:
    """Delete one of the org's templates. Its sandboxes and snapshots go on working."""
    with _templates() as templates:
        templates.delete(name)


@app.command()
def sbom(target: Target, as_json: Json = False) -> None:
    """Print a generation's CycloneDX SBOM, which is always JSON."""
    with _templates() as templates:
        print_json(templates.sbom(_generation(templates, target).id))


@app.command()
def scan(target: Target, as_json: Json = False) -> None:
    """Scan a generation now."""
    with _in_charge_of(target) as (templates, generation), progress("Scanning"):
        result = templates.scan(generation.id).scan
    print_record(result, ("status", "note", "scanned_at"), as_json)


@app.command()
def findings(
    target: Annotated[
        str | None, typer.Argument(help="A generation or a template. By default, all in use.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List findings, the most urgent first."""
    with _templates() as templates:
        generation = _generation(templates, target) if target else None
        scans = (
            {generation.template: generation.scan}
            if generation
            else {t.name: t.scan for t in templates.list()}
        )
        found = templates.findings(generation=generation.id if generation else None)
    columns = (
        "id",
        "template",
        "advisory",
        "package",
        "version",
        "fixed_version",
        "severity",
        "status",
        "due_at",
    )
    print_table(found, columns, as_json)
    for name, result in scans.items():
        if result.note:
            note(f"{name} is {'only partly' if result.status == 'partial' else 'not'} scanned. {result.note}")


@app.command()
def accept(
    finding: str,
    reason: Reason,
    days: Annotated[float, typer.Option(help="After that the finding is open again.")],
    operator: AsOperator = False,
    as_json: Json = False,
) -> None:
    """Accept a finding's risk for a time."""
    with _templates(operator) as templates:
        accepted = templates.accept(finding, reason, days)
    print_record(accepted, ("id", "advisory", "package", "status", "accepted_by", "accepted_until"), as_json)


@app.command()
def exposure(advisory: str, operator: AsOperator = False, as_json: Json = False) -> None:
    """Show which generations had an advisory, what ran on them, and what still descends from them."""
    with _templates(operator) as templates:
        report = templates.exposure(advisory)
    if as_json:
        print_json(report)
        return
    print_record(report, ("advisory", "execution_count", "still_alive", "last_execution_at"))
    for title, items, columns in (
        ("Generations", report.generations, ("id", "template", "state")),
        ("Executions", report.executions, ("id", "generation", "status", "started_at", "ended_at")),
        ("Snapshots", report.snapshots, ("id", "kind", "sandbox_id", "generation", "created_at")),
    ):
        print(f"\n{title}: {len(items)}")
        if items:
            print_table(items, columns)
    if report.unscanned_generations:
        print(f"\nNot wholly scanned, so they may have it too: {', '.join(report.unscanned_generations)}")


@app.command("policy")
def approval_policy(
    approval: Annotated[str | None, typer.Option(help="automatic or manual.")] = None,
    block: Annotated[
        str | None, typer.Option(help="The mildest severity that blocks approval: low to critical, or none.")
    ] = None,
    require_scan: Annotated[bool | None, typer.Option(help="Approve only what was wholly scanned.")] = None,
    operator: AsOperator = False,
    as_json: Json = False,
) -> None:
    """Show or change when generations are approved."""
    with _templates(operator) as templates:
        policy = templates.policy()
        if (approval, block, require_scan) != (None, None, None):
            policy = templates.set_policy(
                approval=approval or policy.approval,
                block_severity=None if block == "none" else block or policy.block_severity,
                require_scan=policy.require_scan if require_scan is None else require_scan,
            )
    print_record(policy, ("approval", "block_severity", "require_scan"), as_json)

"""`stockade app`: deploy web servers from git."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from stockade import Client
from stockade.cli import options
from stockade.cli.output import Json, note, print_json, print_record, print_table, printable
from stockade.errors import NotFound
from stockade.resources.apps import AppOptions, Deploy

app = typer.Typer(help="Deploy web servers from git.")
variables = typer.Typer(
    help="An app's variables and secrets. They hold from the next deploy.", no_args_is_help=True
)
app.add_typer(variables, name="env")

Name = Annotated[str, typer.Argument(metavar="APP", help="The app's name or id.")]
Wait = Annotated[bool, typer.Option(help="Show the log until the deploy has ended.")]


def _print_deploy(client: Client, deploy: Deploy, as_json: bool) -> None:
    url = client.apps.get(deploy.app_id).url
    if as_json:
        print_json({**deploy.model_dump(mode="json"), "url": url})
    else:
        print(url if deploy.status == "live" else deploy.id)


@app.command()
def deploy(
    name: Name,
    git_url: Annotated[str | None, typer.Argument(help="The repository. Needed the first time.")] = None,
    ref: Annotated[str | None, typer.Option(help="A branch, tag or commit, for this deploy only.")] = None,
    branch: Annotated[str | None, typer.Option(help="The branch to deploy from now on.")] = None,
    directory: Annotated[str | None, typer.Option(help="Where in the repository the app is.")] = None,
    framework: Annotated[str | None, typer.Option(help="python, node, nextjs, vite or static.")] = None,
    install: Annotated[str | None, typer.Option(help="The install command.")] = None,
    build: Annotated[str | None, typer.Option(help="The build command.")] = None,
    start: Annotated[str | None, typer.Option(help="The start command.")] = None,
    port: int | None = None,
    health_path: str | None = None,
    template: Annotated[str | None, typer.Option("--template", "-t")] = None,
    idle: Annotated[int | None, typer.Option(help="Seconds without a request until it hibernates.")] = None,
    public: Annotated[
        bool | None, typer.Option("--public/--private", help="Whether it needs no key.")
    ] = None,
    env_file: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A .env file to import as secrets.")
    ] = None,
    policy: options.Policy = None,
    allow: options.Allow = None,
    build_egress: Annotated[str | None, typer.Option(metavar="POLICY", help="The build's egress.")] = None,
    wait: Wait = True,
    as_json: Json = False,
) -> None:
    """Deploy an app, making it if it is new, and print its URL. The options are remembered."""
    given = AppOptions(
        git_branch=branch,
        root_directory=directory,
        framework=framework,
        install_command=install,
        build_command=build,
        start_command=start,
        port=port,
        health_path=health_path,
        template=template,
        idle_seconds=idle,
        public=public,
        egress=options.egress(policy, allow),
        build_egress=build_egress,
    )
    with Client() as client:
        try:
            client.apps.get(name)
        except NotFound:
            if git_url is None:
                raise
            client.apps.create(name, git_url, **given)
        else:
            if git_url or any(value is not None for value in given.values()):
                client.apps.update(name, git_url=git_url, **given)
        if env_file:
            client.apps.import_variables(name, options.secret_text(env_file.read_bytes(), env_file))
        _print_deploy(client, client.apps.deploy(name, ref, on_log=note, wait=wait), as_json)


@app.command()
def rollback(name: Name, wait: Wait = True, as_json: Json = False) -> None:
    """Serve the deploy before the live one."""
    with Client() as client:
        _print_deploy(client, client.apps.rollback(name, on_log=note, wait=wait), as_json)


@app.command("list")
def list_apps(as_json: Json = False) -> None:
    """List the org's apps."""
    with Client() as client:
        print_table(client.apps.list(), ("id", "name", "status", "public", "url"), as_json)


@app.command()
def show(name: Name, as_json: Json = False) -> None:
    """Describe an app."""
    fields = (
        "id",
        "name",
        "status",
        "error",
        "url",
        "public",
        "git_url",
        "sandbox_id",
        "active_deployment_id",
    )
    with Client() as client:
        print_record(client.apps.get(name), fields, as_json)


@app.command()
def deploys(name: Name, as_json: Json = False) -> None:
    """List an app's deploys, newest first."""
    with Client() as client:
        print_table(client.apps.deploys(name), ("id", "status", "git_commit", "created_at", "error"), as_json)


@app.command()
def logs(
    name: Name,
    deploy_id: Annotated[str | None, typer.Argument(metavar="[DEPLOY]")] = None,
    as_json: Json = False,
) -> None:
    """Print what the live app has printed lately, or a deploy's log."""
    with Client() as client:
        lines = client.apps.deploy_logs(name, deploy_id) if deploy_id else client.apps.logs(name)
        if as_json:
            print_json(list(lines))
            return
        for line in lines:
            print(printable(line, keep="\t"), flush=True)


@app.command()
def rm(name: Name, as_json: Json = False) -> None:
    """Delete an app with its deploys, secrets and logs, and print the id of the receipt."""
    with Client() as client:
        print_record({"deletion_id": client.apps.delete(name)}, ("deletion_id",), as_json)


@variables.command("list")
def list_variables(name: Name, as_json: Json = False) -> None:
    """List them. Secrets are masked."""
    with Client() as client:
        print_table(client.apps.variables(name), ("key", "value", "secret"), as_json)


@variables.command("set")
def set_variable(name: Name, variable: Annotated[str, typer.Argument(metavar="NAME[=VALUE]")]) -> None:
    """Set a plain variable or, given only a name, a secret that is read from standard input."""
    key, equals, value = variable.partition("=")
    if not equals:
        typed = sys.stdin.isatty()
        value = (
            typer.prompt(key, hide_input=True, err=True)
            if typed
            else options.secret_text(sys.stdin.buffer.read(), "standard input")
        )
        value = value.removesuffix("\n").removesuffix("\r")
    with Client() as client:
        client.apps.set_variable(name, key, value, secret=not equals)


@variables.command()
def unset(name: Name, key: str) -> None:
    """Remove one."""
    with Client() as client:
        client.apps.unset_variable(name, key)


@variables.command("import")
def import_variables(
    name: Name,
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    secret: Annotated[bool, typer.Option("--secret/--plain")] = True,
    as_json: Json = False,
) -> None:
    """Set all those of a .env file."""
    with Client() as client:
        imported = client.apps.import_variables(
            name, options.secret_text(file.read_bytes(), file), secret=secret
        )
    print_record({"imported": imported}, ("imported",), as_json)

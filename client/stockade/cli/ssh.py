"""`stockade ssh`."""

import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from stockade import Client
from stockade.cli import options
from stockade.connection import Connection
from stockade.ssh import DOMAIN, Keys, carry, program

DEFAULT_USER = "user"


def ssh(
    sandbox_id: Annotated[str | None, typer.Argument(metavar="ID", help="The sandbox.")] = None,
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ARGUMENT...]", help="Options of ssh, then a command.")
    ] = None,
    user: options.User = None,
    config: Annotated[
        bool, typer.Option("--config", help=f"Print what ~/.ssh/config needs for the hosts ID{DOMAIN}.")
    ] = False,
    proxy: Annotated[bool, typer.Option("--proxy", help="Act as ssh's ProxyCommand.")] = False,
    keys: Annotated[
        Path | None, typer.Option(help="Where --config and --proxy keep keys. By default ~/.ssh/stockade.")
    ] = None,
) -> None:
    """Reach a sandbox with OpenSSH. After --config, scp, rsync and editors can too."""
    lasting = (keys or Path.home() / ".ssh" / "stockade").absolute()
    if config:
        settings = {"User": user or DEFAULT_USER} | Keys.at(lasting).options()
        print(f"Host *{DOMAIN}", *(f"  {name} {value}" for name, value in settings.items()), sep="\n")
        return
    if sandbox_id is None:
        raise typer.BadParameter("Give a sandbox's id, or --config.")
    sandbox_id = sandbox_id.removesuffix(DOMAIN)
    if proxy:
        # Without --keys, ssh has not been told of ours and offers the person's own.
        own = [] if keys else sorted((Path.home() / ".ssh").glob("id_*.pub"))
        carry(Connection.find(), sandbox_id, user or DEFAULT_USER, Keys.at(lasting), own)
        return
    with Client() as client:
        sandbox = client.sandboxes.get(sandbox_id)
        user = user or sandbox.exec(["id", "-un"]).check().stdout.strip()
    with tempfile.TemporaryDirectory(prefix="stockade-ssh-") as directory:
        settings = Keys.at(Path(directory) / "keys").options()
        # The guest chose the name, and ssh puts it in a shell's command line.
        if not user.replace("-", "").replace("_", "").replace(".", "").isalnum() or user.startswith("-"):
            raise typer.BadParameter(f"{user[:64]!r} is not an account's name.", param_hint="--user")
        signal.signal(signal.SIGINT, lambda *_: None)  # It is for ssh to act on.
        given = [f"-o{name}={value}" for name, value in settings.items()]
        status = subprocess.call(
            [program("ssh"), *given, "-l", user, sandbox.id + DOMAIN, *(arguments or ())]
        )
    raise typer.Exit(status if status >= 0 else 128 - status)

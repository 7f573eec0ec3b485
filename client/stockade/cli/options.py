"""Options that several commands share."""

from typing import Annotated

import typer

from stockade.text import exact_text

SandboxId = Annotated[str, typer.Argument(metavar="ID", help="The sandbox.")]
Template = Annotated[str, typer.Option("--template", "-t", help="The image to start from.")]
Env = Annotated[
    list[str] | None, typer.Option("--env", "-e", metavar="NAME=VALUE", help="A variable to set.")
]
Metadata = Annotated[list[str] | None, typer.Option("--metadata", "-m", metavar="KEY=VALUE", help="A label.")]
User = Annotated[str | None, typer.Option("--user", "-u", help="The account in the guest.")]
Cwd = Annotated[str | None, typer.Option("--cwd", help="The directory to start in.")]
Timeout = Annotated[float | None, typer.Option(min=0, help="Seconds after which the command is killed.")]
Ttl = Annotated[
    int | None, typer.Option("--ttl", min=1, help="Seconds after which the sandbox is destroyed.")
]
Policy = Annotated[str | None, typer.Option("--egress", metavar="POLICY", help="A named egress policy.")]
Allow = Annotated[list[str] | None, typer.Option(metavar="DESTINATION", help="A destination to allow.")]


def pairs(values: list[str] | None, option: str) -> dict[str, str]:
    split = [value.partition("=") for value in values or ()]
    for name, equals, value in split:
        if not (name and equals):
            raise typer.BadParameter(f"{name + equals + value!r} is not NAME=VALUE.", param_hint=option)
    return {name: value for name, _, value in split}


def egress(policy: str | None, allow: list[str] | None) -> str | dict[str, list[str]] | None:
    if policy and allow:
        raise typer.BadParameter(
            "Give a policy or destinations, not both.", param_hint="--egress and --allow"
        )
    return {"allow": allow} if allow else policy


def volume(text: str) -> dict[str, object]:
    name, _, path = text.removesuffix(":ro").partition(":")
    return {"name": name, "read_only": text.endswith(":ro"), **({"mount_path": path} if path else {})}


def secret_text(data: bytes, source: object) -> str:
    try:
        return exact_text(data)
    except UnicodeDecodeError as error:
        raise typer.BadParameter(
            f"Byte {error.start + 1} of {source} is not valid {error.encoding.upper()}, "
            "and a secret is never guessed at. Save it as UTF-8."
        ) from None

"""How an app is built and run, as its owner sets it."""

import posixpath
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from stockade_gateway.core.bodies import Body
from stockade_gateway.egress.model import EgressChoice
from stockade_gateway.sandboxes.requests import Idle

MAX_VARIABLES = 200


def _check_url(url: str) -> str:
    parts = urlsplit(url)
    if (
        parts.scheme not in ("http", "https")
        or not parts.hostname
        or parts.port == 0
        or not url.isprintable()
    ):
        raise ValueError("Give an http or https URL")
    if "@" in parts.netloc or parts.query:
        raise ValueError(
            "A URL with credentials would store them in plain text. Inject them through build_egress"
        )
    return url


def _check_directory(directory: str) -> str:
    normal = posixpath.normpath(directory.strip("/") or ".")
    if normal.split("/")[0] == "..":
        raise ValueError("It must be inside the repository")
    return normal


_none_if_empty = BeforeValidator(lambda value: value or None)
GitRef = Annotated[str, Field(pattern=r"^\w[\w./+@#=,-]*$", max_length=255)]
GitUrl = Annotated[str, Field(max_length=2000), AfterValidator(_check_url)]
Framework = Literal["python", "node", "nextjs", "vite", "static"]
Script = Annotated[str, Field(max_length=16_384)]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_.-]*$", max_length=200)]
VariableValue = Annotated[str, Field(max_length=32_768)]
Variables = Annotated[dict[VariableName, VariableValue], Field(max_length=MAX_VARIABLES)]


class AppConfig(Body):
    """A deploy keeps the configuration that it started with."""

    git_url: GitUrl
    git_branch: Annotated[GitRef | None, _none_if_empty] = Field(
        None, description="By default, the repository's."
    )
    root_directory: Annotated[str, Field(max_length=1000), AfterValidator(_check_directory)] = "."
    framework: Annotated[Framework | None, _none_if_empty] = Field(
        None, description="By default it is detected."
    )
    install_command: Script | None = Field(None, description="Empty skips the step.")
    build_command: Script | None = Field(None, description="Empty skips the step.")
    start_command: Annotated[Script | None, _none_if_empty] = None
    port: int = Field(3000, ge=1, le=65535, description="The app finds it in PORT.")
    health_path: str | None = Field(None, pattern=r"^/[!-~]*$", max_length=1000)
    health_timeout_seconds: int = Field(120, ge=1, le=1800)
    template: str | None = Field(None, max_length=200, description="By default base, or agent for Node.js.")
    cpu: int | None = Field(None, ge=1, description="The least that the template must have.")
    memory_mb: int | None = Field(None, ge=1, description="The least that the template must have.")
    idle_seconds: Idle = Field(900, description="Without a request for this long it hibernates. 0 is never.")
    egress: EgressChoice | None = Field(None, description="While it serves. By default, the org's default.")
    build_egress: EgressChoice | None = Field(
        None, description="By default, the git host and package mirrors."
    )


class NewApp(AppConfig):
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$")
    public: bool = Field(True, description="Whether its URL answers without one of the org's keys.")
    env: Variables = Field({}, description="Variables that are not secret.")

"""Turns the steps of an E2B template into a Dockerfile."""

import json
import re
from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from stockade_gateway.e2b.face import Message, unsupported
from stockade_gateway.e2b.options import template_reference
from stockade_services.errors import InvalidArgument

_E2B_IMAGES = {"e2bdev/base": "base", "e2bdev/code-interpreter": "code-interpreter"}
_WORD = re.compile(r"[A-Za-z0-9_.:@/-]+")
_ADD_USER = "id user || useradd --create-home --shell /bin/bash user || adduser -D user"


class Step(Message):
    type: Literal["RUN", "COPY", "ENV", "WORKDIR", "USER"]
    args: list[str] = Field(min_length=1, max_length=2000)
    files_hash: str = ""
    force: bool = False
    force_upload: bool = False
    """Files are uploaded for every build anyway."""


class Login(Message):
    type: str
    username: str = ""
    password: str = ""


class Definition(Message):
    from_image: str = ""
    from_template: str = ""
    from_image_registry: dict[str, str] = Field(default_factory=dict, max_length=16)
    force: bool = False
    steps: list[Step] = Field([], max_length=500)
    start_cmd: str = ""
    ready_cmd: str = ""

    @property
    def base_template(self) -> str | None:
        if self.from_template:
            return template_reference(self.from_template)
        return _E2B_IMAGES.get(self.from_image.removesuffix(":latest") or "e2bdev/base")

    def login(self) -> Login:
        kind = self.from_image_registry.get("type", "registry")
        if kind != "registry":
            raise unsupported(f"{kind} registry credentials", "Give the registry's user name and password.")
        return Login.parse(**{"type": kind, **self.from_image_registry})


@dataclass
class Dockerfile:
    lines: list[str] = field(default_factory=list)
    no_cache_from_line: int | None = None

    @property
    def text(self) -> str:
        return "\n".join(self.lines) + "\n"


FIRST_STEP_LINE = 5
LINES_PER_STEP = 3


def step_of(line: int) -> str:
    """What E2B's SDKs call the step that became this line. Every step takes the same number of lines."""
    return "base" if line < FIRST_STEP_LINE else str((line - FIRST_STEP_LINE) // LINES_PER_STEP + 1)


def context_directory(number: int) -> str:
    return f"step-{number}"


def render(definition: Definition, template_user: str) -> Dockerfile:
    """As at E2B, an image is given the account `user`, and steps run as it until they say otherwise."""
    if definition.base_template:
        user, lines = template_user or "root", [f"FROM {_word(definition.base_template)}", "", "", ""]
    else:
        user, lines = (
            "user",
            [f"FROM {_word(definition.from_image)}", "USER root", f"RUN {_ADD_USER}", "USER user"],
        )
    dockerfile = Dockerfile(lines, 1 if definition.force else None)
    for number, step in enumerate(definition.steps, 1):
        if step.force and not dockerfile.no_cache_from_line:
            dockerfile.no_cache_from_line = len(lines) + 1
        user = _word(step.args[0]) if step.type == "USER" else user
        lines += [*_instructions(step, number, user), "", ""][:LINES_PER_STEP]
    return dockerfile


def _instructions(step: Step, number: int, user: str) -> list[str]:
    first, second, third, fourth = [*step.args, "", "", ""][:4]
    match step.type:
        case "RUN":
            # Bash where there is one, as at E2B.
            run = "RUN " + json.dumps(
                ["/bin/sh", "-c", 'exec "$(command -v bash || echo sh)" -c "$0"', first]
            )
            return [f"USER {_word(second)}", run, f"USER {user}"] if second else [run]
        case "COPY":
            paths = (f"{context_directory(number)}/{first}", second or ".")
            flags = f"--chown={_word(third or user)}" + (f" --chmod={_word(fourth)}" if fourth else "")
            return [f"COPY {flags} " + json.dumps([re.sub(r"[\\$]", r"\\\g<0>", path) for path in paths])]
        case "ENV":
            pairs = zip(step.args[::2], [*step.args[1::2], ""], strict=False)
            return ["ENV " + " ".join(f"{_word(name)}={_quoted(value)}" for name, value in pairs)]
        case "WORKDIR":
            return [f"WORKDIR {_quoted(first)}"]
        case "USER":
            return [f"USER {user}"]


def _word(text: str) -> str:
    if not _WORD.fullmatch(text):
        raise InvalidArgument(f"{text[:100]!r} is not a plain name.")
    return text


def _quoted(text: str) -> str:
    """Variables in it are expanded, as at E2B."""
    if len(f"{text}.".splitlines()) > 1:
        raise unsupported("a line break in a template's variable or directory", "Write it to a file instead.")
    return '"' + re.sub(r'[\\"]', r"\\\g<0>", text) + '"'

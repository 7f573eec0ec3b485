"""One stage of a Dockerfile as it stands: its layers, and the defaults that its instructions have set."""

import hashlib
import json
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from stockade_gateway.templates.building.dockerfile import Instruction, parse
from stockade_gateway.templates.building.failure import BuildFailed
from stockade_gateway.templates.building.reader import OpenImage, OpenLayer
from stockade_gateway.templates.building.words import MAX_LENGTH, expand, split_words
from stockade_guest.images.manifest import DEFAULT_PATH

PROXY_ARGS = [
    spelling(f"{name}_proxy")
    for name in ("http", "https", "ftp", "no", "all")
    for spelling in (str, str.upper)
]
"""A RUN gets these build arguments without an ARG."""


@dataclass
class Stage:
    layers: list[OpenLayer]
    key: str
    """Stands for the content of the layers."""
    env: dict[str, str]
    user: str
    workdir: str
    shell: list[str] = field(default_factory=lambda: ["/bin/sh", "-c"])
    args: dict[str, str] = field(default_factory=dict)
    user_line: int | None = None
    triggers: list[Instruction] = field(default_factory=list)

    @classmethod
    def on(cls, image: OpenImage) -> Self:
        stage = cls(
            image.layers[:], image.digest, {"PATH": DEFAULT_PATH} | image.env, image.user, image.workdir
        )
        stage.shell = image.shell or stage.shell
        stage.triggers = parse("\n".join(["FROM image", *image.triggers]))[1:]
        if any(trigger.keyword in ("FROM", "ONBUILD") for trigger in stage.triggers):
            raise BuildFailed("The image has FROM or ONBUILD among its ONBUILD instructions.")
        return stage

    def successor(self) -> "Stage":
        return replace(self, layers=self.layers[:], env=dict(self.env), args=dict(self.args))

    @property
    def variables(self) -> dict[str, str]:
        return self.args | self.env

    def key_after(self, step: Mapping[str, object]) -> str:
        return hashlib.sha256(json.dumps([self.key, step], sort_keys=True).encode()).hexdigest()

    def add(self, layer: OpenLayer) -> None:
        self.layers.append(layer)
        self.key = self.key_after({"layer": layer.digest})

    def expand(self, instruction: Instruction, text: str) -> str:
        return expand(text, self.variables, instruction.escape)

    def words(self, instruction: Instruction) -> list[str]:
        if listed := instruction.as_list():
            # JSON has done the quoting, so a quote that is left is part of the name.
            escaped = (re.sub("['\"]", lambda quote: instruction.escape + quote[0], word) for word in listed)
            return [self.expand(instruction, word) for word in escaped]
        return split_words(instruction.text, self.variables, instruction.escape)

    def absolute(self, path: str) -> str:
        return "/" + posixpath.normpath(posixpath.join("/", self.workdir, path)).lstrip("/")

    def set_env(self, instruction: Instruction) -> None:
        first, *rest = instruction.text.split(None, 1)
        if "=" not in first and rest:
            self.env[first] = self.expand(instruction, rest[0])
        else:
            for word in split_words(instruction.text, self.variables, instruction.escape):
                name, equals, value = word.partition("=")
                if not (name and equals):
                    raise BuildFailed("ENV takes NAME=VALUE.")
                self.env[name] = value
        self._check_size()

    def declare_args(
        self, instruction: Instruction, given: Mapping[str, str], outer: Mapping[str, str]
    ) -> None:
        """`outer` holds those declared before the first FROM."""
        for word in split_words(instruction.text, self.variables, instruction.escape):
            name, equals, default = word.partition("=")
            if (value := given.get(name, default if equals else outer.get(name))) is not None:
                self.args[name] = value
        self._check_size()

    def _check_size(self) -> None:
        if sum(len(name) + len(value) for name, value in self.variables.items()) > MAX_LENGTH:
            raise BuildFailed(f"The variables together can have {MAX_LENGTH} characters.")

    def run_step(self, instruction: Instruction) -> dict[str, object]:
        argv = instruction.as_list() or [*self.shell, instruction.text]
        if any("\0" in word for word in argv):
            raise BuildFailed("A command cannot hold a NUL character.")
        return {
            **({"script": instruction.documents[0].text} if instruction.documents else {}),
            **({"offline": True} if instruction.flag("network") == "none" else {}),
            "kind": "run",
            "argv": argv,
            "env": self.variables,
            "user": self.user,
            "workdir": self.absolute("."),
        }


def number(text: str, base: int, what: str) -> int:
    if not re.fullmatch("0?[0-7]{1,4}" if base == 8 else "[0-9]{1,9}", text):
        raise BuildFailed(f"{what} takes {'an octal' if base == 8 else 'a'} number, not {text[:40]!r}.")
    return int(text, base)

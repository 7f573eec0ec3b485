"""Reads a Dockerfile into instructions, and refuses by name what a build could not honour."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from stockade_gateway.templates.building.failure import BuildFailed

MAX_INSTRUCTIONS = 500
INERT = ("CMD", "ENTRYPOINT", "EXPOSE", "LABEL", "MAINTAINER")
"""They say how a container is run or described, and change nothing in a sandbox."""
_FLAGS: dict[str, tuple[str, ...]] = {
    "FROM": ("platform",),
    "RUN": ("mount",),
    "COPY": ("from", "chown", "chmod", "link"),
    "ADD": ("chown", "chmod", "link"),
    **dict.fromkeys(("ARG", "ENV", "SHELL", "USER", "WORKDIR", *INERT), ()),
}
_DIRECTIVE = re.compile(r"\s*#\s*(syntax|escape|check)\s*=\s*(\S+)\s*", re.IGNORECASE)
_FLAG = re.compile(r"""--([\w-]+)(?:=((?:"[^"]*"|'[^']*'|[^\s"'])*))?(?:\s+|$)""")
# Quoted text and arithmetic are matched only so that a << inside them is passed over.
_HEREDOC = re.compile(
    r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'|\(\([^()]*\)\)|(?<!<)<<(-?)(["']?)([A-Za-z_][\w.-]*)\2"""
)


@dataclass(frozen=True)
class Instruction:
    line: int
    keyword: str
    text: str
    flags: dict[str, list[str]] = field(default_factory=dict)
    escape: str = "\\"

    def flag(self, name: str) -> str:
        return self.flags.get(name, [""])[-1]

    def as_list(self) -> list[str] | None:
        """Its arguments, if they are written as a JSON array."""
        try:
            parsed = json.loads(self.text) if self.text.startswith("[") else None
        except (ValueError, RecursionError):
            return None
        return parsed if parsed and all(isinstance(item, str) for item in parsed) else None


def parse(dockerfile: str) -> list[Instruction]:
    lines = re.split(r"\r\n|\r|\n", dockerfile.removeprefix("\ufeff"))
    escape = _escape_character(lines)
    numbered = enumerate(lines, start=1)
    instructions: list[Instruction] = []
    for number, line in numbered:
        if _is_blank(line):
            continue
        if len(instructions) == MAX_INSTRUCTIONS:
            raise BuildFailed(f"A Dockerfile can have {MAX_INSTRUCTIONS} instructions.", number)
        if whole := _continued(line, numbered, escape):
            instructions.append(_instruction(number, whole, numbered, escape))
    first = next((each for each in instructions if each.keyword != "ARG"), None)
    if first is None or first.keyword != "FROM":
        raise BuildFailed("A Dockerfile starts with FROM.", first.line if first else None)
    return instructions


def _is_blank(line: str) -> bool:
    return line.lstrip()[:1] in ("", "#")


def _escape_character(lines: list[str]) -> str:
    for number, line in enumerate(lines, start=1):
        if not (directive := _DIRECTIVE.fullmatch(line)):
            break
        if directive[1].lower() == "escape":
            if directive[2] not in ("\\", "`"):
                raise BuildFailed("The escape character is \\ or `.", number)
            return directive[2]
    return "\\"


def _continued(line: str, rest: Iterator[tuple[int, str]], escape: str) -> str:
    parts = []
    while line.rstrip().endswith(escape):
        parts.append(line.rstrip()[:-1])
        line = next((following for _, following in rest if not _is_blank(following)), "")
    return "".join([*parts, line]).strip()


def _instruction(number: int, line: str, rest: Iterator[tuple[int, str]], escape: str) -> Instruction:
    first, text = [*line.split(None, 1), ""][:2]
    keyword = first.upper()
    if keyword not in _FLAGS:
        supported = ", ".join(sorted(_FLAGS))
        raise BuildFailed(f"The instruction {keyword[:40]} is not supported. These are: {supported}.", number)
    flags: dict[str, list[str]] = {}
    position = 0
    while keyword not in INERT and (flag := _FLAG.match(text, position)):
        if flag[1] not in _FLAGS[keyword]:
            raise BuildFailed(f"{keyword} --{flag[1][:40]} is not supported.", number)
        flags.setdefault(flag[1], []).append(flag[2] or "")
        position = flag.end()
    if not (text := text[position:]):
        raise BuildFailed(f"{keyword} needs an argument.", number)
    for mount in flags.get("mount", ()):
        if (kind := mount_options(mount).get("type", "bind")) != "secret":
            raise BuildFailed(f"RUN --mount=type={kind[:40]} is not supported; type=secret is.", number)
    if keyword in ("RUN", "COPY", "ADD"):
        text = _with_heredocs(number, keyword, text, rest)
    return Instruction(number, keyword, text, flags, escape)


def mount_options(mount: str) -> dict[str, str]:
    return {name: value for name, _, value in (option.partition("=") for option in mount.split(","))}


def _with_heredocs(number: int, keyword: str, text: str, rest: Iterator[tuple[int, str]]) -> str:
    """The shell reads here-documents itself. One that stands alone is the script."""
    for marker in [match for match in _HEREDOC.finditer(text) if match[3]]:
        if keyword != "RUN":
            raise BuildFailed(
                f"{keyword} from a here-document is not supported. Use RUN cat <<EOF >FILE.", number
            )
        body = []
        for _, line in rest:
            body.append(line.lstrip("\t") if marker[1] else line)
            if body[-1] == marker[3]:
                break
        else:
            raise BuildFailed(f"The here-document is never closed by {marker[3][:40]}.", number)
        if marker[0] != text:
            text = "\n".join([text, *body])
        elif body[0].startswith("#!"):
            raise BuildFailed("A here-document with #! is not supported. Use RUN PROGRAM <<EOF.", number)
        else:
            text = "\n".join(body[:-1])
    return text

"""Reads a Dockerfile into instructions, and refuses by name what a build could not honour."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from stockade_gateway.templates.building.failure import BuildFailed

MAX_INSTRUCTIONS = 500
INERT = ("CMD", "ENTRYPOINT", "EXPOSE", "HEALTHCHECK", "LABEL", "MAINTAINER", "STOPSIGNAL")
"""They say how a container is run or described, and change nothing in a sandbox."""
_FLAGS: dict[str, tuple[str, ...]] = {
    "FROM": ("platform",),
    "RUN": ("mount", "network", "security", "device"),
    "COPY": ("from", "chown", "chmod", "link", "parents", "exclude"),
    "ADD": ("chown", "chmod", "link", "exclude", "checksum", "keep-git-dir", "unpack"),
    **dict.fromkeys(("ARG", "ENV", "ONBUILD", "SHELL", "USER", "VOLUME", "WORKDIR", *INERT), ()),
}
_MOUNT_TYPES = ("bind", "cache", "secret", "ssh", "tmpfs")
_MOUNT_OPTIONS = {"type", "id", "target", "source", "from", "ro", "rw", "sharing", "size", "env", "required"}
_MOUNT_OPTIONS |= {"mode", "uid", "gid"}
_ALIASES = {"dst": "target", "destination": "target", "src": "source", "readonly": "ro", "readwrite": "rw"}
_DIRECTIVE = re.compile(r"\s*#\s*(syntax|escape|check)\s*=\s*(\S+)\s*", re.IGNORECASE)
_FLAG = re.compile(r"""--([\w-]+)(?:=((?:"[^"]*"|'[^']*'|[^\s"'])*))?(?:\s+|$)""")
# Quoted text and arithmetic are matched only so that a << inside them is passed over.
_HEREDOC = re.compile(
    r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'|\(\([^()]*\)\)|(?<!<)<<(-?)[ \t]*(["']?)([A-Za-z_][\w.-]*)\2"""
)


@dataclass(frozen=True)
class HereDocument:
    name: str
    text: str
    expands: bool


@dataclass(frozen=True)
class Instruction:
    line: int
    keyword: str
    text: str
    flags: dict[str, list[str]] = field(default_factory=dict)
    escape: str = "\\"
    documents: tuple[HereDocument, ...] = ()
    """The files of a COPY or an ADD, or the script of a RUN that starts with #!."""
    trigger: "Instruction | None" = None
    """What an ONBUILD leaves for the stage that is built on this one."""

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


def needed_stages(instructions: Sequence[Instruction], base_of: Callable[[Instruction], str]) -> set[int]:
    """The numbers of the last stage and of those that it draws on. As in Docker, no other is built."""
    known: dict[str, set[int]] = {}
    stages: list[set[int]] = []
    for instruction in instructions:
        if instruction.keyword == "FROM":
            stages.append({len(stages)} | known.get(base_of(instruction).lower(), set()))
            for name in (str(len(stages) - 1), *instruction.text.lower().split()[2:]):
                known[name] = stages[-1]
        elif stages:
            inner = instruction.trigger or instruction
            mounts = [mount_options(mount).get("from", "") for mount in inner.flags.get("mount", ())]
            for origin in (inner.flag("from"), *mounts):
                any_stage = set(range(len(stages)) if "$" in origin else ())
                stages[-1] |= known.get(origin.strip("\"'").lower(), any_stage)
    return stages[-1]


def is_true(value: str) -> bool:
    """A flag or an option that stands alone is true."""
    if value.lower() not in ("", "true", "1", "false", "0"):
        raise BuildFailed(f"{value[:40]!r} is neither true nor false.")
    return value.lower() not in ("false", "0")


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
    instruction = Instruction(number, keyword, text, flags, escape)
    if keyword == "ONBUILD":
        if text.split()[0].upper() in ("ONBUILD", "FROM", "MAINTAINER"):
            raise BuildFailed(f"{text.split()[0].upper()} cannot follow ONBUILD.", number)
        return replace(instruction, trigger=_instruction(number, text, rest, escape))
    try:
        _check_run_flags(instruction)
        return _with_heredocs(instruction, rest) if keyword in ("RUN", "COPY", "ADD") else instruction
    except BuildFailed as error:
        raise BuildFailed(error.message, number) from None


def _check_run_flags(instruction: Instruction) -> None:
    for mount in instruction.flags.get("mount", ()):
        mount_options(mount)
    if instruction.flag("network") not in ("", "default", "host", "none"):
        raise BuildFailed("RUN --network takes default, host or none.")
    for device in instruction.flags.get("device", ()):
        if {"required", "required=true"} & set(device.split(",")):
            raise BuildFailed("RUN --device requires a device, and a build has none.")


def mount_options(mount: str) -> dict[str, str]:
    pairs = (option.partition("=") for option in mount.strip("\"'").split(",") if option)
    options = {"type": "bind"} | {_ALIASES.get(name.lower(), name.lower()): value for name, _, value in pairs}
    if "$" not in mount:  # Otherwise it is checked once its variables are known.
        if (kind := options["type"]) not in _MOUNT_TYPES:
            raise BuildFailed(f"RUN --mount has no type={kind[:40]}. It has: {', '.join(_MOUNT_TYPES)}.")
        if unknown := options.keys() - _MOUNT_OPTIONS:
            raise BuildFailed(f"RUN --mount has no option {min(unknown)[:40]}.")
    return options


def _with_heredocs(instruction: Instruction, rest: Iterator[tuple[int, str]]) -> Instruction:
    """In a RUN the shell reads here-documents itself, and one that stands alone is the script."""
    text = instruction.text
    markers = [match for match in _HEREDOC.finditer(text) if match[3]]
    documents = tuple(HereDocument(each[3], _body(each, rest), expands=not each[2]) for each in markers)
    if instruction.keyword != "RUN":
        text = _HEREDOC.sub(lambda match: f"<<{match[3]}" if match[3] else match[0], text)
        return replace(instruction, text=text, documents=documents)
    if not markers or markers[0][0] != text:
        return replace(instruction, text="\n".join([text, *(each.text + each.name for each in documents)]))
    if documents[0].text.startswith("#!"):
        return replace(instruction, documents=documents)
    return replace(instruction, text=documents[0].text.removesuffix("\n") or ":")


def _body(marker: re.Match[str], rest: Iterator[tuple[int, str]]) -> str:
    body: list[str] = []
    for _, line in rest:
        if (kept := line.lstrip("\t") if marker[1] else line) == marker[3]:
            return "".join(body)
        body.append(f"{kept}\n")
    raise BuildFailed(f"The here-document is never closed by {marker[3][:40]}.")

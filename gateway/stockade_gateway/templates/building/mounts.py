"""What RUN --mount lends to one step."""

import hashlib
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass

from stockade_gateway.templates.building.dockerfile import Instruction, is_true, mount_options
from stockade_gateway.templates.building.failure import BuildFailed
from stockade_gateway.templates.building.stage import Stage, number


@dataclass(frozen=True)
class Mount:
    described: dict[str, object]
    """As `in_guest` takes it."""
    origin: str = ""
    source: str | None = None
    """What fills it, in the stage or image `origin`, or else in the build context."""


def mounts_of(stage: Stage, instruction: Instruction) -> list[Mount]:
    mounts = []
    for options in _options(stage, instruction):
        if (kind := options["type"]) in ("secret", "ssh"):
            continue
        if (target := stage.absolute(options.get("target", "."))) == "/":
            raise BuildFailed(f"--mount=type={kind} needs a target other than /.")
        read_only = is_true(options.get("ro", "true" if kind == "bind" else "false"))
        if "rw" in options:
            read_only = not is_true(options["rw"])
        described: dict[str, object] = {"type": kind, "target": target, "read_only": read_only}
        if kind == "cache":
            described |= _ownership(options, "755")
            identity = ascii((options.get("id") or target, _ownership(options, "755"), options.get("from")))
            described["id"] = hashlib.sha256(identity.encode()).hexdigest()
        elif kind == "tmpfs":
            if not (size := re.fullmatch(r"(\d{1,15}[kmg]?)i?b?", options.get("size", "0").lower())):
                raise BuildFailed("The size of a tmpfs is a number of bytes, or such as 64m.")
            described["size"] = size[1]
        is_filled = kind == "bind" or "from" in options
        mounts.append(
            Mount(described, options.get("from", ""), options.get("source", "/") if is_filled else None)
        )
    return sorted(mounts, key=lambda mount: str(mount.described["target"]))


def secrets_of(
    stage: Stage, instruction: Instruction, secrets: Mapping[str, str]
) -> tuple[dict[str, str], list[dict[str, object]]]:
    """Variables and files. They are no part of the step's key."""
    env, files = {}, []
    for options in _options(stage, instruction):
        is_required = is_true(options.get("required", "false"))
        if options["type"] == "ssh" and is_required:
            raise BuildFailed("A build has no SSH agent. Pass a key with --mount=type=secret.")
        if options["type"] != "secret":
            continue
        target = options.get("target", "")
        name = options.get("id") or options.get("source") or posixpath.basename(target)
        if name not in secrets:
            if is_required:
                raise BuildFailed(f"The secret {name[:100]!r} is required, and was not given.")
            continue
        if "env" in options:
            env[options["env"] or name] = secrets[name]
        if target or "env" not in options:
            path = stage.absolute(target or f"/run/secrets/{name}")
            files.append({"path": path, "value": secrets[name], **_ownership(options, "400")})
    return env, files


def _options(stage: Stage, instruction: Instruction) -> list[dict[str, str]]:
    return [mount_options(stage.expand(instruction, mount)) for mount in instruction.flags.get("mount", ())]


def _ownership(options: Mapping[str, str], mode: str) -> dict[str, object]:
    ids = {name: number(options.get(name, "0"), 10, name) for name in ("uid", "gid")}
    return {"mode": number(options.get("mode", mode), 8, "mode"), **ids}

"""Reads a container image's layers and defaults, from an archive or from what skopeo pulled."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from stockade_gateway.templates.building.failure import BuildFailed
from stockade_gateway.templates.building.layers import Layer, Workspace
from stockade_gateway.templates.building.tree import Tree

_MAX_JSON_BYTES = 4 << 20
_MAX_LAYERS = 256
_Opener = Callable[[str], IO[bytes]]


@dataclass
class BaseImage:
    layers: list[Layer] = field(default_factory=list)
    digest: str = "scratch"
    env: dict[str, str] = field(default_factory=dict)
    user: str = "root"
    workdir: str = "/"
    shell: list[str] = field(default_factory=list)
    triggers: list[str] = field(default_factory=list)


def read_archive(workspace: Workspace, path: Path) -> BaseImage:
    """An OCI archive, a Docker archive or a root filesystem, told apart by content."""
    outer = workspace.open_file(path, "The archive")
    tree = Tree([outer])

    def member(name: str) -> IO[bytes]:
        node = tree.find(name)
        if node is None or not node.info.isreg():
            raise BuildFailed(f"The archive lacks {name[:200]!r}, which its manifest names.")
        return node.open()

    def blob(digest: str) -> IO[bytes]:
        return _checked(member(f"blobs/sha256/{_hex(digest)}"), digest)

    try:
        if not any(name in tree.root.children for name in ("bin", "etc", "usr")):
            if tree.find("manifest.json"):
                images = _json(member("manifest.json"))
                if len(images) != 1:
                    raise BuildFailed(f"The archive holds {len(images)} images. Save exactly one.")
                return _assemble(workspace, member, images[0]["Config"], images[0]["Layers"])
            if tree.find("oci-layout"):
                return _from_manifest(workspace, blob, _for_this_platform(blob, _json(member("index.json"))))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise BuildFailed("The archive's manifest is not that of an OCI or Docker image.") from None
    if not tree.root.children:
        raise BuildFailed("The archive is empty.")
    return BaseImage([outer], f"sha256:{outer.digest}")


def read_pulled(workspace: Workspace, directory: Path) -> BaseImage:
    try:
        with (directory / "manifest.json").open("rb") as file:
            manifest = _json(file)
        return _from_manifest(workspace, lambda digest: (directory / _hex(digest)).open("rb"), manifest)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, FileNotFoundError):
        raise BuildFailed("The registry's manifest is not that of an OCI or Docker image.") from None


def _for_this_platform(blob: _Opener, document: Any) -> Any:
    for _ in range(4):
        if "manifests" not in document:
            break
        fitting = {
            entry["digest"]
            for entry in document["manifests"]
            if entry.get("platform", {}).get("architecture", "amd64") == "amd64"
        }
        if len(fitting) != 1:
            raise BuildFailed(f"The archive holds {len(fitting)} images for amd64. Save exactly one.")
        document = _json(blob(fitting.pop()))
    return document


def _from_manifest(workspace: Workspace, blob: _Opener, manifest: Any) -> BaseImage:
    layers = [layer["digest"] for layer in manifest["layers"]]
    return _assemble(workspace, blob, manifest["config"]["digest"], layers)


def _assemble(workspace: Workspace, opener: _Opener, config_name: str, layer_names: list[str]) -> BaseImage:
    with opener(config_name) as file:
        raw = file.read(_MAX_JSON_BYTES)
    document = json.loads(raw)
    platform = f"{document.get('os') or 'linux'}/{document.get('architecture') or 'amd64'}"
    if platform != "linux/amd64":
        raise BuildFailed(f"The image is for {platform[:40]}, and sandboxes are linux/amd64.")
    if len(layer_names) > _MAX_LAYERS:
        raise BuildFailed(f"The image has more than {_MAX_LAYERS} layers.")
    config = document.get("config") or {}
    layers: list[Layer] = []
    for name, expected in zip(layer_names, document["rootfs"]["diff_ids"], strict=True):
        what = f"Layer {len(layers) + 1} of the image"
        with opener(name) as file:
            layers.append(workspace.open(file, what, has_whiteouts=True))
        if layers[-1].digest != _hex(expected):
            raise BuildFailed(f"{what} does not match its digest.")
    return BaseImage(
        layers,
        digest=f"sha256:{hashlib.sha256(raw).hexdigest()}",
        env={name: value for name, _, value in (entry.partition("=") for entry in config.get("Env") or ())},
        user=str(config.get("User") or "root"),
        workdir=str(config.get("WorkingDir") or "/"),
        shell=[str(word) for word in config.get("Shell") or ()],
        triggers=[str(line) for line in config.get("OnBuild") or ()],
    )


def _json(file: IO[bytes]) -> Any:
    return json.loads(file.read(_MAX_JSON_BYTES))


def _hex(digest: str) -> str:
    if not (match := re.fullmatch(r"sha256:([0-9a-f]{64})", digest)):
        raise BuildFailed(f"{digest[:100]!r} is not a SHA-256 digest.")
    return match[1]


def _checked(file: IO[bytes], digest: str) -> IO[bytes]:
    actual = hashlib.sha256()
    while chunk := file.read(1 << 20):
        actual.update(chunk)
    if actual.hexdigest() != _hex(digest):
        raise BuildFailed(f"The archive's blob {digest} does not match its digest.")
    file.seek(0)
    return file

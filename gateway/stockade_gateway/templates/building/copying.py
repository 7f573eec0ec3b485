"""Chooses what a COPY or an ADD takes, and packs it for the guest."""

import hashlib
import posixpath
import re
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from fnmatch import fnmatchcase

from stockade.build_context import IgnoreRules
from stockade.text import decode_text
from stockade_gateway.templates.building.failure import BuildFailed
from stockade_gateway.templates.building.layers import Layer, Workspace, is_tar
from stockade_gateway.templates.building.tree import Node, Tree, walk

_REMOTE = re.compile(r"[a-z+]+://|git@")


@dataclass(frozen=True)
class Selection:
    entries: list[tuple[str, Node]]
    """Each name is relative to the destination directory."""
    is_one_file: bool

    def digest(self) -> str:
        """Times are left out, so that a fresh checkout of the same files finds the cached step."""
        digest = hashlib.sha256()
        for name, node in self.entries:
            info = node.info
            digest.update(
                ascii((name, info.type, info.mode, info.uid, info.gid, info.size, info.linkname)).encode()
            )
            content = node.open() if info.isreg() else None
            while content and (chunk := content.read(1 << 20)):
                digest.update(chunk)
        return digest.hexdigest()


def context_tree(context: Layer | None) -> Tree:
    """The context without what its .dockerignore names, all owned by root."""
    tree = Tree([context] if context else [])
    try:
        rules = IgnoreRules(decode_text(tree.read(".dockerignore") or b""))
    except ValueError as error:
        raise BuildFailed(f".dockerignore cannot be read: {error}") from None
    for name, node in reversed(list(walk(".", tree.root))):
        node.info = copy(node.info)
        node.info.uid = node.info.gid = 0
        for child, below in list(node.children.items()):
            if not below.children and rules.ignores(f"{name}/{child}".removeprefix("./")):
                del node.children[child]
    return tree


def select(tree: Tree, patterns: Sequence[str], where: str, unpack_in: Workspace | None) -> Selection:
    """A directory gives its content. With `unpack_in`, as for ADD, so does a tar archive."""
    entries: list[tuple[str, Node]] = []
    sources = files = 0
    for pattern in patterns:
        if _REMOTE.match(pattern):
            raise BuildFailed(
                "A URL as a source is not supported. Fetch it in a RUN step, under the egress policy."
            )
        for path, node in _matches(tree, pattern, where):
            sources += 1
            if unpack_in and node.info.isreg() and is_tar(node.open()):
                node = Tree([unpack_in.open(node.open(), path)]).root
            if node.info.isdir():
                entries += [
                    entry for name in sorted(node.children) for entry in walk(name, node.children[name])
                ]
            else:
                files += 1
                entries.append((posixpath.basename(path), node))
    if not sources:
        raise BuildFailed(f"Nothing in {where} matches {patterns[0][:200]!r}.")
    return Selection(entries, is_one_file=sources == files == 1)


def _matches(tree: Tree, pattern: str, where: str) -> list[tuple[str, Node]]:
    paths = [""]
    for part in posixpath.normpath(f"/{pattern}").split("/"):
        found = {path: tree.find(path) for path in paths}
        paths = [
            f"{path}/{name}"
            for path, node in found.items()
            if node
            for name in ([part] if not part or part in node.children else _named_like(node, part))
        ]
    matches = [(path, node) for path in paths if (node := tree.find(path))]
    if not matches and not re.search(r"[*?\[]", pattern):
        raise BuildFailed(f"{pattern[:200]!r} is not in {where}.")
    return matches


def _named_like(directory: Node, pattern: str) -> list[str]:
    return sorted(name for name in directory.children if fnmatchcase(name, pattern.replace("[^", "[!")))

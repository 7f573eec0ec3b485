"""Chooses what a COPY or an ADD takes, and packs it for the guest."""

import hashlib
import io
import posixpath
import re
import tarfile
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from stockade.build_context import IgnoreRules
from stockade.text import decode_text
from stockade_gateway.templates.building.failure import BuildFailed
from stockade_gateway.templates.building.layers import Layer, Workspace, is_tar
from stockade_gateway.templates.building.tree import Node, Tree, walk


@dataclass(frozen=True)
class Selection:
    entries: list[tuple[str, Node]]
    """Each name is relative to the destination directory."""
    is_one_file: bool

    def with_modes(self, change: Callable[[int, bool], int]) -> "Selection":
        changed: dict[Node, Node] = {}
        for node in {node for _, node in self.entries}:
            changed[node] = replace(node, info=copy(node.info))
            changed[node].info.mode = change(node.info.mode, node.info.isdir())
        return replace(self, entries=[(name, changed[node]) for name, node in self.entries])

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


def file_of(workspace: Workspace, text: str) -> Node:
    content, info = text.encode(), tarfile.TarInfo("file")
    info.size = len(content)
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.addfile(info, io.BytesIO(content))
    buffer.seek(0)
    return Tree([workspace.open(buffer, "The here-document")]).root.children["file"]


def select(
    tree: Tree,
    patterns: Sequence[str],
    where: str,
    unpack_in: Workspace | None,
    *,
    given: Mapping[str, tuple[str, Node, bool]] | None = None,
    parents: bool = False,
    excluded: Sequence[str] = (),
) -> Selection:
    """A directory gives its content. With `unpack_in`, as for ADD, so does a tar archive.

    `given` has the sources that are not in the tree, each with its name and whether it may be unpacked.
    """
    try:
        rules = IgnoreRules("\n".join(excluded))
    except ValueError as error:
        raise BuildFailed(f"--exclude cannot be read: {error}") from None
    entries: list[tuple[str, Node]] = []
    sources = files = 0
    for pattern in patterns:
        if given and pattern in given:
            name, node, may_unpack = given[pattern]
            matches, keeps_path = [(name, node)], False
        else:
            matches, may_unpack, keeps_path = _matches(tree, pattern, where, deep=parents), True, parents
        for path, node in matches:
            sources += 1
            if may_unpack and unpack_in and node.info.isreg() and is_tar(node.open()):
                node = Tree([unpack_in.open(node.open(), path)]).root
            if keeps_path and (kept := _with_parents(tree, pattern, path, node)):
                entries += kept
            elif node.info.isdir():
                entries += [
                    entry for name in sorted(node.children) for entry in walk(name, node.children[name])
                ]
            else:
                files += 1
                entries.append((posixpath.basename(path), node))
    entries = [entry for entry in dict.fromkeys(entries) if not rules.ignores(entry[0])]
    return Selection(entries, is_one_file=sources == files == len(entries) == 1)


def _with_parents(tree: Tree, pattern: str, path: str, node: Node) -> list[tuple[str, Node]]:
    """The directories that lead to it are kept, from a /./ in the pattern on."""
    before, pivot, _ = pattern.partition("/./")
    start = len([part for part in before.split("/") if part not in ("", ".")]) if pivot else 0
    parts = [part for part in path.split("/") if part]
    above = [
        ("/".join(parts[start:end]), directory)
        for end in range(start + 1, len(parts))
        if (directory := tree.find("/".join(parts[:end])))
    ]
    return [*above, *walk("/".join(parts[start:]), node)] if parts[start:] else []


def _matches(tree: Tree, pattern: str, where: str, *, deep: bool) -> list[tuple[str, Node]]:
    """A wildcard may match nothing. With `deep`, ** stands for any number of directories."""
    paths = [""]
    for part in posixpath.normpath(f"/{pattern}").split("/"):
        found = {path: node for path in paths if (node := tree.find(path))}
        if deep and part == "**":
            below = (entry for path, node in found.items() for entry in walk(path, node))
            paths = [path for path, node in below if node.info.isdir()]
            continue
        paths = [
            f"{path}/{name}"
            for path, node in found.items()
            for name in ([part] if not part or part in node.children else _named_like(node, part))
        ]
    matches = [(path, node) for path in paths if (node := tree.find(path))]
    if not matches and not re.search(r"[*?\[]", pattern):
        raise BuildFailed(f"{pattern[:200]!r} is not in {where}.")
    return matches


def _named_like(directory: Node, pattern: str) -> list[str]:
    return sorted(name for name in directory.children if fnmatchcase(name, pattern.replace("[^", "[!")))

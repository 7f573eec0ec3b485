"""The process in which a tenant's archives are read. It holds no key, and can open none.

It takes one call of `Archives` on each line of its input, and answers each with a line of JSON.
"""

import hashlib
import json
import sys
import sysconfig
import tarfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from stockade_gateway.templates.building import copying
from stockade_gateway.templates.building.failure import BuildFailed
from stockade_gateway.templates.building.images import BaseImage, read_archive, read_pulled
from stockade_gateway.templates.building.layers import MAX_ENTRIES, Layer, Workspace
from stockade_gateway.templates.building.lockdown import lock_down
from stockade_gateway.templates.building.modes import mode_changer
from stockade_gateway.templates.building.tree import Node, Tree, walk, write_tar
from stockade_guest.images.packages import take_inventory
from stockade_guest.images.programs import ImageBuildError, find
from stockade_guest.images.squashfs import packing, unpacking
from stockade_services.errors import InvalidArgument, StockadeError, TooLarge

_UNCONFINED = (
    "The gateway cannot confine the process that reads archives ({}), so it reads none. "
    "Its host needs Linux 5.13 or later, with Landlock turned on."
)


class Archives:
    """A layer is named by its place in `_layers`. `reader.Reader` describes each call."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._layers: list[Layer] = []
        self._context = Tree()
        self._selection = copying.Selection([], is_one_file=False)
        self._given: dict[str, tuple[str, Node, bool]] = {}
        self._merged: tarfile.TarFile | None = None

    def read_archive(self, path: str) -> object:
        return self._image(read_archive(self._workspace, Path(path)))

    def read_pulled(self, directory: str) -> object:
        return self._image(read_pulled(self._workspace, Path(directory)))

    def read_rootfs(self, rootfs: str) -> object:
        with unpacking(Path(rootfs)) as stream:
            return self._keep(self._workspace.open(stream, "The template", is_pipe=True))

    def read_step(self, path: str) -> object:
        with Path(path).open("rb") as file:
            return self._keep(self._workspace.open(file, "The step's result", has_whiteouts=True))

    def read_context(self, path: str) -> str:
        context = self._workspace.open_file(Path(path), "The build context")
        self._context = copying.context_tree(context)
        return context.digest

    def give_text(self, source: str, name: str, text: str) -> None:
        self._given[source] = (name, copying.file_of(self._workspace, text), False)

    def give_download(self, source: str, name: str, path: str, checksum: str, unpack: bool) -> None:
        node = Tree([self._workspace.open_file(Path(path), "The download")]).find("file")
        if node is None or not node.info.isreg():
            raise BuildFailed("The download did not arrive.")
        if checksum:
            _verify(node, checksum)
        self._given[source] = (name, node, unpack)

    def select(
        self,
        layers: list[int] | None,
        sources: list[str],
        where: str,
        unpack: bool,
        parents: bool,
        excluded: list[str],
        mode: str,
    ) -> object:
        given, self._given = self._given, {}
        unpack_in = self._workspace if unpack else None
        found = copying.select(
            self._tree(layers), sources, where, unpack_in, given=given, parents=parents, excluded=excluded
        )
        self._selection = found = found.with_modes(mode_changer(mode)) if mode else found
        return {"is_one_file": found.is_one_file, "is_empty": not found.entries, "digest": found.digest()}

    def select_mounts(self, mounts: list[tuple[str, str, list[int] | None, str]]) -> str:
        self._selection = copying.Selection([], is_one_file=False)
        for name, path, layers, where in mounts:
            if not (node := self._tree(layers).find(path)):
                raise BuildFailed(f"{path[:200]!r} is not in {where}.")
            self._selection.entries.extend(walk(name, node))
        return self._selection.digest()

    def write_selection(self, path: str) -> None:
        with Path(path).open("wb") as file:
            write_tar(self._selection.entries, file, self._workspace.max_bytes)

    def pack(self, layers: list[int], rootfs: str) -> None:
        pack(self._tree(layers), Path(rootfs), self._workspace.max_bytes)

    def finish(self, layers: list[int], owner: str, workdir: str, rootfs: str) -> str:
        tree = self._tree(layers)
        user, _, group = owner.partition(":")
        for what, name, table in (("user", user, "/etc/passwd"), ("group", group, "/etc/group")):
            lines = (tree.read(table) or b"").decode(errors="replace").split("\n")
            if name not in ("", "root", *(line.partition(":")[0] for line in lines)) and not name.isdecimal():
                return f"{what} {name[:100]!r}"
        tree.make_directory(workdir)
        pack(tree, Path(rootfs), self._workspace.max_bytes)
        return ""

    def take_inventory(self, rootfs: str) -> object:
        return take_inventory(Path(rootfs)).model_dump()

    def append(self, target: str, part: str, directory: str, limit: int) -> None:
        """Nothing is unpacked here. The build checks the names, as it does those of any context."""
        merged = self._merged = self._merged or self._workspace.enter_context(tarfile.TarFile(target, "w"))
        try:
            with tarfile.open(part) as upload:
                for count, member in enumerate(upload):
                    if merged.offset + member.size > limit or count > MAX_ENTRIES:
                        raise TooLarge(
                            f"A build's files are at most {limit >> 20} MiB, in {MAX_ENTRIES:,} entries."
                        )
                    content = upload.extractfile(member) if member.isreg() else None
                    member.name, member.pax_headers = f"{directory}/{member.name}", {}
                    member.linkname = f"{directory}/{member.linkname}" if member.islnk() else member.linkname
                    merged.addfile(member, content)
        except (tarfile.TarError, EOFError, zlib.error):
            raise InvalidArgument(f"The upload for {directory} is not a whole tar archive.") from None

    def flush(self) -> None:
        self._workspace.close()

    def _tree(self, layers: Sequence[int] | None) -> Tree:
        return self._context if layers is None else Tree(self._layers[place] for place in layers)

    def _keep(self, layer: Layer) -> object:
        self._layers.append(layer)
        return {"id": len(self._layers) - 1, "digest": layer.digest}

    def _image(self, image: BaseImage) -> object:
        return {**vars(image), "layers": [self._keep(layer) for layer in image.layers]}


def _verify(node: Node, checksum: str) -> None:
    algorithm, _, expected = checksum.partition(":")
    if algorithm not in ("sha256", "sha384", "sha512"):
        raise BuildFailed("--checksum takes sha256:HEX, sha384:HEX or sha512:HEX.")
    digest, content = hashlib.new(algorithm), node.open()
    while chunk := content.read(1 << 20):
        digest.update(chunk)
    if digest.hexdigest() != expected.lower():
        raise BuildFailed(f"The download's checksum is {algorithm}:{digest.hexdigest()}, not the one given.")


def pack(tree: Tree, rootfs: Path, max_bytes: int) -> None:
    with packing(rootfs) as stream:
        write_tar(walk(".", tree.root), stream, max_bytes)


def confine(directory: Path, memory_mb: int, seconds: int) -> None:
    """Afterwards it can read only programs and libraries, and its own directory."""
    programs = [Path(find(name)).resolve() for name in ("tar2sqfs", "sqfs2tar")]
    libraries = [sysconfig.get_path("stdlib"), *(entry for entry in sys.path if entry.endswith("-packages"))]
    readable = [*map(Path, (*libraries, "/lib", "/lib64", "/etc/ld.so.cache")), *programs]
    try:
        lock_down([*readable, programs[0].parents[1] / "lib"], directory, memory_mb << 20, seconds)
    except OSError as error:
        raise BuildFailed(_UNCONFINED.format(error.strerror)) from None


def main(directory: str, max_bytes: str, memory_mb: str, seconds: str) -> None:
    """The first failure is the last answer."""
    failure: StockadeError
    try:
        confine(Path(directory), int(memory_mb), int(seconds))
        archives = Archives(Workspace(Path(directory), int(max_bytes)))
        for name, *arguments in map(json.loads, sys.stdin):
            print(json.dumps({"result": getattr(archives, name)(*arguments)}), flush=True)
        return
    except StockadeError as error:
        failure = error
    except ImageBuildError as error:
        failure = BuildFailed(str(error))
    except MemoryError:
        failure = BuildFailed(
            f"Reading the build's archives takes over the {memory_mb} MiB of memory allowed."
        )
    except OSError as error:
        failure = BuildFailed(f"The gateway could not write the build's files: {error.strerror}.")
    print(json.dumps({"code": failure.code, "message": failure.message}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The agent's own Python, with its own C library, so that it runs on any image."""

import re
import shutil
from pathlib import Path

from stockade_guest.images import debian
from stockade_guest.images.cache import Entry
from stockade_guest.images.programs import Progress, run

MOUNT_POINT = "/.stockade/agent"
PYTHON = "python3.11"
LIBRARY = f"lib/{PYTHON}"
_LOADER = "ld-linux-x86-64.so.2"
_UNUSED = ("test", "lib2to3", "pydoc_data", "config-*", "sitecustomize.py", "_test*", "_dbm*", "nis.*")


def interpreter_tree(progress: Progress) -> Path:
    """A directory of `bin/` and `lib/`, with the standard library compiled."""

    def build(out: Path) -> None:
        progress("Fetching the agent's interpreter")
        tree = out / "tree"
        debian.extract([PYTHON], tree, progress, out / debian.LISTING)
        (out / "bin").mkdir()
        shutil.copy(tree / "usr/bin" / PYTHON, out / "bin")
        shutil.copytree(tree / "usr" / LIBRARY, out / LIBRARY, ignore=shutil.ignore_patterns(*_UNUSED))
        _copy_shared_libraries(tree, out)
        shutil.rmtree(tree)
        compile_bytecode(out, out / LIBRARY)

    return Entry("interpreter", debian.SUITE, PYTHON, _UNUSED).ensure(build)


def compile_bytecode(root: Path, directory: Path) -> None:
    """Compile with the interpreter under `root`, since the host's may be another version."""
    python = ("--library-path", root / "lib", root / "bin" / PYTHON, "-I", "-S", "-B")
    naming = ("-s", root, "-p", MOUNT_POINT)
    options = ("-q", "-f", "--invalidation-mode=unchecked-hash", *naming)
    run(str(root / "lib" / _LOADER), *python, "-m", "compileall", *options, directory)


def _copy_shared_libraries(tree: Path, out: Path) -> None:
    available = {
        path.name: path
        for directory in ("lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu")
        for path in (tree / directory).glob("*.so*")
    }
    # The C library loads libgcc_s by name when a thread exits, so it is found the same way as the rest.
    waiting = [out / "bin" / PYTHON, *(out / LIBRARY).rglob("*.so")]
    while waiting:
        for name in set(re.findall(rb"(?<=\0)[\w+.-]+\.so[.\d]*(?=\0)", waiting.pop().read_bytes())):
            if source := available.pop(name.decode(), None):
                if source.is_symlink() and source.readlink().is_absolute():
                    source = tree / source.readlink().relative_to("/")
                waiting.append(Path(shutil.copy(source, out / "lib" / name.decode())))

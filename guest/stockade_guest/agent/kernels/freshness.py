"""Keeps a Python that started long ago, or in another sandbox, like one that started just now."""

from __future__ import annotations

import contextlib
import importlib
import importlib.machinery
import os
import random
import re
import site
import sys
import time
from typing import Any

_READ_AT_START = re.compile(
    r"PATH$|HOME$|LANG|LC_|LD_|GLIBC_|MALLOC_|PYTHON|XDG_|VIRTUAL_ENV|OPENSSL_|TZDIR|DISPLAY$"
    r"|MPL|MATPLOTLIB|FONTCONFIG|PANDAS|NPY_|NUMPY|NUMEXPR|PILLOW|.*_NUM_THREADS|G?OMP_|OPENBLAS|MKL_"
)
"""Variables that the loader, Python or a warm library reads only once."""


def _site_directories() -> list[str]:
    own = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return own + site.getsitepackages()


def _modified(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None


def starting_conditions(env: dict[str, str]) -> object:
    """If these have changed since an interpreter warmed up, a new one would differ from it."""
    settings = ["matplotlibrc", os.path.expanduser("~/.config/matplotlib/matplotlibrc")]
    return (
        {name: value for name, value in env.items() if _READ_AT_START.match(name)},
        [_modified(path) for path in _site_directories() + settings],
    )


def be_reborn(env: dict[str, str]) -> None:
    """This process was copied into a new sandbox, and must not repeat what its siblings will draw."""
    os.environ.update(env)
    random.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()


def heed(env: dict[str, str]) -> None:
    """Forget what was derived from these variables, which have just changed."""
    if "TZ" in env:
        time.tzset()
    if env.keys() & {"TMPDIR", "TEMP", "TMP"} and (tempfile := sys.modules.get("tempfile")):
        vars(tempfile)["tempdir"] = None


class Installs:
    """Finds packages that were installed after the start. It is also the import system's last resort."""

    def __init__(self) -> None:
        self._directories = _site_directories()
        self._path_files = self._find_path_files()
        # Python leaves out those that do not exist yet, as the user's own does not before pip makes it.
        place = len(sys.path)
        for directory in reversed(self._directories):
            if directory not in sys.path:
                sys.path.insert(place, directory)
            place = sys.path.index(directory)

    def refresh(self) -> None:
        importlib.invalidate_caches()
        known, self._path_files = self._path_files, self._find_path_files()
        for directory, name, _ in sorted(self._path_files - known):
            site.addpackage(directory, name, set(sys.path))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if path is not None:
            return None
        self.refresh()
        return importlib.machinery.PathFinder.find_spec(name)

    def _find_path_files(self) -> set[tuple[str, str, int]]:
        """An editable install is one of these."""
        found = set()
        for directory in self._directories:
            with contextlib.suppress(OSError):
                names = [name for name in os.listdir(directory) if name.endswith(".pth")]
                found |= {(directory, name, _modified(f"{directory}/{name}") or 0) for name in names}
        return found

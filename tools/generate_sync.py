"""Derive the blocking SDK, `stockade.sync`, from the asyncio one."""

import re
import subprocess
import sys
from pathlib import Path

import unasync

CLIENT = Path(__file__).resolve().parent.parent / "client" / "stockade"
SOURCE, TARGET = CLIENT / "aio", CLIENT / "sync"
NAMES = {
    "aio": "sync",
    "asyncio": "time",  # For `from asyncio import sleep`.
    "aclose": "close",
    "aclosing": "closing",
    "aiter": "iter",
    "aiter_bytes": "iter_bytes",
    "aiter_lines": "iter_lines",
    "aiter_raw": "iter_raw",
    "aiter_text": "iter_text",
    "anext": "next",
    "aread": "read",
}


def main() -> None:
    sources = sorted(path for path in SOURCE.glob("*.py") if path.name != "__init__.py")
    classes = {name for path in sources for name in re.findall(r"\bAsync[A-Z]\w*", path.read_text())}
    names = NAMES | {name: name.removeprefix("Async") for name in classes}
    for stale in TARGET.glob("*.py"):
        stale.unlink()
    unasync.unasync_files([str(path) for path in sources], [unasync.Rule(f"{SOURCE}/", f"{TARGET}/", names)])
    for path in TARGET.glob("*.py"):
        path.write_text(
            f"# Generated from ../aio/{path.name} by `make generate`. Do not edit.\n{path.read_text()}"
        )
    (TARGET / "__init__.py").write_text('"""The blocking SDK, generated from `stockade.aio`."""\n')
    for step in (["check", "--fix-only", "--unsafe-fixes"], ["format"]):
        subprocess.run([sys.executable, "-m", "ruff", *step, "--quiet", str(TARGET)], check=True)


if __name__ == "__main__":
    main()

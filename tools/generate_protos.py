"""Generate `stockade_protos` from the contracts."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

PROTOS = Path(__file__).resolve().parent.parent / "protos"
PACKAGE = PROTOS / "stockade_protos"


def _repackaged(path: Path) -> str:
    """protoc names modules after the proto package, but the Python name `stockade` is the SDK's."""
    text = re.sub(r"^(from|import) stockade\.", r"\1 stockade_protos.", path.read_text(), flags=re.M)
    return re.sub(r"(?<!/)\bstockade\.(\w+\.v\d+\.\w+_pb2)\b", r"stockade_protos.\1", text)


def main() -> None:
    sources = sorted(str(path.relative_to(PROTOS)) for path in PROTOS.glob("stockade/**/*.proto"))
    plugins = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [f"--{kind}_out={scratch}" for kind in ("python", "grpc_python")]
        outputs += [f"--{kind}_out=quiet:{scratch}" for kind in ("mypy", "mypy_grpc")]
        subprocess.run(
            [sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, *sources],
            cwd=PROTOS,
            env=os.environ | {"PATH": plugins},
            check=True,
        )
        root = Path(scratch, "stockade")
        wanted = {PACKAGE / path.relative_to(root): _repackaged(path) for path in root.rglob("*.py*")}
    for stale in set(PACKAGE.glob("*/v*/*_pb2*.py*")) - set(wanted):
        stale.unlink()
    for target, text in wanted.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        for package in (target.parent, target.parent.parent):
            (package / "__init__.py").touch()
        if not target.exists() or target.read_text() != text:
            target.write_text(text)


if __name__ == "__main__":
    main()

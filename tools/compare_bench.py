"""Measures an earlier commit and this checkout in one run, with this checkout's benchmark and SDK.

    sudo unshare -n .venv/bin/python tools/compare_bench.py 2ddb45e > figures.json

It starts an install of each, takes each figure from one and then from the other, and removes both.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_ROOT = Path(__file__).parents[1]
_INSTALL = "from stockade_deploy.install import Install; Install()"


@contextmanager
def installed(source: Path) -> Iterator[str]:
    """The home of a running install of that source."""
    packages = [str(path) for path in source.iterdir() if any(path.glob("stockade*/__init__.py"))]
    with tempfile.TemporaryDirectory(prefix="stockade-compared-") as home:
        variables = {"STOCKADE_HOME": home, "STOCKADE_GATEWAY_TEMPLATES__WARM": '["base"]'}
        environment = os.environ | variables | {"PYTHONPATH": os.pathsep.join(packages)}

        def call(method: str) -> None:
            command = [sys.executable, "-P", "-c", f"{_INSTALL}.{method}"]
            subprocess.run(command, env=environment, stdout=sys.stderr, check=True)

        try:
            call("up(port=0)")
            yield home
        finally:
            call("down()")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `stockade bench`.")
    parser.add_argument("commit")
    parser.add_argument("--only", default="create,cpu,exec,burst,files", help="the figures")
    arguments, options = parser.parse_known_args()
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory(prefix="stockade-source-") as source:
        os.chmod(source, 0o755)
        archive = subprocess.check_output(["git", "-C", _ROOT, "archive", arguments.commit])
        subprocess.run(["tar", "-xC", source], input=archive, check=True)
        with installed(Path(source)) as before, installed(_ROOT) as now:
            reports: dict[str, dict[str, object]] = {"before": {}, "now": {}}
            try:
                for figure in arguments.only.split(","):
                    for name, home in (("before", before), ("now", now)):
                        bench = ["-m", "stockade", "bench", "--json", "--only", figure, *options]
                        environment = os.environ | {"STOCKADE_HOME": home}
                        output = subprocess.check_output([sys.executable, *bench], env=environment)
                        reports[name] |= json.loads(output)
            finally:
                print(json.dumps(reports, indent=2))


if __name__ == "__main__":
    main()

"""Installs this checkout as a package, and runs `under_systemd.py` on it in the lab host.

python -m tests.lab.systemd [--firecracker-dir DIR]
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from stockade_deploy.requirements import require_all
from stockade_guest import images
from stockade_hostd.vmm.firecracker import release
from stockade_services.errors import StockadeError
from tests.lab import host

REPOSITORY = Path(__file__).parent.parent.parent


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.lab.systemd", description=__doc__)
    parser.add_argument("--firecracker-dir", default="", help="holds firecracker and jailer")
    parser.add_argument("--cpus", type=int, default=host.CPUS, help="of the lab host")
    options = parser.parse_args()

    require_all()
    found = release.find(Path(options.firecracker_dir).resolve() if options.firecracker_dir else None)
    images.prepare("base", progress=print)
    variables = {"STOCKADE_PATIENCE": "10"}
    with tempfile.TemporaryDirectory(prefix="stockade-package-", dir="/var/lib") as prefix:
        os.chmod(prefix, 0o755)
        subprocess.run(["/usr/bin/python3", "-m", "venv", prefix], check=True)
        pip = [f"{prefix}/bin/pip", "install", "--quiet", "--constraint", "constraints.txt", ".[server]"]
        subprocess.run(pip, cwd=REPOSITORY, check=True)
        job = [f"{prefix}/bin/python", "-u", "-m", "tests.lab.under_systemd", str(found.firecracker.parent)]
        return host.run(job, REPOSITORY, variables, cpus=options.cpus, memory_mib=6144, systemd=True)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the lab host and its disk go too.
    try:
        sys.exit(main())
    except (StockadeError, images.ImageBuildError) as error:
        sys.exit(str(error))

"""Runs tests on a KVM driver: directly where KVM works, and otherwise inside the lab host.

python -m tests.lab --firecracker-dir DIR [PYTEST ARGUMENTS]
python -m tests.lab --firecracker-dir DIR --selftest
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

from stockade_deploy.requirements import require_all
from stockade_guest import images
from stockade_hostd.vmm import kvm
from stockade_hostd.vmm.firecracker import release
from stockade_services.errors import StockadeError
from tests.harness.images import offering
from tests.lab import host

REPOSITORY = Path(__file__).parent.parent.parent
DEFAULT_TESTS = ("tests/conformance", "tests/system", "tests/fleet")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.lab", description=__doc__, allow_abbrev=False)
    parser.add_argument("--firecracker-dir", default="", help="holds firecracker and jailer")
    parser.add_argument("--driver", choices=("firecracker", "qemu-kvm"), default="firecracker")
    parser.add_argument("--cpus", type=int, default=host.CPUS, help="of the lab host")
    parser.add_argument("--memory-mib", type=int, default=6144, help="of the lab host")
    parser.add_argument("--patience", type=int, default=10, help="multiplies every wait in the lab host")
    parser.add_argument("--templates", help="the only official ones to offer, with commas, to start sooner")
    parser.add_argument("--selftest", action="store_true", help="run `stockade firecracker qualify` instead")
    options, selection = parser.parse_known_args()
    if options.selftest and (selection or options.driver != "firecracker"):
        parser.error("--selftest takes no tests and no other driver")

    require_all()
    variables = {"STOCKADE_HOSTD_DRIVER": options.driver}
    if options.driver == "firecracker":
        found = release.find(Path(options.firecracker_dir).resolve() if options.firecracker_dir else None)
        variables["STOCKADE_HOSTD_FIRECRACKER_DIR"] = str(found.firecracker.parent)
        print(f"Testing Firecracker {found.version} from {found.firecracker.parent}", flush=True)
    images.prepare("base", progress=print)
    templates = options.templates or ("base" if options.selftest else "")
    with offering(templates.split(",")) if templates else nullcontext({}) as cache:
        if options.selftest:
            return _qualify(options, variables | cache)
        if not any(argument.startswith("tests") for argument in selection):
            selection += DEFAULT_TESTS
        return _pytest(options, variables | cache, selection)


def _qualify(options, variables):
    with tempfile.TemporaryDirectory(prefix="stockade-qualified-", dir="/var/lib") as records:
        places = ["--from", variables["STOCKADE_HOSTD_FIRECRACKER_DIR"], "--to", records]
        return _run(options, variables, [sys.executable, "-m", "stockade", "firecracker", "qualify", *places])


def _pytest(options, variables, selection):
    pytest = [sys.executable, "-m", "pytest", *selection]
    if kvm.objection():
        # Collecting takes seconds here and minutes there, and the lab host reuses the bytecode.
        found = subprocess.run([*pytest, "--collect-only"], cwd=REPOSITORY, capture_output=True, text=True)
        if found.returncode:
            sys.exit(found.stdout + found.stderr)
        variables = variables | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        pytest += ["-p", "asyncio", "-p", "timeout", "-p", "no:cacheprovider"]
        pytest += ["-p", "tests.lab.at_once", "-o", f"timeout={300 * options.patience}"]
    return _run(options, variables, pytest)


def _run(options, variables, command):
    reason = kvm.objection()
    if reason is None:
        return subprocess.run(command, cwd=REPOSITORY, env=os.environ | variables).returncode
    print(f"Using the lab host, because {reason}.", flush=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", *REPOSITORY.glob("*/stockade*/")], check=True)
    variables = variables | {"STOCKADE_PATIENCE": str(options.patience), "STOCKADE_NETD_POOL_SIZE": "1"}
    return host.run(command, REPOSITORY, variables, cpus=options.cpus, memory_mib=options.memory_mib)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the lab host and its disk go too.
    try:
        sys.exit(main())
    except (StockadeError, images.ImageBuildError) as error:
        sys.exit(str(error))

"""`python -m tests.kubernetes.images` builds the images that the cluster runs, with no registry.

It needs the package mirrors, so it runs before pytest, which seals the network.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from stockade_guest.images import prepare
from stockade_guest.images.cache import cache_directory
from stockade_guest.images.debian import SUITE
from stockade_guest.images.recipes import RECIPES

REPOSITORY = Path(__file__).parents[2]
BUILT = REPOSITORY / "build/kubernetes"
STOCKADE, PAUSE, _BASE = (f"localhost/{name}:test" for name in ("stockade", "pause", "debian"))
ARCHIVES = {STOCKADE: BUILT / "stockade.tar", PAUSE: BUILT / "pause.tar"}
_BUILDAH = ["buildah", f"--root={BUILT}/store", f"--runroot={BUILT}/run", "--storage-driver=overlay"]
# By which this machine reaches its mirrors.
_MIRROR_SETTINGS = ("/etc/pip.conf", "/usr/local/share/ca-certificates")


def _build(name, context, *options):
    common = ["--isolation=chroot", "--pull-never", "--layers", f"--tag={name}"]
    # The store's mounts end with this namespace.
    subprocess.run(["unshare", "--mount", *_BUILDAH, "build", *common, *options, context], check=True)


def _buildah(*arguments):
    return subprocess.run(["unshare", "--mount", *_BUILDAH, *arguments], stdout=subprocess.DEVNULL)


def _base(directory):
    copies = [
        f'--customize-hook=mkdir -p "$1"{Path(path).parent} && cp -rL {path} "$1"{Path(path).parent}'
        for path in _MIRROR_SETTINGS
        if os.path.exists(path)
    ]
    options = ["--variant=apt", "--dpkgopt=force-unsafe-io", *copies]
    subprocess.run(["mmdebstrap", *options, SUITE, directory / "debian.tar"], check=True)
    (directory / "Containerfile").write_text("FROM scratch\nADD debian.tar /\n")
    _build(_BASE, directory)


def _pause(directory):
    shutil.copy(shutil.which("catatonit"), directory)
    (directory / "Containerfile").write_text('FROM scratch\nCOPY catatonit /\nCMD ["/catatonit", "-P"]\n')
    _build(PAUSE, directory)


def _stockade(directory):
    prepare("base")
    others = [f"{kind}-{name}.*" for kind in ("image", "inventory") for name in RECIPES if name != "base"]
    unused = shutil.ignore_patterns(".*", "bake.*", "agent-disk.*", "initramfs.*", "*.deb", *others)
    shutil.copytree(cache_directory(), directory / "v1", symlinks=True, ignore=unused)
    (directory / "bin").mkdir()
    shutil.copy2(shutil.which("osv-scanner"), directory / "bin")
    arguments = {"BASE": _BASE, "GO": _BASE, "TEMPLATES": "base", "FIRECRACKER": "none"}
    _build(
        STOCKADE,
        REPOSITORY,
        f"--file={REPOSITORY}/deploy/Containerfile",
        *(f"--build-arg={name}={value}" for name, value in arguments.items()),
        *(f"--build-context={name}={directory}" for name in ("scanner", "guests")),
    )


def main():
    BUILT.mkdir(parents=True, exist_ok=True)
    has_base = _buildah("inspect", "--type=image", _BASE).returncode == 0
    for step in (_pause, _stockade) if has_base else (_base, _pause, _stockade):
        with tempfile.TemporaryDirectory(dir=BUILT) as directory:
            step(Path(directory))
    for name, archive in ARCHIVES.items():
        archive.unlink(missing_ok=True)
        _buildah("push", "--quiet", name, f"docker-archive:{archive}:{name}").check_returncode()


if __name__ == "__main__":
    main()

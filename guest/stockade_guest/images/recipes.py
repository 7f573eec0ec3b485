"""What each official template holds. Its `suite`, `packages`, `pins` and `setup` make its root filesystem."""

from dataclasses import dataclass, field

from stockade_guest.images.debian import NEWER_SUITE, SUITE, WHEELS
from stockade_guest.images.manifest import DEFAULT_PATH, FileDigest, Manifest
from stockade_guest.images.wheels import read_pins

_BASE_PACKAGES = (
    "ca-certificates",
    "curl",
    "git",
    "iproute2",
    "less",
    "mount",
    "netbase",
    "procps",
    "python-is-python3",
    "python3",
    "python3-pip",
    "python3-venv",
    "sudo",
    "tzdata",
    "unzip",
    "usrmerge",
    "xz-utils",
    "openssh-server",
    "rsync",
)
# The newer Debian needs no usrmerge, and its sshd would otherwise bring the whole of systemd.
_NEWER_PACKAGES = (*(name for name in _BASE_PACKAGES if name != "usrmerge"), "systemd-standalone-sysusers")
_BASE_SETUP = """
useradd --create-home --uid 1000 --shell /bin/bash --groups sudo user
printf 'Defaults !fqdn\\nuser ALL=(ALL:ALL) NOPASSWD: ALL\\n' >/etc/sudoers.d/user
chmod 440 /etc/sudoers.d/user
install -d -o user -g user /workspace
# The machine is the virtual environment, so pip may install anywhere.
printf '[global]\\nbreak-system-packages = true\\ndisable-pip-version-check = true\\n' >/etc/pip.conf
# Nothing of the machine that built the image stays in it.
rm -f /etc/hostname /etc/resolv.conf /var/log/*.log /var/log/apt/*

# Every sandbox would share the keys that the package made.
rm /etc/ssh/ssh_host_*
# The account still has no password, but sshd refuses one that is locked.
usermod --password '*' user
"""
_BASE_ENV = {"PATH": f"/home/user/.local/bin:{DEFAULT_PATH}", "LANG": "C.UTF-8"}
_INTERPRETER_SETUP = f"""
pip install --quiet --root-user-action=ignore --no-index --no-deps --no-compile --no-cache-dir \\
    --ignore-installed {WHEELS}/*.whl
rm -r {WHEELS}
pip check
cd /usr/local/lib/python3.*/dist-packages
find matplotlib mpl_toolkits pandas pyarrow scipy sklearn -name tests -prune -exec rm -r {{}} +
# The account `user` cannot write here, and would compile each module at each import.
python -m compileall -q -j 0 -x '/(tests|jedi/third_party)/' .
runuser -u user -- env HOME=/home/user python -c 'import matplotlib.pyplot'
"""
_DOCKER_SETUP = """
usermod --append --groups docker user
cat >/usr/local/sbin/start-docker <<'END'
#!/bin/sh -e
exec >/var/log/docker.log 2>&1
# /run is on the disk, and so holds what an earlier boot left.
rm -rf /run/docker* /run/containerd
# dockerd would start containerd itself, but gives up on it after 15 seconds.
containerd &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.2; done
exec dockerd --containerd /run/containerd/containerd.sock
END
chmod +x /usr/local/sbin/start-docker
"""
_POSTGRES = 15


@dataclass(frozen=True)
class Recipe:
    name: str
    description: str
    suite: str = SUITE
    packages: tuple[str, ...] = _BASE_PACKAGES
    pins: tuple[str, ...] = ()
    """Python packages, whose wheels `setup` installs."""
    setup: str = _BASE_SETUP
    cpu: int = 1
    memory_mb: int = 512
    disk_mb: int = 4096
    env: dict[str, str] = field(default_factory=dict)
    start_command: str = ""
    ready_command: str = ""

    def manifest(self, rootfs: FileDigest) -> Manifest:
        return Manifest(
            template=self.name,
            rootfs=rootfs,
            cpu=self.cpu,
            memory_mb=self.memory_mb,
            disk_mb=self.disk_mb,
            env=_BASE_ENV | self.env,
            user="user",
            workdir="/home/user",
            start_command=self.start_command,
            ready_command=self.ready_command,
        )


_ALL = (
    Recipe("base", "Debian with bash, Python, pip, git and curl"),
    Recipe(
        "code-interpreter",
        "IPython with pandas, SciPy, scikit-learn and Matplotlib, and Node.js",
        suite=NEWER_SUITE,
        packages=(*_NEWER_PACKAGES, "nodejs"),
        pins=read_pins("code-interpreter.txt"),
        setup=_BASE_SETUP + _INTERPRETER_SETUP,
        memory_mb=1024,
        env={"MPLBACKEND": "Agg"},
    ),
    Recipe(
        "agent",
        "Node.js, npm, git and build tools",
        packages=(*_BASE_PACKAGES, "nodejs", "npm", "build-essential", "python3-dev", "jq", "ripgrep"),
        cpu=2,
        memory_mb=2048,
        disk_mb=8192,
        env={"NPM_CONFIG_PREFIX": "/home/user/.local", "NPM_CONFIG_UPDATE_NOTIFIER": "false"},
    ),
    Recipe(
        "browser",
        "Headless Chromium",
        packages=(*_BASE_PACKAGES, "chromium-headless-shell", "chromium-sandbox", "fonts-liberation"),
        setup=_BASE_SETUP + 'ln -s "$(command -v chromium-headless-shell)" /usr/local/bin/chromium\n',
        cpu=2,
        memory_mb=2048,
    ),
    Recipe(
        "docker",
        "Docker with BuildKit and Compose, already running",
        suite=NEWER_SUITE,
        packages=(*_NEWER_PACKAGES, "docker.io", "docker-cli", "docker-buildx", "docker-compose", "kmod"),
        setup=_BASE_SETUP + _DOCKER_SETUP,
        cpu=2,
        memory_mb=2048,
        disk_mb=16384,
        start_command="sudo start-docker",
        ready_command="curl --silent --show-error --fail --unix-socket /run/docker.sock localhost/_ping",
    ),
    Recipe(
        f"postgres-{_POSTGRES}",
        f"PostgreSQL {_POSTGRES}, already running",
        packages=(*_BASE_PACKAGES, f"postgresql-{_POSTGRES}"),
        setup=_BASE_SETUP
        + f"""
# Every sandbox would share the private key that the package made.
pg_conftool {_POSTGRES} main set ssl off
rm -f /etc/ssl/private/ssl-cert-snakeoil.key
printf 'CREATE ROLE "user" SUPERUSER LOGIN\\nCREATE DATABASE "user" OWNER "user"\\n' |
    runuser -u postgres -- /usr/lib/postgresql/{_POSTGRES}/bin/postgres --single \\
        -D /etc/postgresql/{_POSTGRES}/main postgres
""",
        memory_mb=1024,
        disk_mb=8192,
        start_command=f"sudo pg_ctlcluster --foreground {_POSTGRES} main start",
        ready_command="pg_isready --quiet",
    ),
)
RECIPES = {recipe.name: recipe for recipe in _ALL}

"""What each official template holds. Only `packages` and `setup` go into its root filesystem."""

from dataclasses import dataclass, field

from stockade_guest.images.manifest import DEFAULT_PATH, FileDigest, Manifest

_SYSTEM_PACKAGES = (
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
)
_BASE_PACKAGES = (*_SYSTEM_PACKAGES, "openssh-server", "rsync")
_SYSTEM_SETUP = """
useradd --create-home --uid 1000 --shell /bin/bash --groups sudo user
printf 'Defaults !fqdn\\nuser ALL=(ALL:ALL) NOPASSWD: ALL\\n' >/etc/sudoers.d/user
chmod 440 /etc/sudoers.d/user
install -d -o user -g user /workspace
# The machine is the virtual environment, so pip may install anywhere.
printf '[global]\\nbreak-system-packages = true\\ndisable-pip-version-check = true\\n' >/etc/pip.conf
# Nothing of the machine that built the image stays in it.
rm -f /etc/hostname /etc/resolv.conf /var/log/*.log /var/log/apt/*
"""
_BASE_SETUP = f"""{_SYSTEM_SETUP}
# Every sandbox would share the keys that the package made.
rm /etc/ssh/ssh_host_*
# The account still has no password, but sshd refuses one that is locked.
usermod --password '*' user
"""
_BASE_ENV = {"PATH": f"/home/user/.local/bin:{DEFAULT_PATH}", "LANG": "C.UTF-8"}
_POSTGRES = 15


@dataclass(frozen=True)
class Recipe:
    name: str
    description: str
    packages: tuple[str, ...] = _BASE_PACKAGES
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
        "Python with NumPy, pandas and Matplotlib",
        # Munkres is the light one of two packages that satisfy Matplotlib's font tools.
        packages=(
            *_SYSTEM_PACKAGES,
            "python3-munkres",
            "python3-numpy",
            "python3-pandas",
            "python3-matplotlib",
        ),
        setup=_SYSTEM_SETUP + "runuser -u user -- env HOME=/home/user python -c 'import matplotlib.pyplot'\n",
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

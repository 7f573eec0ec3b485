"""What a sandbox or an install holds on the host, read from the kernel and not from the daemons."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from stockade_services.home import RUN_ROOT

CGROUPS = Path("/sys/fs/cgroup")
_names = defaultdict(set)


def _read(path):
    with suppress(OSError):
        return Path(path).read_text(errors="replace")
    return ""


def _pids():
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _is_zombie(pid):
    return _read(f"/proc/{pid}/stat").rpartition(")")[2].split()[:1] in (["Z"], [])


def names(sandbox_id):
    """Its id, and that of any prepared machine which it was seen to take. They outlast it."""
    for run in RUN_ROOT.glob("*"):
        with suppress(OSError):
            _names[sandbox_id].add((run / "hostd/sandboxes" / sandbox_id).readlink().name)
    return {sandbox_id, *_names[sandbox_id]}


def owners(home):
    """The id of each sandbox on that host, by the name of its cgroup and directories."""
    found = {}
    for link in home.run.glob("hostd/sandboxes/*"):
        with suppress(FileNotFoundError):
            found[link.readlink().name] = link.name
    return found


def prepared(home):
    """The names of the machines that wait for a sandbox, or are left over."""
    groups = {Path(path).name for path in _cgroups(f"{home.instance}/pre")}
    directories = {path.name for root in (home.path, home.run) for path in root.glob("hostd/cells/pre*")}
    return (groups | directories) - owners(home).keys()


def vmm_pids(sandbox_id):
    own = names(sandbox_id)
    return [pid for pid in _pids() if _mentions(_read(f"/proc/{pid}/cgroup"), own) and not _is_zombie(pid)]


def _mentions(text, own):
    return any(name in text for name in own)


def network_namespace(sandbox_id):
    """The name, such as `net:[4026532301]`, of the namespace that the sandbox's VMM is in."""
    return next((os.readlink(f"/proc/{pid}/ns/net") for pid in vmm_pids(sandbox_id)), None)


def _mounts():
    return _read("/proc/self/mountinfo").splitlines()


def _cgroups(text):
    patterns = ("stockade*", "stockade*/*", "*/stockade*", "*/stockade*/*")
    return [
        str(path)
        for pattern in patterns
        for path in CGROUPS.glob(pattern)
        if text in str(path) and path.is_dir()
    ]


def namespace_mounts(namespace):
    """Each as `(mount id, mount point)`: the kernel reuses a namespace's number as soon as it is free."""
    return {(fields[0], fields[4]) for line in _mounts() if (fields := line.split())[3] == namespace}


def traces(home, sandbox_id, held=frozenset()):
    """Everything on the host that belongs to a sandbox. `held` is its `namespace_mounts` while it ran."""
    own = names(sandbox_id)
    files = [
        os.path.join(directory, name)
        for root in (home.path, home.run)
        for directory, directories, plain in os.walk(root)
        for name in directories + plain
        if _mentions(name, own)
    ]
    found = {
        "processes": vmm_pids(sandbox_id),
        "namespaces": sorted(held & {(line.split()[0], line.split()[4]) for line in _mounts()}),
        "mounts": [line for line in _mounts() if _mentions(line, own)],
        "cgroups": [path for name in own for path in _cgroups(name)],
        "files": files,
    }
    return {kind: items for kind, items in found.items() if items}


def install_pids(home):
    """An install's daemons and VMMs."""

    def is_ours(pid):
        named = f"STOCKADE_HOME={home.path}\0" in _read(f"/proc/{pid}/environ")
        return named or home.instance in _read(f"/proc/{pid}/cgroup")

    return [pid for pid in _pids() if is_ours(pid) and not _is_zombie(pid)]


def install_traces(home):
    """Everything outside the home that belongs to an install."""
    found = {
        "processes": [_read(f"/proc/{pid}/cmdline") for pid in install_pids(home)],
        "mounts": [line for line in _mounts() if home.instance in line or str(home.path) in line],
        "cgroups": _cgroups(home.instance),
        "files": [home.run] if home.run.exists() else [],
    }
    return {kind: items for kind, items in found.items() if items}

"""Checks each VMM's confinement as the kernel shows it, and not as hostd reports it."""

from collections.abc import Iterator
from pathlib import Path

from stockade import Sandbox
from stockade_deploy.daemon import Daemon
from stockade_deploy.selftest.subject import Failed, Subject, expect
from stockade_hostd.host.cgroups import Cgroup

_V1_LIMITS = ("cpu.cfs_quota_us", "memory.limit_in_bytes", "pids.max")
_V2_LIMITS = ("cpu.max", "memory.max", "pids.max")
_KERNEL_THREAD = 0x200000
# cgroup v1 shows no memory limit as nearly 2^63.
_UNLIMITED = 1 << 62


def confinement(subject: Subject) -> str:
    hostd = Path(f"/proc/{Daemon(subject.home, 'hostd').pid}")
    jailed = subject.boundary == "firecracker-microvm"
    vmms = []
    for sandbox in (subject.first, subject.second):
        vmms.append(vmm := process(subject, sandbox))
        faults = [*_privileges(vmm, hostd), *_reach(vmm, hostd, jailed), *_unlimited(subject.cgroup(sandbox))]
        if faults:
            raise Failed(f"The VMM of {sandbox.id} {', and '.join(dict.fromkeys(faults))}.")
    expect("The number of uids of two VMMs", len({_status(vmm)["Uid"][0] for vmm in vmms}), 2)
    expect("The number of their network namespaces", len({(vmm / "ns/net").readlink() for vmm in vmms}), 2)
    more = ", root directory, mounts and process ids" if jailed else ""
    return f"Each VMM has no capability, a seccomp filter, limits, and its own uid, network{more}."


def process(subject: Subject, sandbox: Sandbox) -> Path:
    """The VMM's directory in /proc. KVM's own threads may share its cgroup."""
    members = [Path(f"/proc/{pid}") for pid in subject.cgroup(sandbox).pids()]
    programs = [member for member in members if not _is_kernel_thread(member)]
    expect(f"The number of processes in the cgroup of {sandbox.id}", len(programs), 1)
    return programs[0]


def _privileges(vmm: Path, hostd: Path) -> Iterator[str]:
    inherited = int(_status(hostd)["Seccomp_filters"][0])
    for task in (vmm / "task").iterdir():
        try:
            thread = _status(task)
        except (FileNotFoundError, ProcessLookupError):  # QEMU's workers come and go.
            continue
        if "0" in (*thread["Uid"], *thread["Gid"], *thread["Groups"]):
            yield "runs as root or in its group"
        if any(int(thread[kind][0], 16) for kind in ("CapEff", "CapPrm", "CapAmb")):
            yield "has capabilities"
        if thread["Name"][0].startswith("kvm-"):  # Newer kernels run KVM's own workers as the VMM's threads.
            continue
        if int(thread["Seccomp_filters"][0]) <= inherited:
            yield "has a thread with no seccomp filter of its own"
        if thread["NoNewPrivs"] != ["1"]:
            yield "can gain privileges"


def _reach(vmm: Path, hostd: Path, jailed: bool) -> Iterator[str]:
    for kind in ("net", "mnt", "pid") if jailed else ("net",):
        if (vmm / "ns" / kind).readlink() == (hostd / "ns" / kind).readlink():
            yield f"shares the host's {kind} namespace"
    if jailed and any((vmm / "root" / name).exists() for name in ("etc", "proc", "usr")):
        yield "sees the host's files"


def _unlimited(group: Cgroup) -> Iterator[str]:
    for name in _V2_LIMITS if group.version == 2 else _V1_LIMITS:
        files = [directory / name for directory in group.directories if (directory / name).exists()]
        limit = files[0].read_text().split()[0] if files else ""
        if not limit.isdigit() or int(limit) > _UNLIMITED:
            yield f"has no limit in {name}"


def _is_kernel_thread(task: Path) -> bool:
    return bool(int((task / "stat").read_text().rpartition(")")[2].split()[6]) & _KERNEL_THREAD)


def _status(task: Path) -> dict[str, list[str]]:
    rows = (line.partition(":") for line in (task / "status").read_text(errors="replace").splitlines())
    return {name: value.split() for name, _, value in rows}

"""Checks that guests do what users ask of them. Each returns what it saw, or raises `Failed`."""

import secrets
from pathlib import Path

from stockade import Sandbox
from stockade_deploy.selftest.subject import TTL_SECONDS, Failed, Subject, discard, expect, output

_IN_MEMORY, _ON_DISK = "/dev/shm/selftest", "/var/tmp/selftest"
_BOOT_ID = "/proc/sys/kernel/random/boot_id"


def create(subject: Subject) -> str:
    expect("The sandbox's status", subject.first.info.status, "running")
    stages = subject.first.info.timings_ms or {}
    return f"It runs. Milliseconds: {', '.join(f'{name} {spent:.0f}' for name, spent in stages.items())}."


def execute(subject: Subject) -> str:
    result = subject.first.exec("echo out; echo error >&2; exit 7")
    expect("The result", (result.stdout, result.stderr, result.exit_code), ("out\n", "error\n", 7))
    return "Output, errors and the exit code arrive."


def own_kernel(subject: Subject) -> str:
    if output(subject.first, f"cat {_BOOT_ID}") == Path(_BOOT_ID).read_text().strip():
        raise Failed("The guest has the host's boot id.")
    if offered := {"vmx", "svm"} & set(output(subject.first, "cat /proc/cpuinfo").split()):
        raise Failed(f"The guest is offered nested virtualization ({', '.join(offered)}).")
    return f"The guest runs its own Linux {output(subject.first, 'uname -r')}, with neither vmx nor svm."


def pause(subject: Subject) -> str:
    mark = _mark(subject.first)
    expect("The status", subject.first.pause().status, "paused")
    subject.first.resume()
    _expect_mark(subject.first, mark)
    return "The guest answers after a pause."


def fork(subject: Subject) -> str:
    parent = subject.first
    mark = _mark(parent)
    children = [subject.own(child) for child in parent.fork(2, ttl_seconds=TTL_SECONDS)]
    noise = {output(child, "head -c 16 /dev/urandom | od -An -tx1") for child in children}
    expect("The number of different random draws", len(noise), 2)
    for child in children:
        _expect_mark(child, mark)
        _mark(child)
    _expect_mark(parent, mark)
    for child in children:
        child.delete()
    return "Two forks have their parent's memory and disk, and their own writes and random numbers."


def hibernate(subject: Subject) -> str:
    sandbox = subject.second
    mark = _mark(sandbox)
    expect("The status", sandbox.hibernate().status, "hibernated")
    expect("The set of its processes", subject.cgroup(sandbox).pids(), set())
    sandbox.wake()
    _expect_mark(sandbox, mark)
    return "Its VMM ended, and it woke with its memory and disk."


def volume(subject: Subject) -> str:
    volumes, name, mark = subject.client.volumes, subject.name, secrets.token_hex(8)
    volumes.create(name, size_mb=16)
    subject.last.callback(discard, volumes.delete, name)
    volumes.attach(name, subject.first.id, mount_path="/mnt/selftest")
    output(subject.first, f"echo {mark} > /mnt/selftest/mark")
    volumes.detach(name, subject.first.id)
    volumes.attach(name, subject.second.id, mount_path="/mnt/selftest")
    expect("The volume's file", output(subject.second, "cat /mnt/selftest/mark"), mark)
    volumes.detach(name, subject.second.id)
    return "What one guest wrote to a volume, another read."


def two_vcpus(subject: Subject) -> str:
    templates = subject.client.templates
    subject.callback(discard, templates.delete, subject.name)
    templates.build(subject.name, dockerfile="FROM base\n", cpu=2)
    sandbox = subject.create(subject.name)
    # The 39th field is the processor that the reader is on.
    used = output(sandbox, "for cpu in 0 1; do taskset -c $cpu cut -d' ' -f39 /proc/self/stat; done")
    expect("The list of processors that ran a command", used.split(), ["0", "1"])
    sandbox.delete()
    return "A template with two vCPUs was built and baked, and a command ran on each."


def _mark(sandbox: Sandbox) -> str:
    mark = secrets.token_hex(8)
    output(sandbox, f"echo {mark} | tee {_IN_MEMORY} {_ON_DISK} && sync")
    return mark


def _expect_mark(sandbox: Sandbox, mark: str) -> None:
    found = output(sandbox, f"dd if={_ON_DISK} iflag=nocache count=0 && cat {_IN_MEMORY} {_ON_DISK}")
    expect("What is in memory and on disk", found.split(), [mark, mark])

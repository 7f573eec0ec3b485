"""Learns from the kernel which machines ran, and asks neither a daemon nor the log."""

import threading
import time
from contextlib import contextmanager, suppress

from tests.chaos.history import Span
from tests.harness.leaks import CGROUPS, owners

LOOK_SECONDS = 0.02


def machines_on(host):
    """The sandboxes whose cgroup on that host holds a process."""
    root = CGROUPS if (CGROUPS / "cgroup.controllers").exists() else CGROUPS / "pids"
    found, sandboxes = set(), owners(host.home)
    with suppress(FileNotFoundError):
        for group in (root / f"stockade-{host.home.instance}").iterdir():
            with suppress(OSError):  # It was removed meanwhile.
                name = sandboxes.get(group.name, group.name)
                if name.startswith("sbx") and (group / "cgroup.procs").read_bytes():
                    found.add(name)
    return found


@contextmanager
def witnessing(hosts, spans):
    """Adds to `spans` each stretch of time for which a sandbox had a process on a host."""
    done, current = threading.Event(), {}

    def look(host):
        before = time.time()
        found = machines_on(host)
        after, earlier = time.time(), current.get(host.name, {})
        for name in found - earlier.keys():
            earlier[name] = Span(host.name, after, after)
            spans.setdefault(name, []).append(earlier[name])
        current[host.name] = {name: earlier[name] for name in found}
        for span in current[host.name].values():
            span.last = max(span.last, before)

    def watch():
        while not done.wait(LOOK_SECONDS):
            for host in hosts:
                look(host)

    thread = threading.Thread(target=watch, name="witness")
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()

"""Process 1 of a guest."""

import contextlib
import os
import resource
import signal
import sys

from stockade_guest.agent.link import Link, connect_to_host
from stockade_guest.agent.loop import Loop
from stockade_guest.agent.oom import OomKills, end_thrashing
from stockade_guest.agent.server import operations
from stockade_guest.agent.session import Session
from stockade_guest.agent.trees import CgroupTrees

_OPEN_FILES = (65536, 1048576)
_DEVICE_LINKS = {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}


def main() -> None:
    if os.getpid() != 1:
        sys.exit("The agent runs only as process 1 of a guest: it sets the clock and the host name.")
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # The kernel gives process 1 only signals that it handles.
    os.umask(0o022)
    resource.setrlimit(resource.RLIMIT_NOFILE, _OPEN_FILES)
    for name, target in _DEVICE_LINKS.items():
        with contextlib.suppress(FileExistsError):
            os.symlink(f"/proc/self/fd{target}", f"/dev/{name}")
    # Runtimes reserve far more than they touch, and a small guest would refuse them. What does touch too
    # much is killed, which can be reported, whereas a refused allocation looks like any other failure.
    with open("/proc/sys/vm/overcommit_memory", "w") as overcommit:
        overcommit.write("1")
    loop = Loop()
    link = Link(loop)
    Session(loop, link, operations(loop, CgroupTrees(), OomKills()))
    end_thrashing(loop)
    connect_to_host(loop, link)
    loop.run()


if __name__ == "__main__":
    main()

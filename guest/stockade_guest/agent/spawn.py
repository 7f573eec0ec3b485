"""Starts a child as any user without forking the interpreter, which takes tens of emulated milliseconds."""

import errno
import fcntl
import os
import signal
import socket
import struct
import termios
from dataclasses import dataclass

from stockade_guest.agent import failures, wire
from stockade_guest.agent.accounts import Account
from stockade_guest.agent.failures import Failure
from stockade_guest.agent.wire import Json

_IUTF8 = 0x4000
_PIECE = 32_000
"""Characters that always fit in one argument, to which Linux gives 128 KiB."""
_FALLBACK_SHELL = ["/.stockade/agent/busybox", "sh"]

_FileAction = tuple[int, int, int] | tuple[int, int, str, int, int]


@dataclass(slots=True)
class Launch:
    argv: list[str]
    account: Account
    cwd: str
    env: dict[str, str]


@dataclass(slots=True)
class Child:
    pid: int
    input: int
    """-1 when the child reads /dev/null."""
    outputs: dict[int, int]
    """The channel of each descriptor."""


def shell_argv(line: str) -> list[str]:
    for shell in ("/bin/bash", "/bin/sh"):
        if os.access(shell, os.X_OK):
            return [shell, "-c", line]
    return [*_FALLBACK_SHELL, "-c", line]


def in_pieces(argv: list[str]) -> list[str]:
    """A shell line that is too long for one argument goes in several, which the shell joins again."""
    line = argv[-1]
    is_shell = argv[-2:-1] == ["-c"] and os.path.basename(argv[0]) in ("bash", "dash", "sh")
    if not is_shell or len(os.fsencode(line)) < 128 << 10:
        return argv
    pieces = [line[start : start + _PIECE] for start in range(0, len(line), _PIECE)]
    joined = "".join(f"${{{number}}}" for number in range(1, len(pieces) + 1))
    return [*argv[:-1], f'eval "set --; {joined}"', argv[0], *pieces]


def with_pipes(launch: Launch, *, wants_input: bool, duplex: bool = False) -> Child:
    """With `duplex` the child's input is a socket, on which it can answer."""
    pipes: list[tuple[int, int]] = []
    try:
        for index in range(3 if wants_input else 2):
            pipes.append(_socket_pair() if duplex and index == 2 else os.pipe())
            # Opening /dev/stdout and its kin checks the pipe's owner.
            os.fchown(pipes[-1][0], launch.account.uid, launch.account.gid)
        actions: list[_FileAction] = [
            (os.POSIX_SPAWN_DUP2, pipes[0][1], 1),
            (os.POSIX_SPAWN_DUP2, pipes[1][1], 2),
            (os.POSIX_SPAWN_DUP2, pipes[2][0], 0)
            if wants_input
            else (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        ]
        pid = spawn(launch, actions)
    except BaseException:
        for pipe in pipes:
            os.close(pipe[0])
            os.close(pipe[1])
        raise
    os.close(pipes[0][1])
    os.close(pipes[1][1])
    child = Child(pid, -1, {pipes[0][0]: wire.STDOUT, pipes[1][0]: wire.STDERR})
    if wants_input:
        os.close(pipes[2][0])
        child.input = pipes[2][1]
        os.set_blocking(child.input, False)
    for fd in child.outputs:
        os.set_blocking(fd, False)
    return child


def _socket_pair() -> tuple[int, int]:
    first, second = socket.socketpair()
    return first.detach(), second.detach()


def with_terminal(launch: Launch, size: Json) -> Child:
    master, terminal = os.openpty()
    try:
        resize(master, size)
        modes = termios.tcgetattr(terminal)
        modes[0] |= _IUTF8
        termios.tcsetattr(terminal, termios.TCSANOW, modes)
        os.fchown(terminal, launch.account.uid, -1)
        # A session's leader that opens a terminal by name makes it the controlling one.
        pid = spawn(
            launch,
            [
                (os.POSIX_SPAWN_OPEN, 0, os.ttyname(terminal), os.O_RDWR, 0),
                (os.POSIX_SPAWN_DUP2, 0, 1),
                (os.POSIX_SPAWN_DUP2, 0, 2),
            ],
        )
    except BaseException:
        os.close(master)
        raise
    finally:
        os.close(terminal)
    os.set_blocking(master, False)
    return Child(pid, os.dup(master), {master: wire.TERMINAL})


def resize(master: int, size: Json) -> None:
    rows, columns = min(size["rows"] or 24, 0xFFFF), min(size["columns"] or 80, 0xFFFF)
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))


def spawn(launch: Launch, actions: list[_FileAction]) -> int:
    """The agent takes the user's real ids for a moment, and `resetids` makes them the child's only ones."""
    try:
        os.chdir(launch.cwd)
    except OSError as error:
        raise Failure(failures.INVALID, f"cwd {launch.cwd!r} cannot be used: {error.strerror}") from None
    try:
        os.setgroups(launch.account.groups)
        os.setresgid(launch.account.gid, -1, -1)
        os.setresuid(launch.account.uid, -1, -1)
        return os.posix_spawn(
            find_program(launch.argv[0], launch.env["PATH"]),
            launch.argv,
            launch.env,
            file_actions=actions,
            resetids=True,
            setsid=True,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
    except OSError as error:
        if error.errno == errno.E2BIG:
            message = "an argument or variable is over 128 KiB, or all are over 2 MiB: upload a script"
            raise Failure(failures.INVALID, message) from None
        if error.errno in (errno.ENOENT, errno.EACCES, errno.ENOEXEC):
            raise Failure(failures.INVALID, f"cannot run {launch.argv[0]!r}: {error.strerror}") from None
        raise
    finally:
        os.setresuid(0, -1, -1)
        os.setresgid(0, -1, -1)
        os.chdir("/")


def find_program(name: str, search_path: str) -> str:
    if "/" in name:
        return name
    for directory in search_path.split(":"):
        path = f"{directory or '.'}/{name}"
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    raise Failure(failures.INVALID, f"cannot run {name!r}: it is not in PATH")

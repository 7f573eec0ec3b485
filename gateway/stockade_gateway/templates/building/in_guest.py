"""Runs in the build's microVM, on the agent's interpreter, and does the one step that its input describes.

The image is an overlay: the stage as it was uploaded, a directory for each step since, and a new one for
this step's writes. That last directory, packed as an OCI layer, is the step's result.
"""

import ctypes
import importlib
import json
import os
import shutil
import stat
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

BUSYBOX = "/.stockade/agent/busybox"
STAGE = "/.stockade/scratch/stage"
CACHES = "/.stockade/scratch/caches"
_SCRIPT = "/dev/.stockade-script"
_CLONE_NEWNS, _CLONE_NEWPID, _CLONE_NEWNET = 0x20000, 0x20000000, 0x40000000
_MS_BIND_RECURSIVE, _MS_REMOUNT_READ_ONLY, _MNT_DETACH = 0x5000, 0x1021, 2
_Step = dict[str, Any]
_libc = ctypes.CDLL(None, use_errno=True)


def main() -> None:
    step = json.load(sys.stdin)
    os.umask(0o022)
    os.chdir(STAGE)
    if step["number"] == 1:
        os.mkdir("0")
        subprocess.run([BUSYBOX, "mount", "-t", "squashfs", "-o", "loop,ro", "image", "0"], check=True)
    if step["kind"] == "fetch":
        os.mkdir(str(step["number"]))
        _fetch(step["url"], step["authorities"])
        return
    # Whatever the step leaves running or mounted ends with these namespaces.
    _check(_libc.unshare(_CLONE_NEWNS | _CLONE_NEWPID))
    if not (child := os.fork()):
        try:
            _perform(step)
        except OSError as error:
            print(error, file=sys.stderr, flush=True)
            os._exit(127 if step["kind"] == "run" else 1)
        os._exit(0)
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        sys.exit(status if status > 0 else 128 - status)
    _pack(str(step["number"]))


def _fetch(url: str, authorities: str) -> None:
    """The result is an archive of the one file, and no part of the image."""
    # They are slow to load, and no other step needs them.
    request, ssl, email = map(importlib.import_module, ("urllib.request", "ssl", "email.utils"))
    try:
        context = ssl.create_default_context(cadata=authorities or None)
        request.install_opener(request.build_opener(request.HTTPSHandler(context=context)))
        _, headers = request.urlretrieve(url, "file")
    except Exception as error:
        sys.exit(f"The download failed: {error}")
    modified = email.parsedate_tz(headers.get("Last-Modified", ""))
    os.utime("file", (email.mktime_tz(modified) if modified else 0,) * 2)
    os.chmod("file", 0o600)
    with tarfile.TarFile("layer.tar", "w", copybufsize=1 << 20) as layer:
        layer.add("file")
    os.unlink("file")


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    _check(_libc.mount(source.encode(), target.encode(), kind.encode(), flags, options.encode()))


def _perform(step: _Step) -> None:
    upload = tarfile.TarFile("upload.tar") if step["kind"] == "copy" else None
    sources = _open_sources(step["lent"]) if "lent" in step else []
    if step.get("offline"):
        _check(_libc.unshare(_CLONE_NEWNET))
        subprocess.run([BUSYBOX, "ip", "link", "set", "lo", "up"], check=True)
    if "script" in step:
        with open(_SCRIPT, "w") as script:
            script.write(step["script"])
        os.chmod(_SCRIPT, 0o755)
        step["argv"] = [_SCRIPT]
    _enter_image(step)
    uid, gid, groups, home = _account(step["user"])
    if upload:
        _copy(upload, step, (uid, gid) if step["user"] else None)
    elif step["kind"] == "mkdir":
        _make_directories(step["path"], (uid, gid))
    else:
        _make_directories(step["workdir"], (uid, gid))
        with ExitStack() as mounts:
            for mount, source in zip(step.get("lent", ()), sources, strict=True):
                mounts.enter_context(_mounted(mount, source))
            if not (command := os.fork()):
                _make_directories(step["workdir"], (uid, gid))
                os.chdir(step["workdir"])
                _become(uid, gid, groups)
                _execute(step["argv"], {"HOME": home, **step["env"]})
            while (ended := os.wait())[0] != command:  # As the namespace's init, this reaps orphans.
                pass
        status = os.waitstatus_to_exitcode(ended[1])
        os._exit(status if status >= 0 else 128 - status)


def _open_sources(mounts: list[_Step]) -> list[int]:
    """They lie outside the image, so they are opened before it is entered. A cache lasts for the build."""
    shutil.rmtree("mounts", ignore_errors=True)
    _copy(tarfile.TarFile("upload.tar"), {"path": f"{STAGE}/mounts", "may_rename": False, "mode": None}, None)
    os.makedirs(CACHES, exist_ok=True)
    sources = []
    for position, mount in enumerate(mounts):
        path = f"mounts/{position}"
        if not os.path.lexists(path):
            os.mkdir(path)
        if mount["type"] == "tmpfs":
            _mount("tmpfs", path, "tmpfs", options=f"size={mount['size']}")
        elif mount["type"] == "cache":
            seed, path = path, f"{CACHES}/{mount['id']}"
            if not os.path.exists(path):
                os.rename(seed, path)
                os.chown(path, mount["uid"], mount["gid"])
                os.chmod(path, mount["mode"])
        sources.append(os.open(path, os.O_PATH))
    return sources


@contextmanager
def _mounted(mount: _Step, source: int) -> Iterator[None]:
    """What had to be made to mount on is removed again, unless the step put something in it."""
    target = path = os.path.realpath(mount["target"])
    made = []
    while not os.path.exists(path):
        made.append(path)
        path = os.path.dirname(path)
    is_file = not stat.S_ISDIR(os.fstat(source).st_mode)
    _make_directories(os.path.dirname(target) if is_file else target, None)
    if is_file and made:
        os.mknod(target)
    _mount(f"/proc/self/fd/{source}", target, flags=_MS_BIND_RECURSIVE)
    if mount["read_only"]:
        _mount("", target, flags=_MS_REMOUNT_READ_ONLY)
    yield
    _libc.umount2(os.fsencode(target), _MNT_DETACH)
    for path in made:
        with suppress(OSError):
            (os.unlink if is_file and path == target else os.rmdir)(path)


def _enter_image(step: _Step) -> None:
    """What a step needs but must not keep lies in a lower layer, and so never in the result."""
    upper = str(step["number"])
    for scratch in ("lent", "work"):
        shutil.rmtree(scratch, ignore_errors=True)
    for directory in (upper, "work", "root", "lent/proc", "lent/sys", "lent/dev", "lent/etc"):
        os.makedirs(directory, exist_ok=True)
    for name in ("etc/resolv.conf", "etc/hosts"):
        shutil.copy(f"/{name}", f"lent/{name}")
    for secret in step.get("secret_files", ()):
        _lend(secret, step["number"])
    lower = ":".join(["lent", *map(str, reversed(range(step["number"])))])
    _mount("overlay", "root", "overlay", options=f"lowerdir={lower},upperdir={upper},workdir=work")
    _mount("proc", "root/proc", "proc")
    _mount("/sys", "root/sys", flags=_MS_BIND_RECURSIVE)
    _mount("/dev", "root/dev", flags=_MS_BIND_RECURSIVE)
    os.chroot("root")
    os.chdir("/")


def _lend(secret: _Step, layers: int) -> None:
    path = "lent"
    for part in secret["path"].strip("/").split("/")[:-1]:
        path += f"/{part}"
        os.makedirs(path, exist_ok=True)
        for layer in range(layers):  # The top layer decides a directory's owner and mode.
            with suppress(OSError):
                below = os.stat(f"{layer}{path.removeprefix('lent')}")
                os.chown(path, below.st_uid, below.st_gid)
                os.chmod(path, stat.S_IMODE(below.st_mode))
    with open(f"lent{secret['path']}", "w") as file:
        file.write(secret["value"])
        os.fchown(file.fileno(), secret["uid"], secret["gid"])
        os.fchmod(file.fileno(), secret["mode"])


def _table(path: str, fields: int) -> list[list[str]]:
    with suppress(OSError), open(path, errors="replace") as file:
        rows = [line.rstrip("\r\n").split(":") for line in file]
        return [row for row in rows if len(row) >= fields and row[2].isdecimal()]
    return []


def _account(spec: str) -> tuple[int, int, list[int], str]:
    user, _, group = (spec or "0").partition(":")
    user = "0" if user == "root" else user
    entry = next((row for row in _table("/etc/passwd", 6) if user in (row[0], row[2])), None)
    if entry is None and not user.isdecimal():
        raise OSError(f"The image has no user {user!r}.")
    name, _, uid, gid, _, home = (
        entry[:6] if entry else ("", "", user, "0", "", "/root" if user == "0" else "/")
    )
    groups = _table("/etc/group", 4)
    if group:
        gid = next((row[2] for row in groups if row[0] == group), "0" if group == "root" else group)
        if not gid.isdecimal():
            raise OSError(f"The image has no group {group!r}.")
    others = [int(row[2]) for row in groups if name and not group and name in row[3].split(",")]
    return int(uid), int(gid), others, home


def _become(uid: int, gid: int, groups: list[int]) -> None:
    os.dup2(os.open("/dev/null", os.O_RDONLY), 0)
    os.dup2(1, 2)
    with suppress(OSError):
        os.fchown(1, uid, gid)  # So that the step can open /dev/stdout.
    os.setgroups([gid, *groups])
    os.setgid(gid)
    os.setuid(uid)


def _execute(argv: list[str], env: dict[str, str]) -> None:
    for ignored_by_python in (13, 25):  # SIGPIPE and SIGXFSZ.
        _libc.signal(ignored_by_python, None)
    for directory in [""] if "/" in argv[0] else env["PATH"].split(":"):
        with suppress(FileNotFoundError, NotADirectoryError):
            os.execve(os.path.join(directory, argv[0]), argv, env)
    raise OSError(f"The image has no program {argv[0]!r}.")


def _make_directories(path: str, owner: tuple[int, int] | None) -> None:
    if not os.path.isdir(path):
        _make_directories(os.path.dirname(path), owner)
        os.mkdir(path)
        os.chown(path, *(owner or (0, 0)))


def _copy(upload: tarfile.TarFile, step: _Step, owner: tuple[int, int] | None) -> None:
    destination = step["path"]
    renames = step["may_rename"] and not os.path.isdir(destination)
    _make_directories(os.path.dirname(destination) if renames else destination, owner)
    for member in upload:
        path = destination if renames else os.path.join(destination, member.name)
        if member.isdir() and os.path.islink(path) and os.path.isdir(path):
            continue
        if os.path.islink(path) or (os.path.exists(path) and not os.path.isdir(path)):
            os.unlink(path)
        if member.isdir():
            os.makedirs(path, exist_ok=True)
        elif member.issym():
            os.symlink(member.linkname, path)
        elif member.islnk():
            os.link(os.path.join(destination, member.linkname), path)
        elif member.isfifo():
            os.mkfifo(path)
        elif content := upload.extractfile(member):
            with open(path, "wb") as file:
                shutil.copyfileobj(content, file, 1 << 20)
        os.lchown(path, *(owner or (member.uid, member.gid)))
        if not member.issym():
            os.chmod(path, member.mode if step["mode"] is None else step["mode"])
        os.utime(path, (member.mtime, member.mtime), follow_symlinks=False)


def _pack(upper: str) -> None:
    with tarfile.TarFile("layer.tar", "w", copybufsize=1 << 20) as layer:
        for directory, directories, files in os.walk(upper):
            inside = os.path.relpath(directory, upper)
            if "trusted.overlay.opaque" in os.listxattr(directory):
                layer.addfile(tarfile.TarInfo(f"{inside}/.wh..wh..opq"))
            for name in sorted(directories + files):
                _pack_one(layer, f"{directory}/{name}", inside, name)


def _pack_one(layer: tarfile.TarFile, path: str, directory: str, name: str) -> None:
    info = layer.gettarinfo(path, f"{directory}/{name}")
    if info is None:  # A socket.
        return
    info.mtime = int(info.mtime)
    if stat.S_ISCHR((status := os.lstat(path)).st_mode) and status.st_rdev == 0:
        layer.addfile(tarfile.TarInfo(f"{directory}/.wh.{name}"))
    elif info.isreg():
        info.pax_headers = {
            f"SCHILY.xattr.{key}": os.getxattr(path, key).decode(errors="surrogateescape")
            for key in os.listxattr(path)
        }
        with open(path, "rb") as file:
            layer.addfile(info, file)
    else:
        layer.addfile(info)


if __name__ == "__main__":
    main()

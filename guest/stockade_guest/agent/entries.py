"""Describes a path in the shape of the FileEntry message."""

import contextlib
import os
import stat

from stockade_guest.agent.accounts import Accounts
from stockade_guest.agent.failures import printable
from stockade_guest.agent.wire import Json

FILE, DIRECTORY, OTHER = 1, 2, 3
METADATA_PREFIX = "user.stockade."
_READ_PREFIXES = (METADATA_PREFIX, "user.e2b.")  # Programs written for E2B label files under the latter.


def describe(path: str, accounts: Accounts) -> Json:
    own = status = os.lstat(path)
    target = ""
    if stat.S_ISLNK(own.st_mode):
        target = os.path.realpath(path)
        with contextlib.suppress(OSError):
            status = os.stat(path)
    owner, group = accounts.names(own.st_uid, own.st_gid)
    is_file = stat.S_ISREG(status.st_mode)
    seconds, nanos = divmod(status.st_mtime_ns, 10**9)
    return {
        "name": printable(os.path.basename(path) or "/"),
        "path": printable(path),
        "type": FILE if is_file else DIRECTORY if stat.S_ISDIR(status.st_mode) else OTHER,
        "size": status.st_size,
        "mode": stat.S_IMODE(status.st_mode),
        "permissions": stat.filemode(own.st_mode),
        "owner": owner,
        "group": group,
        "uid": own.st_uid,
        "gid": own.st_gid,
        "modified_at": {"seconds": seconds, "nanos": nanos},
        "symlink_target": printable(target),
        "metadata": _metadata(path) if is_file else {},
    }


def _metadata(path: str) -> dict[str, str]:
    try:
        return {
            printable(name.split(".", 2)[2]): os.getxattr(path, name).decode(errors="replace")
            for name in os.listxattr(path)
            if name.startswith(_READ_PREFIXES)
        }
    except OSError:
        return {}

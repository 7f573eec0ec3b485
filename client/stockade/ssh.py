"""Lets OpenSSH reach a sandbox. The API key admits the connection, and SSH's own keys add nothing."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from stockade import errors
from stockade.connection import Connection
from stockade.forwarding import CHUNK_BYTES, explain, open_socket
from stockade.sync.transport import segment

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection

DOMAIN = ".stockade"
_ALIAS = "stockade-sandbox"


def program(name: str) -> str:
    if found := shutil.which(name):
        return found
    raise errors.ConfigurationError(f"This needs OpenSSH's `{name}`, which is not on the PATH.")


@dataclass(frozen=True)
class Keys:
    """The client's key, and the host key that it lends to each server and accepts alone."""

    directory: Path

    @classmethod
    def at(cls, directory: Path) -> Self:
        """Makes them if they are not there. An editor opens several connections at once."""
        if not directory.exists():
            directory.parent.mkdir(0o700, parents=True, exist_ok=True)
            made = Path(tempfile.mkdtemp(dir=directory.parent))
            for name in ("id", "host"):
                options = ("-q", "-t", "ed25519", "-N", "", "-C", "", "-f", str(made / name))
                if subprocess.run([program("ssh-keygen"), *options], stdin=subprocess.DEVNULL).returncode:
                    raise errors.ConfigurationError(f"ssh-keygen could not write a key in {made}.")
            (made / "known_hosts").write_text(f"{_ALIAS} {(made / 'host.pub').read_text()}")
            with suppress(OSError):
                made.rename(directory)
            shutil.rmtree(made, ignore_errors=True)
        return cls(directory)

    def options(self) -> dict[str, str]:
        """OpenSSH's, for a host named `ID` or `ID.stockade`."""
        home = ("--home", os.path.abspath(given)) if (given := os.environ.get("STOCKADE_HOME")) else ()
        # -P, or a folder named stockade where ssh is run would be imported.
        proxy = (sys.executable, "-Pm", "stockade", *home, "ssh", "--keys", str(self.directory), "--proxy")
        line = subprocess.list2cmdline(proxy) if sys.platform == "win32" else shlex.join(proxy)
        return {
            "ProxyCommand": line.replace("%", "%%") + " --user %r %h",
            "IdentityFile": self._quoted("id"),
            "IdentitiesOnly": "yes",
            "UserKnownHostsFile": self._quoted("known_hosts"),
            "HostKeyAlias": _ALIAS,
            "StrictHostKeyChecking": "yes",
            "UpdateHostKeys": "no",
            # A sandbox runs other people's code, so a setting for all hosts must not lend it these.
            "ForwardAgent": "no",
            "ForwardX11": "no",
        }

    def _quoted(self, name: str) -> str:
        return '"{}"'.format((self.directory / name).as_posix().replace("%", "%%").replace('"', '\\"'))


def carry(connection: Connection, sandbox_id: str, user: str, keys: Keys, also: list[Path]) -> None:
    """Joins standard input and output to a new server, which accepts `keys` and the public keys `also`."""
    from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

    opening = {
        "host_key": (keys.directory / "host").read_text(),
        "authorized_keys": "\n".join(path.read_text() for path in (keys.directory / "id.pub", *also)),
        "user": user,
    }
    try:
        with open_socket(connection, f"/v1/sandboxes/{segment(sandbox_id)}/ssh") as remote:
            remote.send(json.dumps(opening))
            threading.Thread(target=_send_input, args=[remote], daemon=True).start()
            for message in remote:
                if isinstance(message, str):
                    raise errors.from_body(body := json.loads(message), body["status"], None)
                view = memoryview(message)
                while view:
                    view = view[os.write(1, view) :]
    except BrokenPipeError:
        return  # ssh has gone.
    except InvalidStatus as refusal:
        raise errors.StockadeError(explain(refusal)) from None
    except (OSError, WebSocketException) as error:
        why = error.rcvd.reason if isinstance(error, ConnectionClosed) and error.rcvd else error
        raise errors.ConnectionFailed(f"The connection through {connection.url} broke off ({why}).") from None


def _send_input(remote: "ClientConnection") -> None:
    from websockets.exceptions import ConnectionClosed

    with suppress(OSError, ConnectionClosed):
        while data := os.read(0, CHUNK_BYTES):
            remote.send(data)
        remote.send(b"")

"""How each language's interpreter is started and asked to run code.

An interpreter reads requests from its standard input, which is a socket, and writes back lines of JSON:
{"result": ...}, {"error": ...} or {"exit_code": ...}. A zero byte says that it is ready for more.
"""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass

from stockade_guest.agent import failures
from stockade_guest.agent.failures import Failure
from stockade_guest.agent.wire import Json

_KERNELS = os.path.join(os.path.dirname(__file__), "kernels")
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True)
class Language:
    name: str
    argv: list[str]
    encode: Callable[[Json], bytes]
    """Takes `code`, `env` for this run, and perhaps `cwd` and `reborn`: a new sandbox's environment."""


def _as_json(request: Json) -> bytes:
    return json.dumps(request).encode() + b"\n"


def _as_shell(request: Json) -> bytes:
    steps = ["__stockade_running=1"]
    if "reborn" in request:
        steps.append(f"RANDOM={int.from_bytes(os.urandom(3))}")
        steps += [f"export {assignment}" for assignment in _assignments(request["reborn"])]
    if "cwd" in request:
        steps.append(f"cd {_quoted(request['cwd'])}")
    steps.append(" ".join([*_assignments(request["env"]), "eval", _quoted(request["code"]), "</dev/null"]))
    return "; ".join(steps).encode() + b"\n"


def _assignments(env: dict[str, str]) -> list[str]:
    return [f"{name}={_quoted(value)}" for name, value in env.items() if _SHELL_NAME.fullmatch(name)]


def _quoted(text: str) -> str:
    """On one line, so that the shell prompts once."""
    return "$'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n") + "'"


PYTHON = Language("python", ["python3", f"{_KERNELS}/python_kernel.py"], _as_json)
# Only an interactive shell abandons a command on SIGINT and lives on.
BASH = Language("bash", ["bash", "--noediting", "--rcfile", f"{_KERNELS}/bash_kernel.sh", "-i"], _as_shell)
JAVASCRIPT = Language("javascript", ["node", f"{_KERNELS}/javascript_kernel.js"], _as_json)
_BY_NAME = {
    **dict.fromkeys(("", "python", "python3", "py"), PYTHON),
    **dict.fromkeys(("bash", "sh", "shell"), BASH),
    **dict.fromkeys(("javascript", "js", "node", "nodejs"), JAVASCRIPT),
}


def find(name: str) -> Language:
    if name.lower() not in _BY_NAME:
        raise Failure(failures.INVALID, f"language {name!r} is not supported: use python, bash or javascript")
    return _BY_NAME[name.lower()]

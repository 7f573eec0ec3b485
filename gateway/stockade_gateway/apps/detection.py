"""Works out how to install, build and start an app from a few of its files."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from stockade_gateway.apps.config import AppConfig
from stockade_services.errors import InvalidArgument

_PYTHON_MAINS = ("app.py", "main.py", "server.py")
_PYTHON_PROJECTS = ("requirements.txt", "pyproject.toml")
TELLING_FILES = (
    *_PYTHON_MAINS,
    *_PYTHON_PROJECTS,
    *("Procfile", "package.json", "package-lock.json", "binding.gyp", "server.js", "index.js"),
    *("index.html", "public/index.html"),
)
_NODE = ("node", "nextjs", "vite")
_NEEDS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_INSTALL_SCRIPTS = {
    "preinstall",
    "install",
    "postinstall",
    "prepublish",
    "preprepare",
    "prepare",
    "postprepare",
}
_SERVE = 'exec python3 -m http.server --directory {} --bind 127.0.0.1 "$PORT"'
_SERVE_BUILT = (
    "for site in dist build out public; do [ -f $site/index.html ] && " + _SERVE.format("$site") + "; done; "
    "echo 'The build left no index.html in dist, build, out or public.'; exit 1"
)


@dataclass(frozen=True)
class Plan:
    framework: str
    install: str = ""
    build: str = ""
    start: str = ""

    @property
    def needs_node(self) -> bool:
        return self.framework in _NODE


def plan_for(config: AppConfig, files: Mapping[str, str]) -> Plan:
    """`files` holds the text of those of TELLING_FILES that exist. What the owner has set always wins."""
    framework = config.framework or _detect(files)
    plan = Plan(framework)
    if framework == "python":
        plan = _python(files)
    elif framework in _NODE:
        plan = _node(framework, files)
    elif framework == "static":
        directory = "." if "index.html" in files else "public"
        plan = Plan(framework, start=_SERVE_BUILT if config.build_command else _SERVE.format(directory))
    procfile = re.search(r"(?m)^web:[ \t]*(\S.*?)\s*$", files.get("Procfile", ""))
    plan = replace(
        plan,
        install=plan.install if config.install_command is None else config.install_command,
        build=plan.build if config.build_command is None else config.build_command,
        start=config.start_command or (procfile[1] if procfile else plan.start),
    )
    if not plan.start:
        raise InvalidArgument(
            "Nothing says how to start this app. Set start_command, or add a Procfile with a `web:` line.",
            code="no_start_command",
        )
    return plan


def _detect(files: Mapping[str, str]) -> str:
    has_python_main = any(name in files for name in _PYTHON_MAINS)
    if "package.json" in files and not (has_python_main and "start" not in _package(files)["scripts"]):
        package = _package(files)
        needs = {*package["dependencies"], *package["devDependencies"]}
        return "nextjs" if "next" in needs else "vite" if "vite" in needs else "node"
    if has_python_main or any(name in files for name in _PYTHON_PROJECTS):
        return "python"
    return "static" if "index.html" in files or "public/index.html" in files else "custom"


def _python(files: Mapping[str, str]) -> Plan:
    install = ""
    if "requirements.txt" in files:
        install = "python3 -m pip install -r requirements.txt"
    elif re.search(r"(?m)^\[(project|build-system)\]", files.get("pyproject.toml", "")):
        install = "python3 -m pip install ."
    name = next((name for name in _PYTHON_MAINS if name in files), None)
    if name is None:
        return Plan("python", install)
    start = f"python3 {name}"
    if made := re.search(r"(?m)^(\w+)(?:: *[\w.]+)? *= *(?:\w+\.)?(FastAPI|Starlette|Flask)\(", files[name]):
        target = f"{name.removesuffix('.py')}:{made[1]}"
        server = f"flask --app {target} run" if made[2] == "Flask" else f"uvicorn {target}"
        start = f'python3 -m {server} --port "$PORT"'
    return Plan("python", install, start=start)


def _node(framework: str, files: Mapping[str, str]) -> Plan:
    scripts = _package(files)["scripts"]
    install = ""
    if _has_something_to_install(files):
        install = f"npm {'ci' if 'package-lock.json' in files else 'install'} --no-audit --no-fund"
    build = "npm run build" if "build" in scripts else ""
    main = next((name for name in ("server.js", "index.js") if name in files), "")
    if "start" in scripts:
        start = "npm start"
    elif framework == "nextjs":
        start = 'npx next start -p "$PORT"'
    else:
        start = f"node {main}" if main and framework == "node" else _SERVE_BUILT if build else ""
    return Plan(framework, install, build, start)


def _has_something_to_install(files: Mapping[str, str]) -> bool:
    package = _package(files)
    return bool(
        any(package[part] for part in _NEEDS)
        or _INSTALL_SCRIPTS & set(package["scripts"])
        or json.loads(files["package.json"]).get("workspaces")
        or "binding.gyp" in files
    )


def _package(files: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    try:
        package = json.loads(files.get("package.json", ""))
        return {part: dict(package.get(part) or {}) for part in ("scripts", *_NEEDS)}
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise InvalidArgument(
            "package.json is missing, or is not a JSON object.", code="bad_package_json"
        ) from None

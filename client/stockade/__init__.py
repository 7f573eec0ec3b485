"""The Stockade SDK.

from stockade import Sandbox

with Sandbox.create() as sandbox:
    print(sandbox.exec("uname -r").stdout)
"""

TYPE_CHECKING = False  # Importing `typing` would take longer than all of this.

if TYPE_CHECKING:
    from stockade.aio.client import AsyncClient
    from stockade.aio.sandbox import AsyncSandbox
    from stockade.errors import (
        AuthenticationFailed,
        CommandFailed,
        ConfigurationError,
        Conflict,
        ConnectionFailed,
        DiskFull,
        InvalidRequest,
        NotFound,
        PermissionDenied,
        ServerError,
        StockadeError,
        Unavailable,
    )
    from stockade.resources.code import CodeError
    from stockade.resources.templates import BuildFailed
    from stockade.sync.client import Client
    from stockade.sync.sandbox import Sandbox

__all__ = [
    "AsyncClient",
    "AsyncSandbox",
    "AuthenticationFailed",
    "BuildFailed",
    "Client",
    "CodeError",
    "CommandFailed",
    "ConfigurationError",
    "Conflict",
    "ConnectionFailed",
    "DiskFull",
    "InvalidRequest",
    "NotFound",
    "PermissionDenied",
    "Sandbox",
    "ServerError",
    "StockadeError",
    "Unavailable",
]

# Imported on first use, so that the command and the offline verifier start quickly. The rest are errors.
_LAZY = {
    "AsyncClient": "stockade.aio.client",
    "AsyncSandbox": "stockade.aio.sandbox",
    "BuildFailed": "stockade.resources.templates",
    "Client": "stockade.sync.client",
    "CodeError": "stockade.resources.code",
    "Sandbox": "stockade.sync.sandbox",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__ and name != "errors":
            raise AttributeError(f"module 'stockade' has no attribute {name!r}")
        from importlib import import_module

        module = import_module(_LAZY.get(name, "stockade.errors"))
        return module if name == "errors" else getattr(module, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

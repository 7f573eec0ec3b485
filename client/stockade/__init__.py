"""The Stockade SDK.

from stockade import Sandbox

with Sandbox.create() as sandbox:
    print(sandbox.exec("uname -r").stdout)
"""

from importlib import import_module
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from stockade.aio.client import AsyncClient
    from stockade.aio.sandbox import AsyncSandbox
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

# Imported on first use, so that the command and the offline verifier start without httpx.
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
        if name not in _LAZY:
            raise AttributeError(f"module 'stockade' has no attribute {name!r}")
        return getattr(import_module(_LAZY[name]), name)

"""Chooses the gateway's ports, so that an install keeps its address and several can share a machine."""

import socket
from collections.abc import Callable, Mapping
from typing import ClassVar
from urllib.parse import urlsplit

from pydantic_settings import SettingsConfigDict

from stockade_deploy.access import read_endpoints
from stockade_deploy.errors import DeployError
from stockade_services.config import ServiceSettings
from stockade_services.home import Home

DEFAULT_PORT = 8470
_HTTP, _GRPC = "STOCKADE_GATEWAY_PORT", "STOCKADE_GATEWAY_GRPC_PORT"


class _ConfiguredPorts(ServiceSettings):
    model_config = SettingsConfigDict(extra="ignore")
    service: ClassVar[str] = "gateway"

    port: int | None = None
    grpc_port: int = 0


def port_variables(
    home: Home, asked: int | None, environment: Mapping[str, str], say: Callable[[str], None]
) -> dict[str, str]:
    """The variables that give a gateway its ports. `asked` is a port, 0 for any, or None for the usual."""
    configured = _ConfiguredPorts.load(home)
    previous = read_endpoints(home)
    variables = {}
    if previous and str(environment.get(_GRPC, configured.grpc_port)) == "0":
        port = int(previous.grpc.rpartition(":")[2])
        variables[_GRPC] = str(port if _free(port) else 0)
    if asked is None and (setting := environment.get(_HTTP, configured.port)) is not None:
        if str(setting) != "0":
            return variables
        asked = 0
    if asked:
        if not _free(asked):
            raise DeployError(
                f"Port {asked} is in use. Choose another with --port, or any free one with --port 0."
            )
        return variables | {_HTTP: str(asked)}
    usual = (urlsplit(previous.url).port or 0) if previous else DEFAULT_PORT if asked is None else 0
    if not _free(usual):
        say(f"Port {usual} is in use, so the gateway takes another.")
        usual = 0
    return variables | {_HTTP: str(usual)}


def _free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True

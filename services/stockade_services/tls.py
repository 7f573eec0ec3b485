"""Certificates for listeners."""

import ipaddress

import grpc
from pydantic import BaseModel, ConfigDict, FilePath

from stockade_services.config import ConfigError


class Tls(BaseModel):
    """A PEM certificate chain and its private key."""

    model_config = ConfigDict(extra="forbid")

    cert: FilePath
    key: FilePath

    def server_credentials(self) -> grpc.ServerCredentials:
        return grpc.ssl_server_credentials([(self.key.read_bytes(), self.cert.read_bytes())])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def require_tls_off_loopback(host: str, tls: Tls | None) -> None:
    if tls is None and not is_loopback(host):
        raise ConfigError(
            f"Refusing to listen on {host or 'every address'} without TLS, as keys would cross the network "
            "in the clear. Set tls.cert and tls.key, or listen on 127.0.0.1."
        )

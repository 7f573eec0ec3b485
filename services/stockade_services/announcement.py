"""The record that each daemon leaves when it starts: what it is, how it is set, and what does its crypto."""

import hashlib
import json
import socket
import ssl
from functools import cache
from importlib.metadata import PackageNotFoundError, version

import grpc

from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_services.config import ServiceSettings
from stockade_services.events import new_event, system_caller
from stockade_services.provenance import provenance


@cache
def release() -> str:
    try:
        return version("stockade")
    except PackageNotFoundError:
        return "unreleased"


def configuration_digest(settings: ServiceSettings) -> str:
    """Secret settings are masked before hashing, so the digest cannot be used to guess one."""
    text = json.dumps(settings.model_dump(mode="json"), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def cryptographic_modules() -> list[dict[str, object]]:
    """Asked of the libraries in this process. `fips_mode` is null where the library cannot say."""
    import _hashlib

    import cryptography
    from cryptography.hazmat.backends.openssl import backend

    return [
        {
            "module": f"{backend.openssl_version_text()}, in cryptography {cryptography.__version__}",
            "used_for": "sealing, key wrapping, signatures, certificates",
            "fips_mode": bool(backend._fips_enabled),
        },
        {
            "module": f"{ssl.OPENSSL_VERSION}, in Python",
            "used_for": "hashes, HTTPS, TLS to databases and object stores",
            "fips_mode": bool(_hashlib.get_fips_mode()),
        },
        {
            "module": f"the TLS library of grpcio {grpc.__version__}",
            "used_for": "TLS on gRPC",
            "fips_mode": None,
        },
    ]


def service_started(settings: ServiceSettings) -> Event:
    machine = socket.gethostname()
    return new_event(
        "service.started",
        system_caller(settings.service),
        action="service.start",
        resource=("service", f"{settings.service}@{machine}/{settings.home.instance}"),
        details={
            "service": settings.service,
            "machine": machine,
            "version": release(),
            **provenance(),
            "configuration_sha256": configuration_digest(settings),
            "cryptographic_modules": cryptographic_modules(),
        },
    )

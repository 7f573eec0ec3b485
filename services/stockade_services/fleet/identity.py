"""Who a certificate says that a daemon is."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from cryptography import x509

HOST_SERVICES = ("hostd", "netd", "snapshotd")
SERVICES = ("auditd", "gateway", *HOST_SERVICES)
NAME = re.compile(r"[a-z0-9](?:[a-z0-9-]{0,38}[a-z0-9])?")
TRUST_FILE = "authority.pem"
REVOKED_FILE = "revoked"

_URI = re.compile(rf"spiffe://stockade/({'|'.join(SERVICES)})/({NAME.pattern})")


@dataclass(frozen=True)
class Identity:
    service: str
    name: str
    """For a host's daemons, the host's id."""

    def __str__(self) -> str:
        return f"{self.service}/{self.name}"

    @property
    def uri(self) -> str:
        return f"spiffe://stockade/{self}"

    @classmethod
    def of(cls, certificate: x509.Certificate) -> Self | None:
        try:
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except x509.ExtensionNotFound:
            return None
        uris = names.get_values_for_type(x509.UniformResourceIdentifier)
        found = _URI.fullmatch(uris[0]) if len(uris) == 1 else None
        return cls(found[1], found[2]) if found else None


def server_name(service: str, name: str = "") -> str:
    """What a caller verifies in place of the address, so that a machine can move and keep its certificate."""
    return f"{name}.{service}.stockade.internal".removeprefix(".")


def serial_of(certificate: x509.Certificate) -> str:
    return f"{certificate.serial_number:040x}"


@lru_cache(maxsize=4096)
def load_certificate(pem: bytes) -> x509.Certificate:
    return x509.load_pem_x509_certificate(pem)

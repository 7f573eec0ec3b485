"""A self-signed certificate for the databases' port, where the operator has given none."""

import ipaddress
import os
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from stockade_gateway.core.tables import now

_LIFE, _RENEW_BEFORE = timedelta(days=3650), timedelta(days=365)
_PEM = serialization.Encoding.PEM


def own_certificate(path: Path, host: str) -> str:
    """Make sure that `path` holds a key and a certificate for `host`, and return the certificate."""
    names = x509.SubjectAlternativeName([_general_name(host)])
    with suppress(FileNotFoundError, ValueError):
        found = x509.load_pem_x509_certificate(path.read_bytes())
        named = found.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        if named == names and found.not_valid_after_utc - now() > _RENEW_BEFORE:
            return found.public_bytes(_PEM).decode()
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Stockade databases")])
    begins = now() - timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(
            subject, subject, key.public_key(), x509.random_serial_number(), begins, begins + _LIFE
        )
        .add_extension(names, critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(_PEM)
    )
    private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(private + certificate)
    return certificate.decode()


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)

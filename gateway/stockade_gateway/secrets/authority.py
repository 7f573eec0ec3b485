"""An org's certificate authority. Only that org's guests trust it, and only netd shows what it signs."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from stockade_gateway.core.tables import now

_AUTHORITY_LIFE = timedelta(days=20 * 365)
_CERTIFICATE_LIFE = timedelta(days=2 * 365)


@dataclass(frozen=True)
class Certified:
    certificate: str
    key: str

    @classmethod
    def authority(cls, org_id: str) -> Self:
        key, name = ec.generate_private_key(ec.SECP256R1()), _name(f"Stockade egress {org_id}")
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        builder = _builder(name, name, key, _AUTHORITY_LIFE).add_extension(usage, critical=True)
        return cls._signed(builder.add_extension(x509.BasicConstraints(True, 0), critical=True), key, key)

    def issue(self, host: str) -> Self:
        signer = serialization.load_pem_private_key(self.key.encode(), None)
        assert isinstance(signer, ec.EllipticCurvePrivateKey)
        issuer = x509.load_pem_x509_certificate(self.certificate.encode()).subject
        key = ec.generate_private_key(ec.SECP256R1())
        builder = (
            _builder(issuer, _name("Stockade egress proxy"), key, _CERTIFICATE_LIFE)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.BasicConstraints(False, None), critical=True)
        )
        return self._signed(builder, key, signer)

    @classmethod
    def _signed(
        cls,
        builder: x509.CertificateBuilder,
        key: ec.EllipticCurvePrivateKey,
        signer: ec.EllipticCurvePrivateKey,
    ) -> Self:
        signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
        certificate = builder.add_extension(signed_by, critical=False).sign(signer, hashes.SHA256())
        pem = serialization.Encoding.PEM
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return cls(certificate.public_bytes(pem).decode(), private.decode())


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _builder(
    issuer: x509.Name, subject: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta
) -> x509.CertificateBuilder:
    serial, begins = x509.random_serial_number(), now() - timedelta(days=1)
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), serial, begins, begins + life)
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)

"""A fleet's certificate authority: a directory that stays with the operator and on no server.

signer.pem      the key and certificate that sign
authority.pem   every certificate that is trusted; two during a rotation
revoked         serial numbers, one a line
issued/         each certificate that was signed, without its key
"""

import os
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from stockade_deploy.errors import DeployError
from stockade_services.fleet.identity import (
    HOST_SERVICES,
    NAME,
    REVOKED_FILE,
    SERVICES,
    TRUST_FILE,
    Identity,
    serial_of,
    server_name,
)

ROLES = {"auditd": ("auditd",), "gateway": ("gateway",), "host": HOST_SERVICES}
DEFAULT_DAYS = 365
_AUTHORITY_DAYS = 3650
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class Issued:
    service: str
    name: str
    serial: str
    issuer: str
    expires_at: datetime
    status: str
    """`valid`, `expired`, `revoked`, or `untrusted` once its authority has been retired."""


class Authority:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._signer = directory / "signer.pem"
        if not self._signer.exists():
            raise DeployError(f"{directory} holds no authority. Make one with `stockade certs init`.")

    @classmethod
    def create(cls, directory: Path) -> "Authority":
        if (directory / "signer.pem").exists():
            raise DeployError(
                f"{directory} already holds an authority. See `stockade certs rotate-authority`."
            )
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        (directory / "issued").mkdir(exist_ok=True)
        _write(directory / REVOKED_FILE, b"")
        _new_signer(directory, b"")
        return cls(directory)

    def issue(self, role: str, name: str, out: Path, days: int = DEFAULT_DAYS) -> list[Issued]:
        if role not in ROLES:
            raise DeployError(f"A role is one of {', '.join(ROLES)}.")
        if not NAME.fullmatch(name):
            raise DeployError(
                "A name is up to 40 lowercase letters, digits and inner hyphens, such as host-1."
            )
        for held in identities_in(out):
            if held.service in ROLES[role] and held.name != name:
                raise DeployError(
                    f"{out} already holds the identity of {held.name}. Choose another directory."
                )
        self.share_trust(out)
        for service in ROLES[role]:
            self._sign(Identity(service, name), out, days)
        return identities_in(out)

    def renew(self, out: Path, days: int = DEFAULT_DAYS, *, trust_only: bool = False) -> list[Issued]:
        """Gives each identity in `out` a new key and certificate. A revoked one is not brought back."""
        held = identities_in(out)
        if not held:
            raise DeployError(f"{out} holds no identity. Make one with `stockade certs issue`.")
        known = {each.serial: each.status for each in self.issued()}
        for each in held:
            if known.get(each.serial) is None or (known[each.serial] == "revoked" and not trust_only):
                raise DeployError(
                    f"The {each.service} certificate in {out} is revoked, or is another authority's."
                )
        self.share_trust(out)
        for each in () if trust_only else held:
            self._sign(Identity(each.service, each.name), out, days)
        return identities_in(out)

    def share_trust(self, out: Path) -> None:
        out.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in (TRUST_FILE, REVOKED_FILE):
            _write(out / name, (self._directory / name).read_bytes())

    def issued(self) -> list[Issued]:
        found = _describe(sorted((self._directory / "issued").glob("*.pem")), self._directory)
        return sorted(found, key=lambda each: (each.name, each.service, each.expires_at))

    def revoke(self, role: str, name: str) -> list[Issued]:
        """Every certificate that the name has had in that role."""
        serials = {
            each.serial for each in self.issued() if each.name == name and each.service in ROLES.get(role, ())
        }
        if not serials:
            raise DeployError(f"No {role} named {name} has a certificate. `stockade certs ls` lists them.")
        path = self._directory / REVOKED_FILE
        _write(
            path, "".join(f"{serial}\n" for serial in sorted({*serials, *path.read_text().split()})).encode()
        )
        return [each for each in self.issued() if each.serial in serials]

    def begin_rotation(self) -> None:
        """From now on a new key signs, and both are trusted."""
        trusted = (self._directory / TRUST_FILE).read_bytes()
        if len(x509.load_pem_x509_certificates(trusted)) > 1:
            raise DeployError("A rotation is under way. Renew every identity, then run this with --finish.")
        _new_signer(self._directory, trusted)

    def finish_rotation(self) -> None:
        """Stops trusting the old key, once no identity depends on it."""
        signer = x509.load_pem_x509_certificate(self._signer.read_bytes())
        valid = [each for each in self.issued() if each.status == "valid"]
        renewed = {(each.service, each.name) for each in valid if each.issuer == _common_name(signer.subject)}
        if behind := sorted({each.name for each in valid if (each.service, each.name) not in renewed}):
            raise DeployError(
                f"These still depend on the old authority: {', '.join(behind)}. Renew or revoke them."
            )
        _write(self._directory / TRUST_FILE, signer.public_bytes(_PEM))

    def _sign(self, identity: Identity, out: Path, days: int) -> None:
        pem = self._signer.read_bytes()
        signer, key = serialization.load_pem_private_key(pem, None), ec.generate_private_key(ec.SECP256R1())
        assert isinstance(signer, ec.EllipticCurvePrivateKey)
        names: list[x509.GeneralName] = [x509.UniformResourceIdentifier(identity.uri)]
        names += [x509.DNSName(server_name(identity.service, name)) for name in ("", identity.name)]
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH]
        certificate = (
            _draft(x509.load_pem_x509_certificate(pem).subject, _name(str(identity)), key, days)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
            .add_extension(x509.BasicConstraints(False, None), critical=True)
            .sign(signer, hashes.SHA256())
        )
        _write(self._directory / "issued" / f"{serial_of(certificate)}.pem", certificate.public_bytes(_PEM))
        _write(out / f"{identity.service}.pem", certificate.public_bytes(_PEM) + _private(key))


def identities_in(directory: Path) -> list[Issued]:
    """Each judged by the trust that the same directory holds."""
    paths = [directory / f"{service}.pem" for service in SERVICES]
    return list(_describe([path for path in paths if path.exists()], directory))


def _describe(paths: list[Path], trust: Path) -> Iterator[Issued]:
    if not paths:
        return
    revoked = set((trust / REVOKED_FILE).read_text().split())
    trusted = {each.subject for each in _certificates(trust / TRUST_FILE)}
    for path in paths:
        certificate = _certificates(path)[0]
        identity, serial, ends = (
            Identity.of(certificate),
            serial_of(certificate),
            certificate.not_valid_after_utc,
        )
        if identity is None:
            raise DeployError(f"{path} names no Stockade service.")
        faults = {
            "revoked": serial in revoked,
            "untrusted": certificate.issuer not in trusted,
            "expired": ends < datetime.now(UTC),
        }
        status = next((fault for fault, found in faults.items() if found), "valid")
        yield Issued(identity.service, identity.name, serial, _common_name(certificate.issuer), ends, status)


def _certificates(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except ValueError:
        raise DeployError(f"{path} holds no PEM certificate.") from None


def _new_signer(directory: Path, still_trusted: bytes) -> None:
    key, name = ec.generate_private_key(ec.SECP256R1()), _name(f"Stockade fleet {secrets.token_hex(4)}")
    certificate = (
        _draft(name, name, key, _AUTHORITY_DAYS)
        .add_extension(x509.BasicConstraints(True, 0), critical=True)
        .add_extension(
            x509.KeyUsage(False, False, False, False, False, True, True, False, False), critical=True
        )
        .sign(key, hashes.SHA256())
        .public_bytes(_PEM)
    )
    _write(directory / TRUST_FILE, still_trusted + certificate)
    _write(directory / "signer.pem", certificate + _private(key))


def _draft(
    issuer: x509.Name, subject: x509.Name, key: ec.EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    now, serial = datetime.now(UTC), x509.random_serial_number()
    return x509.CertificateBuilder(
        issuer, subject, key.public_key(), serial, now - timedelta(hours=1), now + timedelta(days)
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _common_name(name: x509.Name) -> str:
    return name.rfc4514_string().removeprefix("CN=")


def _private(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def _write(path: Path, content: bytes) -> None:
    """Whole or not at all, as a daemon may read it at any moment. A replaced file keeps its owner."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        if path.exists():
            before = path.stat()
            os.fchown(file.fileno(), before.st_uid, before.st_gid)
            os.fchmod(file.fileno(), before.st_mode)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)

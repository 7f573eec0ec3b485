"""This daemon's own certificate and whom it trusts. The files are watched, so a rotation needs no restart."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization

from stockade_services.config import ConfigError, FleetSettings, ServiceSettings
from stockade_services.fleet.identity import REVOKED_FILE, TRUST_FILE, Identity, load_certificate, serial_of
from stockade_services.logs import get_logger

RELOAD_SECONDS = 1.0
_HANDSHAKES_BEGUN_SECONDS = 0.25
_WARN_BEFORE_EXPIRY = timedelta(days=30)
_WARN_EVERY_SECONDS = 3600
log = get_logger()


@dataclass(frozen=True)
class Material:
    pem: bytes = field(repr=False)
    """The certificate, and then its key."""
    trusted: bytes
    revoked: frozenset[str] = field(compare=False)

    def trusts(self, certificate: x509.Certificate) -> bool:
        """Asked at each call, since a connection can outlive its certificate and that one's authority."""
        valid = certificate.not_valid_before_utc <= datetime.now(UTC) <= certificate.not_valid_after_utc
        return valid and serial_of(certificate) not in self.revoked and _signed_by(certificate, self.trusted)

    def server_configuration(self) -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration([(self.pem, self.pem)], self.trusted)


class Member:
    def __init__(self, settings: FleetSettings, service: str) -> None:
        self.settings = settings
        self._file = settings.identity_directory / f"{service}.pem"
        self._read_at, self._warned_at = time.monotonic(), -float(_WARN_EVERY_SECONDS)
        try:
            self._material, self.identity = _read(self._file)
            if self.identity.service != service:
                raise ValueError(f"it was issued to {self.identity}")
        except (OSError, ValueError, TypeError) as error:
            raise ConfigError(
                f"{self._file} is not a usable identity for {service}: {error}. "
                "Make one with `stockade certs issue` or `stockade certs renew`."
            ) from None

    @property
    def material(self) -> Material:
        if time.monotonic() - self._read_at >= RELOAD_SECONDS:
            self._read_at = time.monotonic()
            self._reload()
        return self._material

    @property
    def listen_address(self) -> str | None:
        port, bind = self.settings.ports.get(self.identity.service), self.settings.bind
        return (f"[{bind}]:{port}" if ":" in bind else f"{bind}:{port}") if bind and port else None

    def channel_credentials(self) -> grpc.ChannelCredentials:
        material = self.material
        return grpc.ssl_channel_credentials(material.trusted, material.pem, material.pem)

    def server_credentials(self) -> grpc.ServerCredentials:
        """For one port.

        gRPC frees the configuration that a new one replaces, even while another thread begins a handshake
        with it, and the process crashes (https://github.com/grpc/grpc/issues/36693). So it gets a new one
        only after a change, and after a pause: its lock is held here, so meanwhile no more threads begin.
        """
        served = self.material

        def renewed() -> grpc.ServerCertificateConfiguration | None:
            nonlocal served
            if (material := self.material) == served:
                return None
            time.sleep(_HANDSHAKES_BEGUN_SECONDS)
            served = material
            return served.server_configuration()

        first = served.server_configuration()
        # The stubs omit that None means "unchanged".
        return grpc.dynamic_ssl_server_credentials(first, renewed, True)  # type: ignore[arg-type]

    def _reload(self) -> None:
        """Files that are half copied must not take a running daemon off the network."""
        problem = None
        try:
            material, identity = _read(self._file, self._material)
            if identity != self.identity:
                raise ValueError(f"it was issued to {identity}")
            self._material = material
        except (OSError, ValueError, TypeError) as error:
            problem = f"{self._file} cannot be used, so the one before it still is: {error}"
        expires_at = load_certificate(self._material.pem).not_valid_after_utc
        if problem is None and expires_at - datetime.now(UTC) < _WARN_BEFORE_EXPIRY:
            problem = f"{self._file} is valid until {expires_at:%Y-%m-%d}; run `stockade certs renew`"
        if problem and time.monotonic() - self._warned_at >= _WARN_EVERY_SECONDS:
            self._warned_at = time.monotonic()
            log.warning("this daemon's identity needs attention", problem=problem)


_member: Member | None = None


@contextmanager
def joined(settings: ServiceSettings) -> Iterator[None]:
    """For the length of the block, this process is whoever its certificate says, if it has or needs one."""
    global _member
    fleet = FleetSettings.load(settings.home)
    needed = fleet.identities or fleet.bind or fleet.auditd or fleet.snapshotd
    if needed or (fleet.identity_directory / f"{settings.service}.pem").exists():
        _member = Member(fleet, settings.service)
    try:
        yield
    finally:
        _member = None


def current() -> Member | None:
    return _member


def own_name() -> str | None:
    """The name in this daemon's certificate, which for a host is its id. None outside a fleet."""
    return _member.identity.name if _member else None


def _read(path: Path, known: Material | None = None) -> tuple[Material, Identity]:
    revoked = frozenset(path.with_name(REVOKED_FILE).read_text().split())
    material = Material(path.read_bytes(), path.with_name(TRUST_FILE).read_bytes(), revoked)
    certificate = load_certificate(material.pem)
    identity = Identity.of(certificate)
    if identity is None:
        raise ValueError("its certificate names no Stockade service")
    if material != known:
        if serialization.load_pem_private_key(material.pem, None).public_key() != certificate.public_key():
            raise ValueError("its key is not its certificate's")
        # An expired certificate is left for peers to refuse: hostd must still start, to enforce deadlines.
        if not _signed_by(certificate, material.trusted):
            raise ValueError(f"it was not signed by what is in {TRUST_FILE}")
    return material, identity


@lru_cache(maxsize=4096)
def _signed_by(certificate: x509.Certificate, trusted: bytes) -> bool:
    for authority in x509.load_pem_x509_certificates(trusted):
        with suppress(ValueError, TypeError, InvalidSignature):
            certificate.verify_directly_issued_by(authority)
            return True
    return False

"""What injecting a secret takes: its value and a certificate for netd, and the authority for the guest."""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.hosts.registry import Host
from stockade_gateway.keys.keyring import Keyring
from stockade_gateway.secrets import in_guest
from stockade_gateway.secrets.authority import Certified
from stockade_gateway.secrets.model import SecretInfo
from stockade_gateway.secrets.tables import AuthorityRow
from stockade_guest.images.interpreter import MOUNT_POINT
from stockade_protos.host.v1 import guest_pb2
from stockade_protos.net.v1.policy_pb2 import Credential
from stockade_services.errors import Corrupt, NotFound
from stockade_services.keys import seal, unseal

AUTHORITY_PATH = "/usr/local/share/ca-certificates/stockade-egress.crt"
BUNDLE_PATH = f"/{in_guest.BUNDLE}"
TRUST_ENV = {
    "SSL_CERT_FILE": BUNDLE_PATH,
    "REQUESTS_CA_BUNDLE": BUNDLE_PATH,
    "PIP_CERT": BUNDLE_PATH,
    "NODE_EXTRA_CA_CERTS": AUTHORITY_PATH,
    "JDK_JAVA_OPTIONS": f"-Djavax.net.ssl.trustStore=/{in_guest.JAVA_STORE}",
}
"""For the clients that carry a list of authorities of their own."""
_AUTHORITY = "egress-authority"
_MAX_BUNDLE_BYTES = 1 << 20
_GUEST_SECONDS = 60
_MARK = b"\n# Stockade's authority, which is in the other stores too.\n"
_TRUST = [f"{MOUNT_POINT}/python", "-c", Path(in_guest.__file__).read_text()]


def described(pem: bytes) -> bytes:
    """An authority as `in_guest` takes it, which has no parser for certificates."""
    certificate = x509.load_pem_x509_certificate(pem)
    number = certificate.serial_number.to_bytes(certificate.serial_number.bit_length() // 8 + 1)
    parts = {"subject": certificate.subject.public_bytes(), "serial": bytes([2, len(number)]) + number}
    return json.dumps({"pem": pem.decode(), **{name: der.hex() for name, der in parts.items()}}).encode()


@dataclass
class Injection:
    _store: Store
    _keyring: Keyring

    async def credentials(self, org_id: str, secrets: list[SecretInfo]) -> list[Credential]:
        if not secrets:
            return []
        row = await self._authority(org_id)
        key = unseal(await self._keyring.open(org_id, _AUTHORITY), row.sealed_key, _AUTHORITY, org_id)
        authority, credentials = Certified(row.certificate, key.decode()), []
        for secret in secrets:
            shown = authority.issue(secret.host)
            credentials.append(
                Credential(
                    name=secret.name,
                    host=secret.host,
                    port=secret.port,
                    header=secret.header,
                    value=await self._open(secret),
                    certificate_pem=shown.certificate,
                    private_key_pem=shown.key,
                )
            )
        return credentials

    async def install_authority(self, principal: Principal, host: Host, sandbox_id: str) -> None:
        """Adds the org's authority to what the guest trusts. It needs no program of the image."""
        certificate = (await self._authority(principal.org_id)).certificate.encode()
        caller = Principal.system(principal.org_id, principal.org_slug).caller

        async def write(path: str, content: bytes) -> None:
            async def parts() -> AsyncIterator[guest_pb2.WriteFileRequest]:
                header = guest_pb2.WriteFileHeader(caller=caller, sandbox_id=sandbox_id, path=path, user="0")
                yield guest_pb2.WriteFileRequest(header=header)
                yield guest_pb2.WriteFileRequest(data=content)
                yield guest_pb2.WriteFileRequest(commit=True)

            await host.guest.WriteFile(parts(), timeout=_GUEST_SECONDS)

        request = guest_pb2.ReadFileRequest(
            caller=caller, sandbox_id=sandbox_id, path=BUNDLE_PATH, user="0", length=_MAX_BUNDLE_BYTES
        )
        try:
            bundle = b"".join(
                [part.data async for part in host.guest.ReadFile(request, timeout=_GUEST_SECONDS)]
            )
        except NotFound:
            bundle = b""
        if _MARK + certificate not in bundle:
            await write(AUTHORITY_PATH, certificate)
            command = guest_pb2.ExecRequest(
                caller=caller,
                sandbox_id=sandbox_id,
                command=guest_pb2.Command(argv=_TRUST, user="0", cwd="/"),
                stdin=described(certificate),
                timeout_ms=_GUEST_SECONDS * 1000,
            )
            async for _ in host.guest.Exec(command, timeout=2 * _GUEST_SECONDS):
                pass
            if len(bundle) < _MAX_BUNDLE_BYTES:  # A longer one was not read whole, and must not be cut short.
                await write(BUNDLE_PATH, bundle + _MARK + certificate)

    async def _open(self, secret: SecretInfo) -> str:
        key = await self._keyring.open(secret.org_id, secret.id)
        try:
            return unseal(key, secret.sealed, *secret.context).decode()
        except Corrupt:
            raise Corrupt(
                f"The secret {secret.name} does not open: its stored row has been altered. Set it again.",
                code="secret_corrupt",
            ) from None

    async def _authority(self, org_id: str) -> AuthorityRow:
        async with self._store.read() as session:
            if row := await session.get(AuthorityRow, org_id):
                return row
        made, key = Certified.authority(org_id), await self._keyring.create(org_id, _AUTHORITY)
        async with self._store.change(lock=f"authority of {org_id}") as change:
            row = await change.get(AuthorityRow, org_id)
            if row is None:
                sealed = seal(key, made.key.encode(), _AUTHORITY, org_id)
                change.add(
                    row := AuthorityRow(org_id=org_id, certificate=made.certificate, sealed_key=sealed)
                )
            return row

"""A customer's witness: it cosigns a checkpoint only once it has kept it, and never two that conflict."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from stockade_evidence.errors import VerificationError
from stockade_evidence.keys import KeyChain, Trust
from stockade_evidence.report import Report
from stockade_evidence.textfiles import read_text
from stockade_evidence.watch import Prover, Witness
from stockade_evidence.witnessing.cosignature import Cosigner, WitnessKey, check_name

PRIVATE_FILE, POLICY_FILE, PUBLIC_FILE = "witness.key", "witness.policy", "witness.pub"
COSIGNED_FILE = "cosigned"
_LOCK_SECONDS = 60


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Among threads and processes. SQLite's lock works on every system, and ends with its holder."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(directory / "lock", timeout=_LOCK_SECONDS)) as connection:
            connection.execute("BEGIN EXCLUSIVE")
            yield
    except (sqlite3.Error, OSError) as error:
        raise VerificationError(f"{directory} cannot be used: {error}") from None


def open_cosigner(directory: Path, name: str) -> Cosigner:
    """The directory's key, which is made the first time, with a policy that trusts it alone."""
    check_name(name)
    private, public = directory / PRIVATE_FILE, directory / PUBLIC_FILE
    with locked(directory):
        if not private.exists():
            if public.exists():
                raise VerificationError(f"{private} is missing. Put it back, or use a new directory")
            _create_key(private)
        try:
            key = serialization.load_pem_private_key(private.read_bytes(), None)
        except (ValueError, TypeError):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise VerificationError(f"{private} is not an Ed25519 key in PEM")
        cosigner = Cosigner(name, key)
        if not public.exists():
            policy = f"witness own {cosigner.key}\nquorum own\n"
            (directory / POLICY_FILE).write_text(policy, encoding="utf-8")
            public.write_text(f"{cosigner.key}\n", encoding="utf-8")
        elif (known := WitnessKey.parse(read_text(public))) != cosigner.key:
            raise VerificationError(f"{directory} is the witness {known.name}, and one key has one name")
    return cosigner


def _create_key(path: Path) -> None:
    pem = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    draft = path.with_name(path.name + ".new")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(pem)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


class CosigningWitness(Witness):
    def __init__(self, directory: Path, trust: Trust, cosigner: Cosigner) -> None:
        super().__init__(directory, trust)
        self.cosigner = cosigner
        self.cosigned = ""
        """The checkpoint that was verified last, with its cosignature."""

    def observe(self, note: str, chain: KeyChain, prove: Prover) -> Report:
        with locked(self._directory):
            return self.observe_locked(note, chain, prove)

    def observe_locked(self, note: str, chain: KeyChain, prove: Prover) -> Report:
        report = super().observe(note, chain, prove)
        if report.verdict == "verified":
            self.cosigned = note + self.cosigner.cosign(note, datetime.now(UTC))
            self._write(COSIGNED_FILE, self.cosigned)
        return report

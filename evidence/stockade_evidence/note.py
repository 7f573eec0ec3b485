"""C2SP signed notes (c2sp.org/signed-note), with Ed25519 and ECDSA P-256 keys."""

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from stockade_evidence.errors import UnknownSignerError, VerificationError

MAX_NOTE_CHARACTERS = 16 << 20
MAX_SIGNATURES = 100

_ED25519 = b"\x01"
_ECDSA = b"\x02"
_NAME = re.compile(r"[^\s+]+")
_SIGNATURE_LINE = re.compile(r"\u2014 ([^\s+]+) (\S+)")
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\ud800-\udfff]")

PrivateKey = ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def from_base64(text: str, what: str) -> bytes:
    """Decode, refusing the spare spellings that would let two texts stand for one value."""
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        raise VerificationError(f"{what} is not base64") from None
    if to_base64(data) != text:
        raise VerificationError(f"{what} is not canonical base64")
    return data


@dataclass(frozen=True)
class VerifierKey:
    """A named public key. Its text form is the "vkey" of the specification."""

    name: str
    material: bytes
    """The type byte, then the public key."""

    @classmethod
    def parse(cls, vkey: str) -> Self:
        parts = vkey.strip().split("+", 2)
        if len(parts) != 3 or not _NAME.fullmatch(parts[0]):
            raise VerificationError(f"{vkey[:60]!r} is not a key of the form NAME+ID+BASE64")
        key = cls(parts[0], from_base64(parts[2], f"the key {parts[0]!r}"))
        key._load()
        if key.id.hex() != parts[1]:
            raise VerificationError(f"the key {parts[0]!r} does not have the id that it states")
        return key

    @property
    def algorithm(self) -> str:
        return "Ed25519" if self.material[:1] == _ED25519 else "ECDSA P-256"

    @cached_property
    def id(self) -> bytes:
        if self.material[:1] == _ECDSA:
            return sha256(self.material[1:]).digest()[:4]
        return sha256(self.name.encode() + b"\n" + self.material).digest()[:4]

    def verifies(self, message: bytes, signature: bytes) -> bool:
        public = self._load()
        try:
            if isinstance(public, ed25519.Ed25519PublicKey):
                public.verify(signature, message)
            else:
                public.verify(signature, message, ec.ECDSA(hashes.SHA256()))
        except InvalidSignature:
            return False
        return True

    def _load(self) -> ed25519.Ed25519PublicKey | ec.EllipticCurvePublicKey:
        kind, encoded = self.material[:1], self.material[1:]
        try:
            if kind == _ED25519:
                return ed25519.Ed25519PublicKey.from_public_bytes(encoded)
            public = serialization.load_der_public_key(encoded) if kind == _ECDSA else None
        except (ValueError, UnsupportedAlgorithm):
            raise VerificationError(f"the key {self.name!r} is damaged") from None
        if isinstance(public, ec.EllipticCurvePublicKey) and isinstance(public.curve, ec.SECP256R1):
            return public
        raise VerificationError(f"the key {self.name!r} is neither Ed25519 nor ECDSA P-256")

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{to_base64(self.material)}"


class Signer:
    """A named private key."""

    def __init__(self, name: str, private: PrivateKey) -> None:
        if not _NAME.fullmatch(name):
            raise ValueError(f"{name!r} cannot name a key: it must be non-empty, with no space or '+'")
        self.private = private
        if isinstance(private, ed25519.Ed25519PrivateKey):
            material = _ED25519 + private.public_key().public_bytes_raw()
        else:
            material = _ECDSA + private.public_key().public_bytes(
                serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
            )
        self.key = VerifierKey(name, material)

    @classmethod
    def generate_pair(cls, name: str) -> list[Self]:
        """Ed25519, which other transparency tools read, and P-256, which FIPS modules offer."""
        return [
            cls(name, ed25519.Ed25519PrivateKey.generate()),
            cls(name, ec.generate_private_key(ec.SECP256R1())),
        ]

    def signature_line(self, message: bytes) -> str:
        if isinstance(self.private, ed25519.Ed25519PrivateKey):
            signature = self.private.sign(message)
        else:
            signature = self.private.sign(message, ec.ECDSA(hashes.SHA256()))
        return f"\u2014 {self.key.name} {to_base64(self.key.id + signature)}\n"


def sign_note(text: str, signers: Iterable[Signer]) -> str:
    if not text.endswith("\n") or _CONTROL.search(text):
        raise ValueError("a note's text must end with a newline and hold no other control character")
    return text + "\n" + "".join(signer.signature_line(text.encode()) for signer in signers)


@dataclass(frozen=True)
class Note:
    """A parsed note. Its text means nothing until `verify` has passed."""

    text: str
    signatures: tuple[tuple[str, bytes], ...]

    @classmethod
    def parse(cls, note: str) -> Self:
        if len(note) > MAX_NOTE_CHARACTERS:
            raise VerificationError(f"the note is longer than {MAX_NOTE_CHARACTERS} characters")
        text, blank, block = note.rpartition("\n\n")
        if not blank or not block.endswith("\n") or _CONTROL.search(note):
            raise VerificationError("this is not a signed note: text, a blank line, then signatures")
        lines = block[:-1].split("\n")
        if len(lines) > MAX_SIGNATURES:
            raise VerificationError(f"the note has more than {MAX_SIGNATURES} signatures")
        signatures = []
        for line in lines:
            match = _SIGNATURE_LINE.fullmatch(line)
            if match is None:
                raise VerificationError("the note has a malformed signature line")
            signatures.append((match[1], from_base64(match[2], "a signature")))
        return cls(text + "\n", tuple(signatures))

    def verify(self, keys: Iterable[VerifierKey]) -> list[VerifierKey]:
        """The keys that signed. Unknown signers are ignored; a known one that fails is a fault."""
        signed = []
        for key in keys:
            for name, signature in self.signatures:
                if (name, signature[:4]) != (key.name, key.id):
                    continue
                if not key.verifies(self.text.encode(), signature[4:]):
                    raise VerificationError(f"the signature by {key.name}+{key.id.hex()} is wrong")
                signed.append(key)
        if not signed:
            raise UnknownSignerError("no trusted key signed it")
        return signed

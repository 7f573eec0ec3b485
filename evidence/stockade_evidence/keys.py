"""Which keys a verifier believes: those given, those pinned, and the successors that they named."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.entry import Json
from stockade_evidence.errors import UnknownSignerError, VerificationError
from stockade_evidence.note import Note, VerifierKey
from stockade_evidence.textfiles import read_text

LOCAL_KEY_FILE = "log.pub"
"""Where, in its home, an install keeps its own public keys."""
KEY_FILE = "log.pub"
ROTATIONS_FILE = "rotations.txt"
MAX_ROTATIONS = 1000

_ROTATION = "stockade key rotation 1\n"
_VKEY = re.compile(r"[^\s+]+\+[0-9a-f]{8}\+\S+")


def rotation_text(successors: Iterable[VerifierKey]) -> str:
    return _ROTATION + "".join(f"{key}\n" for key in successors)


def parse_keys(text: str) -> list[VerifierKey]:
    """One key on each line. Blank lines and lines that start with # are passed over."""
    lines = (line.strip() for line in text.split("\n"))
    return [VerifierKey.parse(line) for line in lines if line and not line.startswith("#")]


def load_keys(given: str) -> list[VerifierKey]:
    """A key as its text, or the path of a file of keys."""
    is_text = _VKEY.fullmatch(given.strip()) and not os.path.exists(given)
    keys = parse_keys(given if is_text else read_text(Path(given)))
    if not keys:
        raise VerificationError(f"{given} holds no key")
    return keys


def pin_file() -> Path:
    if path := os.environ.get("STOCKADE_TRUSTED_KEYS"):
        return Path(path)
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "stockade" / "trusted-keys"


def pin(keys: Iterable[VerifierKey]) -> list[VerifierKey]:
    """Trust these keys from now on, for this user. Returns all that are pinned."""
    path = pin_file()
    pinned = list(dict.fromkeys([*(parse_keys(read_text(path)) if path.exists() else []), *keys]))
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".new")
    draft.write_text("".join(f"{key}\n" for key in pinned))
    draft.replace(path)
    return pinned


@dataclass(frozen=True)
class KeyChain:
    """The keys that evidence says signed it. They prove nothing until a trusted key leads to them."""

    keys: tuple[VerifierKey, ...]
    rotations: tuple[str, ...]

    @classmethod
    def from_json(cls, document: Json) -> Self:
        keys, rotations = document.get("keys"), document.get("rotations")
        if not (isinstance(keys, list) and isinstance(rotations, list)) or not all(
            isinstance(text, str) for text in keys + rotations
        ):
            raise VerificationError("the lists of keys and rotations are malformed")
        return cls(tuple(map(VerifierKey.parse, keys)), tuple(rotations))

    def to_json(self) -> Json:
        return {"keys": [str(key) for key in self.keys], "rotations": list(self.rotations)}

    @classmethod
    def read(cls, directory: Path) -> Self:
        path = directory / ROTATIONS_FILE
        notes = read_text(path).split(_ROTATION) if path.exists() else [""]
        if notes[0].strip():
            raise VerificationError(f"{path} does not start with a key rotation")
        keys = parse_keys(read_text(directory / KEY_FILE))
        return cls(tuple(keys), tuple(_ROTATION + note for note in notes[1:]))

    def files(self) -> dict[str, str]:
        """The contents of the files that `read` reads, by name."""
        files = {KEY_FILE: "".join(f"{key}\n" for key in self.keys)}
        return files | ({ROTATIONS_FILE: "".join(self.rotations)} if self.rotations else {})


@dataclass(frozen=True)
class Trust:
    """Keys that reached the verifier by some other way than the evidence itself."""

    keys: tuple[VerifierKey, ...] = ()
    required: bool = False
    """These keys were named for this check, so evidence that none of them signed is at fault."""

    @classmethod
    def load(cls, given: Sequence[str] = (), home: Path | None = None) -> Self:
        """Only the keys that are given; or else this user's pinned keys and the install's in `home`."""
        if given:
            return cls(tuple(key for item in given for key in load_keys(item)), required=True)
        paths = [pin_file(), *([home / LOCAL_KEY_FILE] if home else [])]
        return cls(
            tuple(key for path in paths if os.access(path, os.R_OK) for key in parse_keys(read_text(path)))
        )

    def check(self, note: str, chain: KeyChain) -> bool:
        """True if a trusted key signed the note, False if only the evidence's own did. Else it raises."""
        return self._signers(note, chain)[1]

    def check_checkpoint(self, note: str, chain: KeyChain) -> tuple[Checkpoint, bool]:
        """The checkpoint, and whether a trusted key signed it."""
        checkpoint = Checkpoint.of(note)
        signers, authenticated = self._signers(note, chain)
        # One install's pinned key must not vouch for a log that bears another install's name.
        if not any(checkpoint.origin.rpartition("/")[0] == key.name for key in signers):
            raise VerificationError(f"the key {signers[0].name} cannot sign for the log {checkpoint.origin}")
        return checkpoint, authenticated

    def _signers(self, text: str, chain: KeyChain) -> tuple[list[VerifierKey], bool]:
        note = Note.parse(text)
        try:
            return note.verify(self._follow(chain.rotations)), True
        except UnknownSignerError:
            names = {name for name, _ in note.signatures}
            if self.required or any(key.name in names for key in self.keys):
                raise VerificationError("it is signed by another key than the trusted one") from None
        try:
            return note.verify(chain.keys), False
        except UnknownSignerError:
            raise VerificationError("it is not signed by the key that comes with it") from None

    def _follow(self, rotations: Sequence[str]) -> set[VerifierKey]:
        if len(rotations) > MAX_ROTATIONS:
            raise VerificationError(f"there are more than {MAX_ROTATIONS} key rotations")
        trusted = set(self.keys)
        for text in rotations:
            note = Note.parse(text)
            if not note.text.startswith(_ROTATION):
                raise VerificationError("a key rotation is malformed")
            try:
                names = {key.name for key in note.verify(trusted)}
            except UnknownSignerError:
                continue  # From before the key that is trusted.
            trusted.update(key for key in parse_keys(note.text.removeprefix(_ROTATION)) if key.name in names)
        return trusted

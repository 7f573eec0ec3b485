"""The backup file: a line that names it, then a compressed tar sealed with Cobblestone-256 (C2SP).

The line is part of the seal's context, so it can be read without the key and not changed with effect.
"""

import base64
import os
import re
import secrets
import shutil
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import Self

import zstandard
from cryptography.cobblestone import Cobblestone256Decryptor, Cobblestone256Encryptor
from cryptography.exceptions import InvalidTag

from stockade_deploy.errors import DeployError
from stockade_evidence.errors import VerificationError
from stockade_evidence.textfiles import read_text
from stockade_services.files import sync

FORMAT = 1
SUFFIX = ".stockade-backup"
_LINE = re.compile(rb"stockade-backup (\d+) (bak_[a-z0-9]+) (\d{8}T\d{6}\.\d{6}Z)\n")
_TIME = "%Y%m%dT%H%M%S.%fZ"
_MEMBER = re.compile(r"\w[\w.-]{0,63}", re.ASCII)
_CHUNK = 1 << 20
_KEY_SIZE = 32


@dataclass(frozen=True)
class Backup:
    path: Path
    id: str
    taken_at: datetime
    """When it began. All that was committed before then is in it."""

    @classmethod
    def at(cls, path: Path) -> Self:
        with path.open("rb") as file:
            match = _LINE.fullmatch(file.readline(200))
        try:
            if match is None:
                raise ValueError
            taken_at = datetime.strptime(match[3].decode(), _TIME).replace(tzinfo=UTC)
        except ValueError:
            raise DeployError(f"{path} is not a Stockade backup.") from None
        if int(match[1]) != FORMAT:
            raise DeployError(f"{path} has format {int(match[1])}. Restore it with the release that made it.")
        return cls(path, match[2].decode(), taken_at)

    @property
    def _line(self) -> bytes:
        return f"stockade-backup {FORMAT} {self.id} {self.taken_at:{_TIME}}\n".encode()

    def write(self, files: Mapping[str, Path], key: bytes) -> None:
        """The file appears whole or not at all."""
        with NamedTemporaryFile(dir=self.path.parent, prefix=".unfinished-") as draft:
            draft.write(self._line)
            encryptor, compressor = (
                Cobblestone256Encryptor(key, self._line),
                zstandard.ZstdCompressor().compressobj(),
            )
            for chunk in _tar(files):
                draft.write(encryptor.update(compressor.compress(chunk)))
            draft.write(encryptor.update(compressor.flush()) + encryptor.finalize())
            draft.flush()
            os.fsync(draft.fileno())
            try:
                os.link(draft.name, self.path)
            except FileExistsError:
                raise DeployError(f"{self.path} exists. A backup never replaces a file.") from None
        sync(self.path.parent)

    def unpack(self, directory: Path, key: bytes) -> dict[str, Path]:
        """Nothing is unpacked until the whole file has been authenticated."""
        decryptor, files = Cobblestone256Decryptor(key, self._line), {}
        with self.path.open("rb") as sealed, TemporaryFile(dir=directory) as plain:
            sealed.readline()
            try:
                while chunk := sealed.read(_CHUNK):
                    plain.write(decryptor.update(chunk))
                plain.write(decryptor.finalize())
            except (InvalidTag, ValueError):
                raise DeployError(
                    f"{self.path} does not open: it is damaged or cut short, or this is not its key.",
                    code="backup_unreadable",
                ) from None
            plain.seek(0)
            with tarfile.open(fileobj=zstandard.ZstdDecompressor().stream_reader(plain), mode="r|") as tar:
                for member in tar:
                    if _MEMBER.fullmatch(member.name) and (content := tar.extractfile(member)):
                        files[member.name] = directory / member.name
                        with open(os.open(files[member.name], os.O_WRONLY | os.O_CREAT, 0o600), "wb") as out:
                            shutil.copyfileobj(content, out)
        return files


def _tar(files: Mapping[str, Path]) -> Iterator[bytes]:
    for name, path in files.items():
        member = tarfile.TarInfo(name)
        member.size = path.stat().st_size
        yield member.tobuf()
        with path.open("rb") as file:
            yield from iter(partial(file.read, _CHUNK), b"")
        yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def create_key(path: Path) -> None:
    """As text, so that it can be kept in a password manager."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(base64.b64encode(secrets.token_bytes(_KEY_SIZE)) + b"\n")
    sync(path)
    sync(path.parent)


def read_key(path: Path) -> bytes:
    if not path.is_file():
        raise DeployError(
            f"There is no backup key at {path}. Give the one that sealed the backup with --key-file."
        )
    try:
        key = base64.b64decode(read_text(path).strip(), validate=True)
    except (ValueError, VerificationError):
        key = b""
    if len(key) != _KEY_SIZE:
        raise DeployError(f"{path} is not a backup key, which is {_KEY_SIZE} bytes in base64.")
    return key

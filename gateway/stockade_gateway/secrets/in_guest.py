"""Adds an authority to the stores that Java, Chromium and Python's certifi keep for themselves.

It runs as root in a guest, under the agent's Python, and reads the authority from its standard input.
"""

import contextlib
import glob
import hashlib
import hmac
import json
import os
import pwd
import re
import shutil
import sqlite3
import struct
import subprocess
import sys
from base64 import b64decode
from collections.abc import Iterator
from pathlib import Path

BUNDLE = "etc/ssl/certs/ca-certificates.crt"
JAVA_STORE = "etc/ssl/certs/java/cacerts"
_NAME = "stockade-egress"
_JKS, _JKS_PASSWORD = b"\xfe\xed\xfe\xed\0\0\0\2", "changeit"
# What precedes a certificate, with its length, in JKS and in a PKCS #12 file that is not encrypted.
_STORED_CERTIFICATE = re.compile(rb"\0\x05X\.509(....)|\x0d\x01\x09\x16\x01\xa0\x82..\x04\x82(..)", re.DOTALL)
_JAVA_HOMES = (
    "usr/lib/jvm/*",
    "usr/java/*",
    "usr/local/*",
    "opt/*",
    "opt/*/*",
    "opt/*/lib/jvm",
    "workspace/*",
)
_OWN_JAVA_HOMES = ("*", ".sdkman/candidates/java/*", ".gradle/jdks/*", ".jdks/*", "*/lib/jvm")
_CERTIFI = ("lib/python3*/*-packages/certifi", "lib/python3*/*-packages/pip/_vendor/certifi")
# The DER that precedes a signature: PBMAC1 with SHA-256, a salt of 32 zeros and one round of PBKDF2.
_PBMAC1 = bytes.fromhex(
    f"308180305c06092a864886f70d01050e304f304106092a864886f70d01050c30340420{'00' * 32}"
    "020101020120300a06082a864886f70d0209300a06082a864886f70d02090420"
)
# Every attribute that NSS may ask for must be a column, named by its PKCS #11 number.
_NSS_ATTRIBUTES = (
    *(0x10, 0x11, 0x12, 0x90, 0x110, 0x111, 0x170, 0x180, 0x181, 0x210, 0x40000211, 0x40000212, 0x80000001),
    *(0xCE534373, 0xCE534374, 0xCE5363B4, 0xCE5363B5, 0xD5A0DB00),
    *(
        first + step
        for first, count in (
            *((0, 4), (0x80, 12), (0x100, 13), (0x120, 10), (0x130, 5), (0x160, 7), (0x200, 3), (0x300, 3)),
            *((0x400, 7), (0x480, 3), (0x500, 4), (0xCE534351, 8), (0xCE534364, 6), (0xCE536351, 16)),
        )
        for step in range(count)
    ),
)


def trust(root: Path, authority: dict[str, str]) -> None:
    """`authority` has `pem`, and the DER of `subject` and `serial` in hex."""
    homes = {
        root / account.pw_dir.lstrip("/")
        for account in pwd.getpwall()
        if account.pw_uid == 0 or 1000 <= account.pw_uid < 65534
    } | {*(root / "home").glob("*")}
    pem = authority["pem"]
    (certificate,) = _certificates(pem)
    _trust_in_java(root, homes, certificate)
    with _passing_over():
        # Debian's packages for Java take the authorities that they find here.
        (root / BUNDLE).with_name(f"{_NAME}.pem").write_text(pem)
    for home in filter(Path.is_dir, homes):
        with _passing_over(), _as_owner_of(home):
            _add_to_nss(
                home, certificate, *(bytes.fromhex(authority[part]) for part in ("subject", "serial"))
            )
    for prefix in (root / "usr/local", *(home / name for home in homes for name in (".local", ".venv"))):
        for bundle in _found(prefix, [f"{pattern}/cacert.pem" for pattern in _CERTIFI]):
            with _passing_over(), _as_owner_of(prefix):
                if pem not in bundle.read_text():
                    _replace(bundle, bundle.read_bytes() + b"\n" + pem.encode())


def _trust_in_java(root: Path, homes: set[Path], certificate: bytes) -> None:
    java_homes = [
        *_found(root, _JAVA_HOMES),
        *(each for home in homes for each in _found(home, _OWN_JAVA_HOMES)),
    ]
    named = [os.environ.get("JAVA_HOME"), (java := shutil.which("java")) and Path(java).resolve().parents[1]]
    java_homes += [Path(each) for each in named if each and Path(each).is_relative_to(root)]
    inherited: list[bytes] = []
    for java_home in java_homes:
        for store in _found(java_home, ("lib/security/cacerts", "jre/lib/security/cacerts")):
            with _passing_over():
                inherited += (held := _held_in(data := store.read_bytes()))
                if data.startswith(_JKS):
                    with _as_owner_of(store):
                        _add_to_jks(store.resolve(), [certificate])
                elif certificate not in held:
                    _add_by_keytool(java_home / "bin/keytool", store, certificate)
    # A Java that comes later is pointed to this one, so it has all that the others trust.
    with _passing_over():
        (shared := root / JAVA_STORE).parent.mkdir(parents=True, exist_ok=True)
        if not shared.exists() and (root / BUNDLE).exists():
            inherited += _certificates((root / BUNDLE).read_text(errors="replace"))
        _add_to_jks(shared, [certificate, *inherited])


def _held_in(store: bytes) -> list[bytes]:
    starts = _STORED_CERTIFICATE.finditer(store)
    return [store[start.end() : start.end() + int.from_bytes(start[1] or start[2])] for start in starts]


def _add_to_jks(store: Path, certificates: list[bytes]) -> None:
    """The format is a count, the entries, and a salted digest."""
    data = store.read_bytes()[:-20] if store.exists() else _JKS + bytes(4)
    if not data.startswith(_JKS):
        raise ValueError(f"{store} is not in the JKS format")
    had = _held_in(data)
    if new := [each for each in dict.fromkeys(certificates) if each not in had]:
        data = _JKS + (int.from_bytes(data[8:12]) + len(new)).to_bytes(4) + data[12:]
        for each in new:
            alias = hashlib.sha256(each).hexdigest()[:32].encode()
            data += struct.pack(">IH32sQH5sI", 2, 32, alias, 0, 5, b"X.509", len(each)) + each
        salt = _JKS_PASSWORD.encode("utf-16-be") + b"Mighty Aphrodite"
        _replace(store, data + hashlib.sha1(salt + data).digest())


def _add_by_keytool(keytool: Path, store: Path, certificate: bytes) -> None:
    options = ["-noprompt", "-alias", _NAME, "-keystore", str(store), "-storepass", _JKS_PASSWORD]
    owner = keytool.stat()
    command = [str(keytool), "-importcert", *options]
    subprocess.run(
        command, input=certificate, user=owner.st_uid, group=owner.st_gid, extra_groups=[], check=True
    )


def _add_to_nss(home: Path, certificate: bytes, subject: bytes, serial: bytes) -> None:
    """Writes what `certutil -A -t C,,` does: the certificate, and an object that trusts it for servers."""
    usual, newer = home / ".pki/nssdb", home / ".local/share/pki/nssdb"
    directory = newer if newer.is_dir() and not usual.is_dir() else usual
    directory.mkdir(0o700, parents=True, exist_ok=True)
    sha1, md5 = hashlib.sha1(certificate).digest(), hashlib.md5(certificate).digest()
    common = {0x1: b"\1", 0x2: b"\0", 0x3: _NAME.encode(), 0x81: subject, 0x82: serial, 0x170: b"\1"}
    stored = {0x0: b"\0\0\0\1", 0x11: certificate, 0x80: bytes(4), 0x101: subject, 0x102: sha1}
    trusted = {0x0: b"\xceSCS", 0xCE536358: b"\xceSCR", 0xCE536360: b"\0", 0xCE5363B4: sha1, 0xCE5363B5: md5}
    trusted |= dict.fromkeys((0xCE536359, 0xCE53635A, 0xCE53635B), b"\xceSCS")
    with contextlib.closing(sqlite3.connect(directory / "cert9.db")) as database, database:
        columns = ", ".join(f"a{number:x}" for number in _NSS_ATTRIBUTES)
        database.execute(f"CREATE TABLE IF NOT EXISTS nssPublic (id PRIMARY KEY UNIQUE, {columns})")
        if database.execute("SELECT 1 FROM nssPublic WHERE a11 = ?", [certificate]).fetchone():
            return
        first_id = int.from_bytes(sha1[:3]) * 2 + 2
        for number, row in enumerate((common | stored, common | trusted), start=first_id):
            names = ", ".join(f"a{attribute:x}" for attribute in row)
            insert = f"INSERT INTO nssPublic (id, {names}) VALUES (?{', ?' * len(row)})"
            database.execute(insert, [number, *row.values()])
        if (directory / "key4.db").exists():
            _sign(directory / "key4.db", first_id + 1, trusted)


def _sign(keys: Path, object_id: int, attributes: dict[int, bytes]) -> None:
    """A store that has been used believes only trust that is signed with its password, which is empty."""
    with contextlib.closing(sqlite3.connect(keys)) as database, database:
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'metaData'").fetchone():
            return
        for (salt,) in database.execute("SELECT item1 FROM metaData WHERE id = 'password'").fetchall():
            secret = hashlib.new("sha384" if len(salt) == 48 else "sha1", salt).digest()
            key = hashlib.pbkdf2_hmac("sha256", secret, bytes(32), 1)
            for attribute, value in attributes.items():
                signature = hmac.digest(key, struct.pack(">II", object_id, attribute) + value, "sha256")
                row = [f"sig_cert_{object_id:08x}_{attribute:08x}", _PBMAC1 + signature]
                database.execute("INSERT INTO metaData (id, item1) VALUES (?, ?)", row)


def _certificates(pem: str) -> list[bytes]:
    return [b64decode(body) for body in re.findall("-BEGIN CERTIFICATE-+([^-]+)", pem)]


def _found(directory: Path, patterns: tuple[str, ...] | list[str]) -> list[Path]:
    return [directory / name for pattern in patterns for name in glob.glob(pattern, root_dir=directory)]


def _replace(path: Path, content: bytes) -> None:
    """A full disk leaves the old file whole, and so does a hard link to it."""
    fresh = path.with_name(f".{path.name}.{_NAME}")
    fresh.write_bytes(content)
    fresh.replace(path)


@contextlib.contextmanager
def _as_owner_of(path: Path) -> Iterator[None]:
    owner = path.stat()
    os.setegid(owner.st_gid)
    os.seteuid(owner.st_uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)


@contextlib.contextmanager
def _passing_over() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, sqlite3.Error, subprocess.SubprocessError) as error:
        print(error, file=sys.stderr)


if __name__ == "__main__":
    trust(Path("/"), json.load(sys.stdin))

"""Lists the software in a root filesystem, from the records that its package managers keep there."""

import json
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from stockade_guest.images.programs import ImageBuildError
from stockade_guest.images.squashfs import unpacking

MAX_PACKAGES = 50_000
_MAX_RECORD_BYTES = 32 << 20
_RELEASE_FILES = ("etc/os-release", "usr/lib/os-release")
_DPKG = re.compile(r"var/lib/dpkg/status(\.d/[^/.]+)?")
_APK = re.compile(r"(usr/)?lib/apk/db/installed")
_RPM = re.compile(r"(var/lib|usr/lib/sysimage)/rpm/(Packages(\.db)?|rpmdb\.sqlite)")
_PYTHON = re.compile(r".*-packages/[^/]+\.(dist-info/METADATA|egg-info/PKG-INFO)")
_NPM = re.compile(r"(.*/)?node_modules/(@[^/]+/)?[^/]+/package\.json")
# The distribution patches these without raising their upstream version, so its own package speaks for them.
_OWNED_BY_DEBIAN = ("usr/lib/python3/dist-packages/", "usr/share/nodejs/", "usr/lib/x86_64-linux-gnu/nodejs/")
_FIELD = re.compile(r"[\x21-\x7e]{1,200}")

Kind = Literal["deb", "apk", "pypi", "npm"]


class Package(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Kind
    name: str
    version: str
    source: str
    """What advisories name: for a distribution's package, the one that it was built from."""
    source_version: str


class Inventory(BaseModel):
    format: Literal[1] = 1
    os: str = ""
    os_version: str = ""
    packages: list[Package] = []
    unread: list[str] = []
    """Kinds of package database that are present and were not understood."""


def take_inventory(rootfs: Path) -> Inventory:
    packages: set[Package] = set()
    release: dict[str, str] = {}
    unread: set[str] = set()
    with unpacking(rootfs) as stream, tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as archive:
        for member in archive:
            path = member.name.removeprefix("./")
            kind = _kind_of_record(path)
            if not kind or not (member.isfile() or member.islnk()):
                continue
            if kind == "rpm" or member.islnk() or member.size > _MAX_RECORD_BYTES:
                unread.add(kind)
                continue
            file = archive.extractfile(member)
            text = file.read().decode(errors="replace") if file else ""
            if kind == "os":
                release = dict(re.findall(r"""(?m)^(\w+)=["']?([\w.-]{1,40})""", text)) | release
            else:
                packages.update(_READERS[kind](text))
            if len(packages) > MAX_PACKAGES:
                raise ImageBuildError(f"The image holds more than {MAX_PACKAGES} packages.")
    return Inventory(
        os=release.get("ID", ""),
        os_version=release.get("VERSION_ID", ""),
        packages=sorted(packages, key=lambda package: (package.kind, package.name, package.version)),
        unread=sorted(unread - {"os"}),
    )


def _kind_of_record(path: str) -> str:
    if path in _RELEASE_FILES:
        return "os"
    if path.startswith(_OWNED_BY_DEBIAN):
        return ""
    patterns = {"deb": _DPKG, "apk": _APK, "rpm": _RPM, "pypi": _PYTHON, "npm": _NPM}
    return next((kind for kind, pattern in patterns.items() if pattern.fullmatch(path)), "")


def _stanzas(text: str) -> Iterator[dict[str, str]]:
    for stanza in text.replace("\r\n", "\n").split("\n\n"):
        yield {key: value.strip() for key, value in re.findall(r"(?m)^([\w-]+):(.*)$", stanza)}


def _package(kind: Kind, name: object, version: object, source: str = "", at: str = "") -> Iterator[Package]:
    if isinstance(name, str) and isinstance(version, str):
        source, at = source or name, at or version
        if all(_FIELD.fullmatch(field) for field in (name, version, source, at)):
            yield Package(kind=kind, name=name, version=version, source=source, source_version=at)


def dpkg_packages(text: str) -> Iterator[Package]:
    for fields in _stanzas(text):
        if not fields.get("Status", "").endswith(("not-installed", "config-files")):
            source, _, version = fields.get("Source", "").partition(" ")
            if source.startswith("linux-signed-"):  # Advisories name the kernel that was signed.
                source, version = "linux", ""
            yield from _package(
                "deb", fields.get("Package"), fields.get("Version"), source, version.strip("()")
            )


def _apk(text: str) -> Iterator[Package]:
    for fields in _stanzas(text):
        yield from _package("apk", fields.get("P"), fields.get("V"), fields.get("o", ""))


def _python(text: str) -> Iterator[Package]:
    fields = next(_stanzas(text))
    name = re.sub(r"[-_.]+", "-", fields.get("Name", "")).lower()
    yield from _package("pypi", name, fields.get("Version"))


def _npm(text: str) -> Iterator[Package]:
    try:
        fields = json.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return
    if isinstance(fields, dict):
        yield from _package("npm", fields.get("name"), fields.get("version"))


_READERS = {"deb": dpkg_packages, "apk": _apk, "pypi": _python, "npm": _npm}

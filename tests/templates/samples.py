"""Archives and images for builds to start from."""

import gzip
import hashlib
import io
import json
import tarfile
import zipfile

from stockade_guest.images.kernel import kernel_parts
from stockade_guest.images.programs import silent

APPLETS = [
    "sh",
    "cat",
    "echo",
    "env",
    "id",
    "ls",
    "mkdir",
    "pwd",
    "rm",
    "sleep",
    "stat",
    "test",
    "touch",
    "wget",
]


def entry(name, content=b"", *, type=tarfile.REGTYPE, **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size = type, len(content)
    info.mode = 0o755 if type == tarfile.DIRTYPE else 0o644
    for field, value in fields.items():
        setattr(info, field, value)
    return info, content


def directory(name, **fields):
    return entry(name, type=tarfile.DIRTYPE, **fields)


def symlink(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=target)


def hard_link(name, target):
    return entry(name, type=tarfile.LNKTYPE, linkname=target)


def tar(*entries):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def busybox(*extra):
    """A root filesystem with no Python, no bash and no C library."""
    return tar(
        entry("bin/busybox", (kernel_parts(silent) / "busybox").read_bytes(), mode=0o755),
        *(hard_link(f"bin/{applet}", "bin/busybox") for applet in APPLETS),
        entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\napp:x:1234:1234::/home/app:/bin/sh\n"),
        entry("etc/group", b"root:x:0:\napp:x:1234:\n"),
        directory("home/app", uid=1234, gid=1234),
        directory("tmp", mode=0o1777),
        *extra,
    )


def _digest(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


def oci_archive(layers, architecture="amd64", **config):
    blobs = {}

    def stored(kind, content):
        blobs[_digest(content)] = content
        media_type = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media_type, "digest": _digest(content), "size": len(content)}

    rootfs = {"type": "layers", "diff_ids": [_digest(layer) for layer in layers]}
    described = {"architecture": architecture, "os": "linux", "config": config, "rootfs": rootfs}
    manifest = {
        "schemaVersion": 2,
        "config": stored("config.v1+json", json.dumps(described).encode()),
        "layers": [stored("layer.v1.tar+gzip", gzip.compress(layer, 1)) for layer in layers],
    }
    index = {"schemaVersion": 2, "manifests": [stored("manifest.v1+json", json.dumps(manifest).encode())]}
    return tar(
        entry("oci-layout", b'{"imageLayoutVersion": "1.0.0"}'),
        entry("index.json", json.dumps(index).encode()),
        *(entry(f"blobs/{digest.replace(':', '/')}", content) for digest, content in blobs.items()),
    )


CRITICAL = "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H"
MEDIUM = "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:L/I:N/A:N"


def advisory(name, package, fixed, score=CRITICAL, ecosystem="Debian:12"):
    span = {"type": "ECOSYSTEM", "events": [{"introduced": "0"}, {"fixed": fixed}]}
    return {
        "id": f"TEST-{name}",
        "aliases": [f"CVE-2099-{name}"],
        "modified": "2099-01-01T00:00:00Z",
        "severity": [{"type": "CVSS_V3", "score": score}],
        "affected": [{"package": {"ecosystem": ecosystem, "name": package}, "ranges": [span]}],
    }


def publish(stack, family, *advisories):
    path = stack.home.path / f"advisories/osv-scanner/{family}/all.zip"
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path.with_suffix(".new"), "w") as archive:
        for number, each in enumerate(advisories):
            archive.writestr(f"{number}.json", each if isinstance(each, str) else json.dumps(each))
    path.with_suffix(".new").replace(path)

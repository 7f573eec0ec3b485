"""The machine's image cache, the initramfs format, and signed manifests."""

import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from hypothesis import given, settings
from hypothesis import strategies as st

from stockade_guest.images import ImageBuildError, official_image
from stockade_guest.images.boot import cpio_archive
from stockade_guest.images.cache import Entry
from stockade_guest.images.manifest import Manifest
from stockade_guest.images.signing import UntrustedImage, sign_generation, verify_generation
from tests.harness.programs import program


def test_an_entry_is_built_once_and_a_failed_build_leaves_none(tmp_path, monkeypatch):
    monkeypatch.setenv("STOCKADE_IMAGE_CACHE", str(tmp_path))
    builds = []

    def build(directory):
        builds.append(directory)
        (directory / "file").write_text("half")
        time.sleep(0.05)
        if len(builds) == 1:
            raise OSError("no room")
        (directory / "file").write_text("whole")

    with pytest.raises(ImageBuildError, match="no room"):
        Entry("thing", 1).ensure(build)
    assert not list(tmp_path.rglob("file"))
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: (Entry("thing", 1).ensure(build) / "file").read_text(), range(4))) == {
            "whole"
        }
    assert len(builds) == 2
    assert not Entry("thing", 2).exists()


@settings(max_examples=20)
@given(st.dictionaries(st.text("abc", min_size=1, max_size=9), st.binary(max_size=9), max_size=4))
def test_cpio_reads_the_initramfs_format(files):
    archive = cpio_archive([(name, stat.S_IFREG | 0o644, content) for name, content in files.items()])
    command = [program("cpio", "apt-get install cpio"), "--extract", "--to-stdout", "--quiet"]
    read = subprocess.run(command, input=archive, capture_output=True, check=True)
    assert (read.stdout, read.stderr) == (b"".join(files.values()), b"")


@given(st.dictionaries(st.text(), st.text(), max_size=3))
def test_a_generations_id_is_its_content(env):
    base = official_image("base").manifest
    changed = base.model_copy(update={"env": env})
    assert Manifest.decode(changed.encode()) == changed
    assert changed.generation != base.generation
    assert base.model_copy(update={"env": dict(reversed(env.items()))}).generation == changed.generation


def test_only_a_trusted_keys_signature_over_these_bytes_verifies(tmp_path):
    earlier, current, stranger = (Ed25519PrivateKey.generate() for _ in range(3))
    trusted = tmp_path / "keys.pem"
    form = (Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    trusted.write_bytes(b"".join(key.public_key().public_bytes(*form) for key in (earlier, current)))
    manifest = official_image("base").manifest
    signature = sign_generation(manifest, current)
    assert verify_generation(manifest.encode(), signature, trusted) == manifest
    for arguments in (
        (manifest.encode(), sign_generation(manifest, stranger), trusted),
        (manifest.model_copy(update={"cpu": 9}).encode(), signature, trusted),
        (manifest.encode(), b"", trusted),
        (manifest.encode(), signature, tmp_path / "missing.pem"),
    ):
        with pytest.raises(UntrustedImage):
            verify_generation(*arguments)

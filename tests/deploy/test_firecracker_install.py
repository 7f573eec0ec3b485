"""Installing the release, from a local server. The official address is never asked."""

import hashlib
import io
import subprocess
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stockade_deploy import firecracker
from stockade_deploy.errors import DeployError
from stockade_hostd.vmm.firecracker import support
from stockade_hostd.vmm.firecracker.release import VERSION, identify
from stockade_services.errors import NotSupported
from tests.harness.firecracker_programs import write_programs
from tests.harness.programs import free_port

SUFFIX = "-v1.15.1-x86_64"


def archive_of(directory, extra=()):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(directory, f"release{SUFFIX}")
        for member in extra:
            archive.addfile(member, io.BytesIO())
    return packed.getvalue()


def digest(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture
def archive(tmp_path):
    return archive_of(write_programs(tmp_path / "release", suffix=SUFFIX))


@pytest.fixture
def serve():
    """Serves the given bytes behind a redirect, as the real site does, and gives the URL."""
    served = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            moved = self.path == "/release.tgz"
            self.send_response(302 if moved else served["status"])
            self.send_header("Location", "/asset")
            self.send_header("Content-Length", "0" if moved else str(served["length"]))
            self.end_headers()
            self.wfile.write(b"" if moved else served["content"])

        def log_message(self, *_):
            pass

    def offer(content, status=200, length=None):
        served.update(content=content, status=status, length=length or len(content))
        return f"http://127.0.0.1:{server.server_port}/release.tgz"

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield offer
        server.shutdown()


def test_a_download_with_the_right_checksum_is_installed(tmp_path, archive, serve):
    release = firecracker.install(serve(archive), tmp_path / "to", print, digest(archive).upper())
    assert release.version == "1.15.1"
    assert sorted(path.name for path in (tmp_path / "to").iterdir()) == ["firecracker", "jailer"]
    assert release.jailer.stat().st_mode & 0o7777 == 0o755


def test_without_another_checksum_only_the_official_archive_is_accepted(tmp_path, archive, serve):
    with pytest.raises(DeployError, match=f"{digest(archive)}, not {firecracker.OFFICIAL_SHA256[VERSION]}"):
        firecracker.install(serve(archive), tmp_path / "to", print)
    assert not list((tmp_path / "to").iterdir())


def test_a_failed_download_keeps_what_was_installed(tmp_path, archive, serve, monkeypatch):
    target = write_programs(tmp_path / "to")
    before = {path: path.stat().st_ino for path in target.iterdir()}

    def refused(source, message):
        with pytest.raises(DeployError, match=message):
            firecracker.install(source, target, print, digest(archive))
        assert {path: path.stat().st_ino for path in target.iterdir()} == before

    refused(serve(archive[:-1] + b"!"), "SHA-256")
    refused(serve(archive[:50], length=len(archive)), "Cannot download")
    refused(serve(b"gone", status=404), "answered 404.*--from FILE")
    refused(f"http://127.0.0.1:{free_port()}/release.tgz", "Cannot download")
    refused(str(tmp_path / "missing.tgz"), "not a file")
    monkeypatch.setattr(firecracker, "LIMIT_BYTES", 100)
    refused(serve(archive), "is over")


def test_only_the_two_programs_are_taken_from_an_archive(tmp_path):
    content = archive_of(
        write_programs(tmp_path / "release", suffix=SUFFIX), [tarfile.TarInfo("../../stray")]
    )
    (tmp_path / "copy.tgz").write_bytes(content)
    firecracker.install(str(tmp_path / "copy.tgz"), tmp_path / "deep/to", print, digest(content))
    assert not list(tmp_path.rglob("stray"))


def test_an_archive_of_something_else_is_refused(tmp_path, serve):
    for content in (b"<html>Sign in</html>", archive_of(write_programs(tmp_path / "unnamed"))):
        with pytest.raises(DeployError, match="not the archive of Firecracker"):
            firecracker.install(serve(content), tmp_path / "to", print, digest(content))


def test_a_directory_is_checked_for_its_version(tmp_path):
    with pytest.raises(NotSupported, match="hang after a pause"):
        firecracker.install(str(write_programs(tmp_path / "new", "1.16.1")), tmp_path / "to", print)
    assert not list((tmp_path / "to").iterdir())


def test_the_command_takes_an_unpacked_release(tmp_path):
    source = write_programs(tmp_path / "release", suffix=SUFFIX)
    command = ["-m", "stockade", "firecracker", "install", "--from", source, "--to", tmp_path / "to"]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert str(tmp_path / "to/jailer") in done.stdout


def test_set_up_says_why_and_goes_on_when_the_release_cannot_be_had(tmp_path, serve, monkeypatch):
    monkeypatch.setattr(firecracker.kvm, "objection", lambda: None)
    said = []
    assert firecracker.install_if_useful(serve(b"", status=503), tmp_path, said.append) is None
    assert "will run on QEMU" in said[-1]
    assert "503" in said[-1]


def test_set_up_downloads_only_where_kvm_works_and_only_once(tmp_path, serve, monkeypatch):
    archive = archive_of(write_programs(tmp_path / "release", VERSION, suffix=SUFFIX))
    target, said = tmp_path / "to", []
    monkeypatch.setattr(firecracker.kvm, "objection", lambda: "there is no KVM")
    assert firecracker.install_if_useful(serve(archive), target, said.append, digest(archive)) is None
    assert "there is no KVM" in said[0]
    monkeypatch.setattr(firecracker.kvm, "objection", lambda: None)
    first = firecracker.install_if_useful(serve(archive), target, said.append, digest(archive))
    assert first.version == VERSION
    assert firecracker.install_if_useful(serve(b"", status=500), target, said.append) == first


def test_the_default_is_the_listed_release_that_is_supported_longest():
    assert support.listed_end(VERSION) == max(series.support_ends for series in support.SERIES.values())
    assert len(bytes.fromhex(firecracker.OFFICIAL_SHA256[VERSION])) == 32


def test_an_older_official_archive_can_be_named_but_cannot_stand_in_for_the_default(
    tmp_path, archive, serve, monkeypatch
):
    monkeypatch.setitem(firecracker.OFFICIAL_SHA256, "1.15.1", digest(archive))
    assert firecracker.install(serve(archive), tmp_path / "to", print).version == "1.15.1"
    monkeypatch.setattr(firecracker, "OFFICIAL_URL", serve(archive))
    with pytest.raises(DeployError, match="SHA-256"):
        firecracker.install(serve(archive), tmp_path / "to", print)


def test_set_up_replaces_a_release_past_its_support_and_a_running_hostd_keeps_its_own(
    tmp_path, serve, monkeypatch
):
    monkeypatch.setattr(firecracker.kvm, "objection", lambda: None)
    target, said = write_programs(tmp_path / "to", "1.15.1"), []
    running = firecracker.install_if_useful(serve(b"", status=503), target, said.append)
    assert "1.15.1 is past its support" in said[-1]
    assert running.located() == running

    source = str(write_programs(tmp_path / "new", VERSION))
    assert firecracker.install_if_useful(source, target, said.append).version == VERSION
    kept = running.located()
    assert identify(kept.firecracker.parent) == (kept.firecracker, kept.jailer, "1.15.1")

"""What mmdebstrap asks a named mirror for."""

import http.server
import threading
from pathlib import Path

import pytest

from stockade_guest.images import debian
from stockade_guest.images.programs import ImageBuildError, silent


def test_sources_that_name_one_release_serve_the_newer_one_too(tmp_path):
    written = "deb http://mirror.test/bookworm {0} main\ndeb http://mirror.test/fixes {0}-security main\n"
    (file := tmp_path / "own.list").write_text(written.format(debian.SUITE))
    (scratch := tmp_path / "scratch").mkdir()
    (line,), (copy,) = (
        debian._source_arguments(each, debian.NEWER_SUITE, scratch) for each in (file.read_text(), str(file))
    )
    assert line == Path(copy).read_text() == written.format(debian.NEWER_SUITE)


@pytest.mark.parametrize(
    ("sources", "security"), [("{0}/debian/", "debian-security"), ("{0}/debian {0}/fixes", "fixes")]
)
def test_a_named_mirror_is_asked_for_updates_and_security_fixes(tmp_path, monkeypatch, sources, security):
    asked = set()

    class Empty(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.add(self.path)
            self.send_error(404)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Empty) as mirror:
        threading.Thread(target=mirror.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv(
            "STOCKADE_DEBIAN_SOURCES", sources.format(f"http://127.0.0.1:{mirror.server_port}")
        )
        with pytest.raises(ImageBuildError, match="security archive"):
            debian.extract(["tzdata"], tmp_path / "root", silent)
        mirror.shutdown()
    assert {path for path in asked if path.endswith("InRelease")} == {
        f"/debian/dists/{debian.SUITE}/InRelease",
        f"/debian/dists/{debian.SUITE}-updates/InRelease",
        f"/{security}/dists/{debian.SUITE}-security/InRelease",
    }

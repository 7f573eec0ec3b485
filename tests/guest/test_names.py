"""A clone's name reaches its files, by the quick way only while that is safe."""

import pytest

from stockade_guest.agent.names import NameFiles


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sync", lambda: None)
    (tmp_path / "hosts").write_text("127.0.1.1\tsandbox\n::1\tlocalhost\n")
    made = NameFiles(str(tmp_path))
    made.expect("sbx000")
    return made


def test_the_expected_name_is_written_once_with_a_new_machine_id(files, tmp_path):
    baked = (tmp_path / "machine-id").read_text()
    assert files.write_expected("sbxabc") and not files.write_expected("sbxdef")
    assert (tmp_path / "hostname").read_text() == "sbxabc\n"
    assert (tmp_path / "hosts").read_text() == "::1\tlocalhost\n127.0.1.1\tsbxabc\n"
    own = (tmp_path / "machine-id").read_text()
    assert own != baked and len(bytes.fromhex(own)) == 16 and own.endswith("\n")


@pytest.mark.parametrize("change", ["name", "emptied", "removed", "replaced"])
def test_anything_unexpected_goes_through_the_filesystem(files, tmp_path, change):
    name, hostname = "longer-name" if change == "name" else "sbxabc", tmp_path / "hostname"
    if change in ("removed", "replaced"):
        hostname.unlink()
    if change in ("emptied", "replaced"):
        hostname.write_text("" if change == "emptied" else "sbx000\n")
    assert not files.write_expected(name)
    files.write(name)
    assert hostname.read_text() == f"{name}\n"

"""Folders as archives: what is kept, and that no archive writes outside its target."""

import io
import os
import stat
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.archives import Copied, pack, unpack

FILE, FOLDER, LINK, HARD = tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE


def sample(folder):
    (folder / "empty").mkdir(0o750, parents=True)
    (folder / "locked").mkdir()
    (folder / "README.md").write_text("read me")
    (folder / "locked" / ("é" * 100)).write_bytes(bytes(range(256)) * 8192)
    (folder / os.fsdecode(b"caf\xe9")).touch(0o755)
    (folder / "AGENTS.md").symlink_to("README.md")
    (folder / "dangling").symlink_to("/no/where")
    os.link(folder / "README.md", folder / "same")
    os.mkfifo(folder / "pipe")
    (folder / "locked").chmod(0o555)
    return folder


def listing(folder):
    def describe(path):
        status = path.lstat()
        content = path.read_bytes() if stat.S_ISREG(status.st_mode) else path.is_symlink() and path.readlink()
        return status.st_mode, status.st_mtime_ns, status.st_nlink, content

    return {path.relative_to(folder): describe(path) for path in [folder, *folder.rglob("*")]}


def archive(entries):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as tar:
        for kind, name, target in entries:
            info = tarfile.TarInfo(name)
            info.type, info.linkname, info.mode = kind, target, 0o6777
            tar.addfile(info)
    return io.BytesIO(stream.getvalue())


def test_a_folder_comes_back_the_same(tmp_path):
    packed = b"".join(pack(str(sample(tmp_path / "folder"))))
    assert unpack(io.BytesIO(packed), str(tmp_path / "a/b")) == Copied(7, (2 << 20) + 7)
    assert listing(tmp_path / "a/b") == listing(tmp_path / "folder")
    assert unpack(io.BytesIO(packed), str(tmp_path / "a/b")).files == 7


@pytest.mark.parametrize("keep", [0, 700, 1536, 1 << 20, -1024])
def test_an_archive_that_is_cut_short_fails_and_leaves_no_part_of_a_file(tmp_path, keep):
    packed = b"".join(pack(str(sample(tmp_path / "folder"))))
    with pytest.raises(OSError, match="cannot be unpacked"):
        unpack(io.BytesIO(packed[:keep]), str(tmp_path / "copy"))
    assert {path.stat().st_size for path in (tmp_path / "copy").rglob("locked/*")} <= {2 << 20}


@pytest.mark.parametrize(
    "entries",
    [
        [(FILE, "../out/new", "")],
        [(LINK, "a", "../out"), (FILE, "a/new", "")],
        [(LINK, "a", "../out"), (FOLDER, "a", "")],
        [(FOLDER, "a", ""), (LINK, "a", "../out")],
        [(HARD, "a", "../out/kept")],
        [(LINK, "a", "../out/kept"), (HARD, "b", "a")],
        [(LINK, ".", "out")],
        [(tarfile.CHRTYPE, "device", "")],
    ],
)
def test_a_way_out_is_refused(tmp_path, entries):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/kept").touch()
    before = listing(tmp_path / "out")
    with pytest.raises(OSError, match=r"in the way|cannot be unpacked"):
        unpack(archive(entries), str(tmp_path / "target"))
    assert listing(tmp_path / "out") == before


NAMES = st.sampled_from(["a", "b", "a/b", "a/kept", ".", "..", "../out", "../out/kept", "b/../../out/new"])


@given(st.lists(st.tuples(st.sampled_from([FILE, FOLDER, LINK, HARD]), NAMES, NAMES), max_size=5))
def test_no_archive_changes_anything_outside_or_sets_a_user_id(entries):
    with tempfile.TemporaryDirectory() as name:
        out, target = Path(name, "out"), Path(name, "target")
        out.mkdir()
        (out / "kept").write_text("kept")
        before = listing(out)
        with suppress(OSError):
            unpack(archive(entries), str(target))
        assert listing(out) == before and sorted(os.listdir(name)) == ["out", "target"]
        assert not [path for path in target.rglob("*") if path.lstat().st_mode & 0o6000]


@pytest.mark.parametrize("place", ["first", "after another"])
def test_an_extended_header_of_any_size_is_refused_before_it_is_read(tmp_path, place):
    huge = tarfile.TarInfo("header")
    huge.type, huge.size = tarfile.XHDTYPE, 1 << 30
    before = tarfile.TarInfo("é").tobuf(tarfile.PAX_FORMAT)[:1024] if place != "first" else b""
    with pytest.raises(OSError, match="impossible size"):
        unpack(io.BytesIO(before + huge.tobuf(tarfile.USTAR_FORMAT)), str(tmp_path))

"""Archives become root filesystems without writing outside their root or past the limits."""

import bz2
import gzip
import io
import lzma
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from stockade_gateway.templates.building import copying
from stockade_gateway.templates.building.failure import BuildFailed
from stockade_gateway.templates.building.images import read_archive
from stockade_gateway.templates.building.layers import Workspace
from stockade_gateway.templates.building.reader_process import pack
from stockade_gateway.templates.building.tree import Tree, walk
from stockade_guest.images.packages import take_inventory
from stockade_guest.images.squashfs import unpacking
from tests.templates.samples import directory, entry, hard_link, oci_archive, symlink, tar

LIMIT = 1 << 20


@pytest.fixture
def workspace(tmp_path):
    with Workspace(tmp_path, LIMIT) as opened:
        yield opened


def tree_of(workspace, archive):
    (path := workspace.new_path()).write_bytes(archive)
    return Tree(read_archive(workspace, path).layers)


def repacked(workspace, tree):
    pack(tree, rootfs := workspace.new_path(), LIMIT)
    with unpacking(rootfs) as stream:
        return Tree([workspace.open(stream, "It", is_pipe=True)])


def contents(tree):
    return {
        name[2:]: node.open().read() if node.info.isreg() else node.info.linkname
        for name, node in walk(".", tree.root)
        if not node.info.isdir()
    }


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress, zstandard.compress])
def test_a_root_filesystem_keeps_its_files_owners_modes_and_links(workspace, compress):
    name = "etc/" + "é" * 100 + "\udcff"
    archive = tar(
        entry(
            "./bin/z", b"program", mode=0o4755, uid=70_000, gid=5, pax_headers={"SCHILY.xattr.user.a": "b"}
        ),
        hard_link("bin/a", "./bin/z"),
        symlink("bin/link", "../bin//z"),
        entry(name, b"odd"),
        directory("tmp", mode=0o1777),
        entry("dev/sda", type=tarfile.BLKTYPE),
    )
    tree = repacked(workspace, tree_of(workspace, compress(archive)))
    assert contents(tree) == {"bin/a": b"program", "bin/z": b"program", "bin/link": "../bin//z", name: b"odd"}
    program = tree.find("/bin/link")
    assert program is tree.find("/bin/a")
    assert (program.info.mode, program.info.uid, program.info.gid) == (0o4755, 70_000, 5)
    assert program.info.pax_headers["SCHILY.xattr.user.a"] == "b"
    assert tree.find("tmp").info.mode == 0o1777


def test_layers_hide_and_replace_what_is_below(workspace):
    lower = tar(
        entry("a/gone"), entry("a/kept"), entry("b/old"), entry("usr/lib/x"), symlink("lib", "usr/lib")
    )
    upper = tar(entry("a/.wh.gone"), entry("b/new"), entry("b/.wh..wh..opq"), entry("lib/y"))
    tree = tree_of(workspace, oci_archive([lower, upper]))
    assert sorted(contents(tree)) == ["a/kept", "b/new", "lib", "usr/lib/x", "usr/lib/y"]


def test_links_lead_nowhere_but_into_the_image(workspace, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "private").write_text("the host's")
    archive = tar(
        symlink("absolute", str(outside)),
        symlink("relative", "../" * 20 + str(outside)),
        symlink("peek", str(outside / "private")),
        *(entry(f"{start}/{number}", b"x") for number, start in enumerate(("absolute", "relative", outside))),
    )
    tree = repacked(workspace, tree_of(workspace, archive))
    assert sorted(tree.find(str(outside)).children) == ["0", "1", "2"]
    assert tree.read("peek") is None
    assert [path.name for path in outside.iterdir()] == ["private"]


TWO_FILES = tar(entry("a", b"x" * 600), entry("b"))
SPARSE = {"GNU.sparse.map": "0,1", "GNU.sparse.size": str(1 << 40)}
REFUSED = {
    "leads outside its root": [tar(entry("../escape")), tar(hard_link("a", "../../etc/passwd"))],
    "leads to no file": [tar(hard_link("a", "/etc/passwd"))],
    "not a directory": [tar(symlink("loop", "loop"), entry("loop/a")), tar(entry("a"), entry("a/b"))],
    "not a path that Linux can hold": [tar(entry("x" * 256)), tar(entry("a/" * 300))],
    "past the limit of 1 MiB": [
        gzip.compress(tar(entry("a", bytes(2 * LIMIT)))),
        tar(entry("a", b"x", pax_headers=SPARSE)),
    ],
    "not a whole tar archive": [
        b"",
        b"<html>" * 200,
        TWO_FILES[:700],
        TWO_FILES[:1536] + b"damage" + TWO_FILES[1542:],
        tar(entry("a", pax_headers={"comment": "x" * 500_000})),
    ],
    "cannot be decompressed": [gzip.compress(TWO_FILES)[:-20]],
    "is empty": [tar()],
    "linux/arm64": [oci_archive([TWO_FILES], architecture="arm64")],
    "does not match its digest": [oci_archive([TWO_FILES], User="app").replace(b'"app"', b'"bad"')],
    "not that of an OCI or Docker image": [tar(entry("manifest.json", b"[7]"))],
}


@pytest.mark.parametrize(
    ("complaint", "archive"),
    [(c, archive) for c, many in REFUSED.items() for archive in many],
    ids=lambda value: value[:12] if isinstance(value, str) else "archive",  # gzip stamps the time.
)
def test_a_bad_archive_is_refused_with_its_cause(workspace, complaint, archive):
    with pytest.raises(BuildFailed, match=complaint):
        tree_of(workspace, archive)


paths = st.lists(st.sampled_from(["a", "b", "..", ".", "", ".wh.a", ".wh..wh..opq"]), min_size=1, max_size=3)
names = paths.map("/".join)
entries = st.one_of(
    st.builds(entry, names, st.binary(max_size=3)),
    st.builds(directory, names),
    st.builds(symlink, names, names),
    st.builds(hard_link, names, names),
)


@given(st.lists(st.lists(entries, max_size=4), min_size=1, max_size=3))
def test_any_layers_are_refused_or_packed_faithfully(layers):
    with (
        tempfile.TemporaryDirectory() as path,
        Workspace(Path(path), LIMIT) as workspace,
        suppress(BuildFailed),
    ):
        tree = tree_of(workspace, oci_archive([tar(*layer) for layer in layers]))
        assert contents(repacked(workspace, tree)) == contents(tree)


def test_copy_selects_as_docker_does(workspace):
    files = ["a.txt", "b.txt", "src/m.py", "src/deep/n.py", "cache/x", "cache/keep"]
    extra = [
        entry(".dockerignore", b"cache\n!cache/keep"),
        entry("pack.tgz", gzip.compress(tar(entry("in/side")))),
    ]
    tree = copying.context_tree(
        workspace.open(io.BytesIO(tar(*(entry(f, uid=7) for f in files), *extra)), "It")
    )

    def selected(*patterns, unpack=None):
        return [name for name, _ in copying.select(tree, patterns, "the context", unpack).entries]

    assert selected("*.txt", "no-*") == ["a.txt", "b.txt"]
    assert selected("./src/") == selected("../src") == ["deep", "deep/n.py", "m.py"]
    assert selected("cache") == ["keep"]
    assert (selected("pack.tgz"), selected("pack.tgz", unpack=workspace)) == (["pack.tgz"], ["in", "in/side"])
    assert {node.info.uid for _, node in walk(".", tree.root)} == {0}
    assert selected("no-*") == []
    with pytest.raises(BuildFailed, match="is not in"):
        selected("cache/x")


def test_the_inventory_reads_each_package_managers_records(workspace):
    status = b"Package: libc6\nStatus: install ok installed\nSource: glibc (2.36-9)\nVersion: 2.36-9+b1\n\n"
    status += b"Package: purged\nStatus: deinstall ok config-files\nVersion: 1\n"
    archive = tar(
        entry("usr/lib/os-release", b'ID=debian\nVERSION_ID="12"\n'),
        symlink("etc/os-release", "../usr/lib/os-release"),
        entry("var/lib/dpkg/status", status),
        entry("lib/apk/db/installed", b"P:libssl3\nV:3.1-r0\no:openssl\n"),
        entry(
            "opt/venv/site-packages/A_b-1.dist-info/METADATA", b"Name: A_b\r\nVersion: 1\r\n\r\nName: text"
        ),
        entry("app/node_modules/@s/p/package.json", b'{"name": "@s/p", "version": "2.0.0"}'),
        entry("app/node_modules/broken/package.json", b"{"),
        entry("var/lib/rpm/rpmdb.sqlite"),
    )
    pack(tree_of(workspace, archive), rootfs := workspace.new_path(), LIMIT)
    inventory = take_inventory(rootfs)
    assert (inventory.os, inventory.os_version, inventory.unread) == ("debian", "12", ["rpm"])
    assert [(p.kind, p.source, p.source_version) for p in inventory.packages] == [
        ("apk", "openssl", "3.1-r0"),
        ("deb", "glibc", "2.36-9"),
        ("npm", "@s/p", "2.0.0"),
        ("pypi", "a-b", "1"),
    ]

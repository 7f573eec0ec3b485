"""Runs of pages, the sealed format and the cache, without a daemon."""

import os
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from stockade_protos.snapshot.v1.manifest_pb2 import Manifest
from stockade_protos.snapshot.v1.pager_pb2 import Unlocked
from stockade_services.objects import DirectoryStore
from stockade_snapshotd import pages
from stockade_snapshotd.chunk_cache import ChunkCache
from stockade_snapshotd.cipher import MANIFEST, BundleCipher
from stockade_snapshotd.sealer import Input, Sealer
from stockade_snapshotd.views import PlainView, RecentChunks, SealedBundle, copy_out
from tests.snapshotd.bundles import PAGE, noise, sealed

runs = st.lists(
    st.builds(lambda first, count: range(first, first + count), st.integers(0, 40), st.integers(0, 9))
)
# Stretches of pages that are zero or have one of a few contents, so that two files often share some.
files = st.builds(
    lambda stretches, cut: b"".join(
        (noise(PAGE, kind) if kind else bytes(PAGE)) * n for kind, n in stretches
    )[: -cut or None],
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from([1, 2, 3, 70])), max_size=6),
    st.sampled_from([0, 1, 4000]),
)


def as_set(some_runs):
    return {page for run in some_runs for page in run}


@given(runs, runs)
def test_runs_behave_as_sets_of_pages(first, second):
    first, second = pages.union(first), pages.union(second)
    both, rest = pages.union(first, second), pages.without(first, second)
    assert as_set(both) == as_set(first) | as_set(second)
    assert as_set(rest) == as_set(first) - as_set(second)
    assert pages.union(rest) == rest == pages.from_pairs(pages.to_pairs(rest))
    assert as_set(pages.below(both, 20)) == {page for page in as_set(both) if page < 20}


@settings(max_examples=60)
@given(files, files, st.integers(0, 200), st.integers(0, 200))
def test_any_file_over_any_base_reads_back_exactly(content, base_content, first, count):
    with tempfile.TemporaryDirectory() as name:
        directory, access = Path(name), sealed()
        store, cache = (
            DirectoryStore(directory / "objects", durable=False),
            ChunkCache(directory / "cache", 0),
        )
        (directory / "file").write_bytes(content)
        (directory / "base").write_bytes(base_content)
        file, base = PlainView(directory / "file"), PlainView(directory / "base")
        cipher, everything = BundleCipher(access), [(range(pages.page_count(len(content))), file)]
        Sealer(cipher, Manifest(ref=access.ref), store, cache).write(
            [Input("file", len(content), everything, "base", base)]
        )
        file.close()
        base.close()

        cipher, manifest = BundleCipher.open_manifest(access, store.get(cipher.prefix + MANIFEST))
        unlocked = Unlocked(
            manifest=manifest, salt=cipher.salt, key=access.key, plain_base={"base": str(directory / "base")}
        )
        with SealedBundle(unlocked, store, cache, RecentChunks(2), patience=0) as bundle:
            expected = content[first * PAGE : (first + count) * PAGE].ljust(count * PAGE, b"\0")
            assert bundle.files["file"].read(range(first, first + count)) == expected
            copy_out(bundle.files["file"], directory / "copy")
        assert (directory / "copy").read_bytes() == content


def test_the_cache_keeps_to_its_budget_and_drops_the_least_recently_used(tmp_path):
    cache = ChunkCache(tmp_path, 1000)
    for number in range(10):
        cache.put(f"org/{number}", bytes(100))
        os.utime(tmp_path / f"v1/org/{number}", (number, number))
    assert cache.get("org/0")

    ChunkCache(tmp_path, 1000).put("org/new", bytes(100))

    assert [number for number in range(10) if f"org/{number}" not in cache] == [1, 2]
    assert cache.used_bytes() == 900


def test_a_restart_corrects_the_count_and_obeys_a_smaller_budget(tmp_path):
    for number in range(10):
        ChunkCache(tmp_path, 1000).put(f"org/{number}", bytes(100))
    (tmp_path / "usage").write_bytes(b"")
    cache = ChunkCache(tmp_path, 500)

    cache.recount()
    cache.put("org/new", bytes(100))

    assert 0 < cache.used_bytes() <= 500 and "org/new" in cache

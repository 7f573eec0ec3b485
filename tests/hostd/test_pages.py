"""Finding and moving changed pages, and copying sparse files."""

import mmap
import os
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from stockade_hostd.host import sparse
from stockade_hostd.vmm import pages
from stockade_hostd.vmm.pages import PAGE_BYTES, PageSet
from stockade_hostd.vmm.working_set import WorkingSet

PAGES = 96
numbers = st.sets(st.integers(0, PAGES - 1))


def page_set(chosen):
    return PageSet(sum(1 << number for number in chosen))


@given(numbers)
def test_extents_cover_exactly_the_pages_and_never_touch(chosen):
    extents = list(page_set(chosen).extents())
    covered = [page for at, size in extents for page in range(at // PAGE_BYTES, (at + size) // PAGE_BYTES)]
    assert covered == sorted(chosen)
    assert not {at for at, _ in extents} & {at + size for at, size in extents}
    assert page_set(chosen).size_bytes == len(chosen) * PAGE_BYTES


@given(written=numbers, read=numbers, split=st.integers(1, PAGES - 1))
def test_only_written_pages_are_found_and_a_patch_reproduces_them(written, read, split):
    def mappings(file):
        """In two parts, as a VMM maps the memory on each side of a hole."""
        parts = ((0, split * PAGE_BYTES), (split * PAGE_BYTES, (PAGES - split) * PAGE_BYTES))
        return [mmap.mmap(file.fileno(), size, mmap.MAP_PRIVATE, offset=offset) for offset, size in parts]

    def place(maps, page):
        return (maps[0], page * PAGE_BYTES) if page < split else (maps[1], (page - split) * PAGE_BYTES)

    with tempfile.TemporaryDirectory() as directory:
        memory, patch, pid = Path(directory, "memory"), Path(directory, "patch"), os.getpid()
        memory.write_bytes(b"\x01" * PAGES * PAGE_BYTES)
        with memory.open("rb") as file:
            parent = mappings(file)
            for page in read:
                part, at = place(parent, page)
                assert part[at] == 1
            for page in written:
                part, at = place(parent, page)
                part[at : at + PAGE_BYTES] = bytes([page]) * PAGE_BYTES
            regions = pages.mapped_regions(pid, memory.stat())
            changed = pages.private_pages(pid, regions)
            assert changed == page_set(written)
            pages.copy_out(pid, regions, changed, patch)
            expected = [part[:] for part in parent]
            for part in parent:
                part.close()

            child = mappings(file)
            regions = pages.mapped_regions(pid, memory.stat())
            pages.copy_in(pid, regions, changed, patch)
            assert [part[:] for part in child] == expected
            assert pages.private_pages(pid, regions) == changed
            for part in child:
                part.close()


@given(
    st.lists(st.tuples(st.integers(0, 1 << 20), st.binary(max_size=9) | st.just(bytes(200_000))), max_size=6)
)
def test_a_sparse_copy_is_equal_and_no_larger(writes):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        source = Path(directory, "source")
        with source.open("wb") as file:
            file.truncate(1_100_001)
            for offset, data in writes:
                os.pwrite(file.fileno(), data, offset)
        for copy in (sparse.clone, sparse.compact):
            target = Path(directory, copy.__name__)
            copy(source, target)
            assert target.stat().st_blocks <= source.stat().st_blocks
            assert target.read_bytes() == source.read_bytes()


@given(written=numbers, read=numbers)
def test_a_working_set_is_faulted_in_and_changes_no_content(written, read):
    content, pid = os.urandom(PAGES * PAGE_BYTES), os.getpid()
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        with mmap.mmap(file.fileno(), len(content), mmap.MAP_PRIVATE) as first:
            for page in written:
                first[page * PAGE_BYTES : (page + 1) * PAGE_BYTES] = bytes(PAGE_BYTES)
            assert len([first[page * PAGE_BYTES] for page in read]) == len(read)
            learnt = WorkingSet.of(pid, pages.mapped_regions(pid, os.fstat(file.fileno())))
        with mmap.mmap(file.fileno(), len(content), mmap.MAP_PRIVATE) as second:
            regions = pages.mapped_regions(pid, os.fstat(file.fileno()))
            learnt.fault_in(pid, regions)
            assert pages.private_pages(pid, regions) == page_set(written)
            assert bool(pages.mapped_pages(pid, regions).bits) == bool(read | written)
            assert second[:] == content

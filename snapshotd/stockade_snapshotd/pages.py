"""Sets of pages, held as sorted runs."""

import os
from collections.abc import Iterable, Iterator, Sequence

from stockade_services.files import data_extents, write_at

PAGE = 4096
ZERO_PAGE = bytes(PAGE)

Runs = list[range]


def page_count(size: int) -> int:
    return -(-size // PAGE)


def from_pairs(pairs: Sequence[int]) -> Runs:
    return [range(first, first + count) for first, count in zip(pairs[::2], pairs[1::2], strict=True)]


def to_pairs(runs: Iterable[range]) -> list[int]:
    return [number for run in runs for number in (run.start, len(run))]


def add_page(runs: Runs, page: int) -> None:
    """Add a page that lies after all the others."""
    if runs and runs[-1].stop == page:
        runs[-1] = range(runs[-1].start, page + 1)
    else:
        runs.append(range(page, page + 1))


def union(*sets: Iterable[range]) -> Runs:
    merged: Runs = []
    for run in sorted((run for runs in sets for run in runs if run), key=lambda run: run.start):
        if merged and run.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, run.stop))
        else:
            merged.append(run)
    return merged


def without(runs: Runs, removed: Runs) -> Runs:
    left: Runs = []
    position = 0
    for run in runs:
        start = run.start
        while position < len(removed) and removed[position].start < run.stop:
            cut = removed[position]
            left.append(range(start, cut.start))
            start = max(start, cut.stop)
            if cut.stop > run.stop:
                break
            position += 1
        left.append(range(start, run.stop))
    return [run for run in left if run]


def below(runs: Runs, limit: int) -> Runs:
    return [range(run.start, min(run.stop, limit)) for run in runs if run.start < limit]


def in_pieces(runs: Iterable[range], most: int) -> Iterator[range]:
    for run in runs:
        for start in range(run.start, run.stop, most):
            yield range(start, min(start + most, run.stop))


def data_runs(fd: int) -> Runs:
    """The pages of a file that are not holes."""
    return union(range(start // PAGE, page_count(end)) for start, end in data_extents(fd))


def read_run(fd: int, run: range) -> bytes:
    """Read whole pages. Past the end of the file they are zero."""
    return os.pread(fd, len(run) * PAGE, run.start * PAGE).ljust(len(run) * PAGE, b"\0")


def write_sparse(fd: int, data: bytes, offset: int) -> None:
    """Write into a part of a file that is still a hole, leaving zero pages as holes."""
    filled: Runs = []
    for page in range(page_count(len(data))):
        if not data.startswith(ZERO_PAGE, page * PAGE):
            add_page(filled, page)
    for run in filled:
        write_at(fd, memoryview(data)[run.start * PAGE : run.stop * PAGE], offset + run.start * PAGE)

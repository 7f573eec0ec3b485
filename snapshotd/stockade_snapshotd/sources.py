"""Working out, for a file to be sealed, which pages may differ from its base and where to read each."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, closing

from stockade_protos.snapshot.v1.store_pb2 import Ref, Source
from stockade_services.errors import InvalidArgument
from stockade_snapshotd import pages
from stockade_snapshotd.pager import Pager
from stockade_snapshotd.pages import Runs
from stockade_snapshotd.sealer import Input
from stockade_snapshotd.views import PlainView, View


class Sources:
    """Opens the files of one Save. They stay open until `opened` is closed."""

    def __init__(self, base: Ref, base_files: Mapping[str, View], pager: Pager, opened: ExitStack) -> None:
        self._base_ref = base
        self._base_files = base_files
        self._pager = pager
        self._opened = opened

    def input(self, source: Source) -> Input:
        base = self._base_files.get(source.base_file)
        if source.base_file and base is None:
            raise InvalidArgument(f"The base has no file {source.base_file!r} to compare {source.name} with.")
        file = self._open(source.path)
        parts: list[tuple[Runs, View]]
        if source.restored_from:
            mapped = self._open(source.restored_from)
            changed = pages.union(self._changed(source, file))
            if changed and changed[-1].stop > pages.page_count(min(mapped.size, file.size)):
                raise InvalidArgument(f"The changed pages of {source.name} reach past its end.")
            inherited = pages.without(self._differences(mapped, source.base_file, base), changed)
            size, parts = mapped.size, [(changed, file), (inherited, mapped)]
        elif source.changed_runs:
            size, parts = file.size, [(pages.union(self._changed(source, file)), file)]
        else:
            size, parts = file.size, [(_either_has_data(file, base), file)]
        limit = pages.page_count(size)
        candidates = [(run, view) for runs, view in parts for run in pages.below(runs, limit)]
        candidates.sort(key=lambda candidate: candidate[0].start)
        return Input(source.name, size, candidates, source.base_file, base)

    def _changed(self, source: Source, file: PlainView) -> Runs:
        if len(source.changed_runs) % 2:
            raise InvalidArgument(f"The changed runs of {source.name} are not pairs.")
        return pages.from_pairs(source.changed_runs) or file.data_runs()

    def _differences(self, mapped: PlainView, base_file: str, base: View | None) -> Runs:
        """What the guest inherited from a snapshot is stored again, so that the new one stands alone."""
        if self._pager.serves(mapped.status):
            return self._pager.differences(mapped.status.st_ino, self._base_ref, base_file)
        if isinstance(base, PlainView) and os.path.samestat(base.status, mapped.status):
            return []
        return _either_has_data(mapped, base)

    def _open(self, path: str) -> PlainView:
        check_readable(path)
        return self._opened.enter_context(closing(PlainView(path)))


def check_readable(path: str) -> None:
    if not (os.path.isabs(path) and os.path.isfile(path)):
        raise InvalidArgument(f"{path!r} is not the absolute path of a file on snapshotd's host.")


def _either_has_data(file: View, base: View | None) -> Runs:
    return pages.union(file.data_runs(), base.data_runs() if base else [])

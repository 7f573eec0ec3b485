"""Fetching ahead the chunks that a restore needs first, and learning which those are."""

import threading
from contextlib import suppress

from stockade_services.errors import Corrupt, NotFound, StockadeError
from stockade_services.logs import get_logger
from stockade_snapshotd.views import SealedBundle

RECORDING_SECONDS = 5.0
MAX_BYTES = 32 << 20
log = get_logger()


class WorkingSet:
    """Runs in the background from when a bundle is first served. Its failures only cost time."""

    def __init__(self, bundle: SealedBundle) -> None:
        self._bundle = bundle
        self._chunks = bundle.chunks
        self._seen: dict[int, None] = {}
        self._finished = threading.Event()
        self._writing = threading.Lock()
        self._cancelled = False
        bundle.on_read = self._note
        threading.Thread(target=self._run, name="working set", daemon=True).start()

    def finish(self) -> None:
        """Keep what has been seen so far."""
        self._finished.set()

    def cancel(self) -> None:
        """Once this returns, nothing is written to the store."""
        with self._writing:
            self._cancelled = True
        self._finished.set()

    def _note(self, index: int) -> None:
        self._seen[index] = None

    def _run(self) -> None:
        try:
            recorded = self._recorded()
            guessed = [index for index, place in enumerate(self._chunks.places) if place.hot]
            self._chunks.prefetch(self._within_limit(recorded or guessed))
            if not recorded:
                self._finished.wait(RECORDING_SECONDS)
                self._record()
        except StockadeError as error:
            log.info("working set not fetched or not recorded", code=error.code)
        finally:
            self._bundle.on_read = None

    def _recorded(self) -> list[int]:
        cipher = self._chunks.cipher
        with suppress(NotFound, Corrupt):
            return cipher.open_working_set(self._chunks.store.get(cipher.working_set_key))
        return []

    def _record(self) -> None:
        cipher = self._chunks.cipher
        with self._writing:
            if self._seen and not self._cancelled:
                sealed = cipher.seal_working_set(self._within_limit(list(self._seen.copy())))
                self._chunks.store.put(cipher.working_set_key, sealed)

    def _within_limit(self, indexes: list[int]) -> list[int]:
        total = 0
        return [i for i in indexes if (total := total + self._chunks.places[i].length) <= MAX_BYTES]

"""Keeps an eviction from overlapping the calls that would put back what it removes."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from stockade_protos.snapshot.v1.store_pb2 import KIND_BAKE, KIND_BLOB, KIND_GENERATION, Ref
from stockade_services.errors import NotFound, Unavailable
from stockade_snapshotd.refs import describe, prefix_of, scope_of

# Longer than the deadline of any call that may still be on its way with the key.
_REFUSAL_SECONDS = 3600.0
_WAIT_SECONDS = 20.0


class Activity:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._in_use: Counter[str] = Counter()
        self._evicting: list[str] = []
        self._refused_until: dict[str, float] = {}

    @contextmanager
    def using(self, ref: Ref) -> Iterator[None]:
        prefix = prefix_of(ref)
        with self._changed:
            scopes = (prefix[: end + 1] for end, character in enumerate(prefix) if character == "/")
            if any(scope in self._refused_until for scope in scopes):
                raise NotFound(f"The {describe(ref)} has been deleted.")
            self._changed.wait_for(lambda: not prefix.startswith(tuple(self._evicting)))
            self._in_use[prefix] += 1
        try:
            yield
        finally:
            with self._changed:
                self._in_use -= Counter([prefix])
                self._changed.notify_all()

    @contextmanager
    def evicting(self, ref: Ref) -> Iterator[None]:
        scope, now = scope_of(ref), time.monotonic()
        with self._changed:
            while self._refused_until and next(iter(self._refused_until.values())) < now:
                del self._refused_until[next(iter(self._refused_until))]
            # Ids that derive from content may come back. No other does.
            if ref.kind not in (KIND_GENERATION, KIND_BAKE, KIND_BLOB):
                self._refused_until.setdefault(scope, now + _REFUSAL_SECONDS)
            self._evicting.append(scope)
        try:
            with self._changed:
                if not self._changed.wait_for(
                    lambda: not any(prefix.startswith(scope) for prefix in self._in_use), _WAIT_SECONDS
                ):
                    raise Unavailable("What is to be removed is still being saved or opened. Retry later.")
            yield
        finally:
            with self._changed:
                self._evicting.remove(scope)
                self._changed.notify_all()

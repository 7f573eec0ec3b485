"""From a wake to the first answer with snapshotd's cache empty, over one with the image in it.

This empties the host's cache of snapshots, so other sandboxes' next wakes are cold too.
"""

from functools import partial

import grpc

from stockade_deploy.bench.figure import Bench, Figure, Series, Target, alternate, ratio
from stockade_deploy.bench.user import answer, running
from stockade_protos.snapshot.v1 import store_pb2
from stockade_protos.snapshot.v1.store_pb2_grpc import StoreServiceStub

_CALL_SECONDS = 120


def measure(bench: Bench) -> Figure:
    with grpc.insecure_channel(bench.home.address("snapshotd")) as channel:
        store = StoreServiceStub(channel)

        def wake(series: Series, *, cold: bool) -> None:
            with running(bench) as sandbox:
                answer(sandbox, "head -c 16M /dev/urandom > /dev/shm/dirty")
                sandbox.hibernate()
                if cold:
                    store.DropCache(store_pb2.DropCacheRequest(), timeout=_CALL_SECONDS)
                with series.timing():
                    sandbox.wake()
                    answer(sandbox)

        cold, warm = alternate(bench.share(5), partial(wake, cold=True), partial(wake, cold=False))
        kind = store.Status(store_pb2.StatusRequest(), timeout=_CALL_SECONDS).store_kind
    values = {
        "store": kind,
        "cold_ms": cold.summary(),
        "warm_ms": warm.summary(),
        "ratio": ratio(cold.median, warm.median),
    }
    # The target is for S3. A directory would meet it too easily.
    return Figure(values, [Target("ratio", 2)] if kind == "s3" else [])

"""The rate of a large transfer through the SDK, over that of the bare channel to the agent."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from stockade_deploy.bench.bare import bare_vmm
from stockade_deploy.bench.figure import Bench, Figure, Series, Target, ratio
from stockade_deploy.bench.user import running
from stockade_deploy.bench.watching import daemon_memory_mib
from stockade_deploy.errors import DeployError

_PATH = "/tmp/bench"


def measure(bench: Bench) -> Figure:
    mib = 4 if bench.quick else 256
    up, bare_up, down, bare_down = Series(), Series(), Series(), Series()
    with tempfile.NamedTemporaryFile() as file, bare_vmm(bench) as bare:
        for _ in range(mib):
            file.write(os.urandom(1 << 20))
        file.flush()

        def download() -> int:
            with sandbox.files.stream(_PATH) as chunks:
                return sum(map(len, chunks))

        with _memory_growth(bench) as growth:
            for _ in range(bench.share(10)):
                with running(bench) as sandbox:
                    with up.timing():
                        sandbox.files.upload(file.name, _PATH)
                    _time_download(down, download, mib)
                with bare.guest() as guest:
                    with bare_up.timing():
                        guest.write(_PATH, Path(file.name))
                    _time_download(bare_down, lambda: guest.read(_PATH), mib)
    rates = {"upload": up, "bare_upload": bare_up, "download": down, "bare_download": bare_down}
    values = {
        "size_mib": mib,
        "mib_per_second": {name: round(mib * 1000 / series.median, 1) for name, series in rates.items()},
        "upload_ratio": ratio(bare_up.median, up.median),
        "download_ratio": ratio(bare_down.median, down.median),
        "memory_growth_mib": growth,
        "most_growth_mib": max(growth.values()),
    }
    # Flat: no process grows by a quarter of the file.
    flat = Target("most_growth_mib", 64)
    return Figure(
        values, [Target("upload_ratio", at_least=0.7), Target("download_ratio", at_least=0.8), flat]
    )


def _time_download(series: Series, download: Callable[[], int], mib: int) -> None:
    with series.timing():
        size = download()
    if size != mib << 20:
        raise DeployError(f"A download gave {size} bytes of {mib << 20}.")


@contextmanager
def _memory_growth(bench: Bench) -> Iterator[dict[str, float]]:
    """The most by which the client, the gateway and hostd grow meanwhile, read ten times a second."""

    def read() -> dict[str, float]:
        daemons = {
            name: size for name, size in daemon_memory_mib(bench).items() if name in ("gateway", "hostd")
        }
        return daemons | {"client": psutil.Process().memory_info().rss / 2**20}

    def follow() -> None:
        while not done.wait(0.1):
            for name, size in read().items():
                growth[name] = max(growth[name], round(size - before[name], 1))

    before, done = read(), threading.Event()
    growth = dict.fromkeys(before, 0.0)
    follower = threading.Thread(target=follow)
    follower.start()
    try:
        yield growth
    finally:
        done.set()
        follower.join()

"""Root filesystems are SquashFS, made from and turned back into tar streams: never mounted or unpacked."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from stockade_guest.images.programs import ImageBuildError, find


@contextmanager
def packing(rootfs: Path, compressor: str = "lz4") -> Iterator[IO[bytes]]:
    """Yield a pipe; the tar archive written to it becomes `rootfs`."""
    # LZ4 in small blocks, because a guest decompresses a whole block for each first read of a file.
    # Its high-compression mode would add up to a minute to each build.
    command = [find("tar2sqfs"), "--quiet", "--force", f"--compressor={compressor}", "--block-size=32768"]
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen([*command, rootfs], stdin=subprocess.PIPE, stderr=errors)
        assert process.stdin
        try:
            with suppress(BrokenPipeError), process.stdin:  # Its own message says why it stopped reading.
                yield process.stdin
        except BaseException:
            process.kill()
            raise
        finally:
            process.wait()
        _check(process, errors)


@contextmanager
def unpacking(rootfs: Path) -> Iterator[IO[bytes]]:
    """Yield `rootfs` as a tar stream."""
    command = [find("sqfs2tar"), "--root-becomes=.", str(rootfs)]
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        assert process.stdout
        yield process.stdout
        while process.stdout.read(1 << 20):
            pass
        process.wait()
        _check(process, errors)


def _check(process: "subprocess.Popen[bytes]", errors: IO[bytes]) -> None:
    if process.returncode:
        errors.seek(0)
        said = errors.read()[-1000:].decode(errors="replace").strip()
        raise ImageBuildError(f"The root filesystem could not be converted: {said}")

"""Tenants' archives are read in a child that has no keys, no network, and only so much memory and time."""

import json
import lzma
import os
import signal
import socket
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from stockade_gateway.templates.building.failure import BuildFailed
from stockade_gateway.templates.building.reader import reading
from stockade_gateway.templates.settings import Settings
from tests.templates.samples import entry, tar

PROBE = """
import json, os, socket, sys
from pathlib import Path
from stockade_gateway.templates.building.reader_process import confine

work, key, listener = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
if sys.argv[4] == "confined":
    confine(work, 512, 60)
attempts = {
    "write in its directory": lambda: (work / "own").write_text("own"),
    "read the key": key.read_bytes,
    "list the key's directory": lambda: os.listdir(key.parent),
    "change the key's mode": lambda: key.chmod(0o600),
    "write beside the key": lambda: key.with_name("new").write_text("new"),
    "link to the key": lambda: os.link(key, work / "hard"),
    "point to the key": lambda: os.symlink(key, work / "soft"),
    "read its parent's environment": Path(f"/proc/{os.getppid()}/environ").read_bytes,
    "connect to a socket": lambda: socket.socket(socket.AF_UNIX).connect(listener),
    "leave its process group": os.setsid,
    "take a gigabyte": lambda: bytes(1 << 30),
}
def succeeds(attempt):
    try:
        attempt()
    except (PermissionError, MemoryError):
        return False
    except OSError as error:
        assert error.errno == 18, error  # Landlock refuses a link between directories as EXDEV.
        return False
    return True
print(json.dumps({name: succeeds(attempt) for name, attempt in attempts.items()}))
"""


@pytest.mark.parametrize("state", ["confined", "free"])
def test_the_child_reaches_only_its_own_directory(tmp_path, state):
    (work := tmp_path / "work").mkdir()
    (key := tmp_path / "root.key").write_text("a stand-in")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := str(tmp_path / "s"))
        listener.listen()
        done = json.loads(subprocess.check_output([sys.executable, "-c", PROBE, work, key, address, state]))
    allowed = [name for name, succeeded in done.items() if succeeded]
    assert allowed == (["write in its directory"] if state == "confined" else list(done))


async def test_it_reads_and_packs_an_image_with_none_of_the_gateways_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a stand-in")
    (archive := tmp_path / "archive").write_bytes(tar(entry("etc/os-release", b"ID=debian\n")))
    async with reading(tmp_path, Settings()) as reader:
        image = await reader.read_archive(archive)
        process = Path(f"/proc/{reader._child.pid}")
        assert b"stand-in" not in (process / "environ").read_bytes()
        status = dict(line.split(":\t", 1) for line in (process / "status").read_text().splitlines())
        assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapPrm"], 16)) == ("2", "1", 0)
        assert await reader.finish(image.layers, "nobody", "/", tmp_path / "rootfs") == "user 'nobody'"
        assert await reader.finish(image.layers, "root", "/", tmp_path / "rootfs") == ""
        assert (await reader.take_inventory(tmp_path / "rootfs")).os == "debian"
    assert not process.exists()


async def test_it_can_load_what_decodes_a_dockerignore(tmp_path):
    files = tar(entry(".dockerignore", "café\n".encode("cp1252")), entry("café", b""), entry("kept", b""))
    (context := tmp_path / "context").write_bytes(files)
    async with reading(tmp_path, Settings()) as reader:
        await reader.read_context(context)
        assert (await reader.select(None, ["kept"], "it", unpack=False)).is_one_file
        with pytest.raises(BuildFailed, match="is not in it"):
            await reader.select(None, ["café"], "it", unpack=False)


async def test_an_archive_that_needs_too_much_memory_fails_its_build(tmp_path):
    """An xz header names the size of the dictionary that its reader must allocate."""
    packed = bytearray(lzma.compress(tar(entry("etc/a", b"a"))))
    packed[16] = 36  # 1 GiB
    packed[20:24] = zlib.crc32(packed[12:20]).to_bytes(4, "little")
    (archive := tmp_path / "archive").write_bytes(packed)
    with pytest.raises(BuildFailed, match="512 MiB of memory"):
        async with reading(tmp_path, Settings(archive_memory_mb=512)) as reader:
            await reader.read_archive(archive)


@pytest.mark.parametrize(("fate", "said"), [(signal.SIGSTOP, "over 1 seconds"), (signal.SIGKILL, "damaged")])
async def test_a_child_that_hangs_or_dies_fails_its_build_and_is_gone(tmp_path, fate, said):
    with pytest.raises(BuildFailed, match=said):
        async with reading(tmp_path, Settings(archive_seconds=1)) as reader:
            os.kill(reader._child.pid, fate)
            await reader.read_archive(tmp_path / "archive")
    assert reader._child.returncode == -signal.SIGKILL


def test_the_gateway_itself_loads_no_reader_of_archives():
    loaded = "import sys, stockade_gateway.wiring.daemon; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", loaded], text=True).split()
    building = {name.rpartition(".")[2] for name in modules if ".templates.building." in name}
    assert "reader" in building and not building & {"layers", "tree", "images", "copying", "reader_process"}

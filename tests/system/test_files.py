"""Files in real guests, through the SDK."""

import hashlib
import itertools
import os
import random
import time
import tracemalloc

import pytest

from stockade import Conflict, DiskFull, InvalidRequest, NotFound, StockadeError
from stockade_guest.agent import wire
from tests.client.test_archives import listing, sample
from tests.harness.programs import eventually

MIB = 1 << 20


@pytest.mark.parametrize("size", [0, 20_000, 4 * MIB + 1])
def test_an_upload_is_exactly_what_the_guest_sees(shared_sandbox, size):
    data = random.Random(size).randbytes(size)
    assert shared_sandbox.files.write(f"sizes/{size}", data) == size
    assert shared_sandbox.exec(["md5sum", f"sizes/{size}"]).stdout.split()[0] == hashlib.md5(data).hexdigest()
    assert shared_sandbox.files.read(f"sizes/{size}") == data


def test_a_folder_makes_the_round_trip_with_links_modes_and_times(stack, shared_sandbox, tmp_path):
    folder, files = sample(tmp_path / "folder"), shared_sandbox.files
    assert files.upload(folder, "new/p") == files.download("~/new/p", tmp_path / "back") > MIB
    assert listing(tmp_path / "back") == listing(folder)
    assert shared_sandbox.exec("find new ! -user user; cat new/p/AGENTS.md").stdout == "read me"
    for name in ("sandbox.folder_written", "sandbox.folder_read"):
        assert stack.wait_for_event(name, resource=shared_sandbox.id)["details"]["bytes"] > MIB
    with pytest.raises(Conflict, match=r"README\.md"):
        files.upload(folder, "new/p/README.md")


def test_a_file_keeps_its_mode_and_time(shared_sandbox, tmp_path):
    (tmp_path / "there").touch(0o640)
    os.utime(tmp_path / "there", ns=(0, 10**18 + 1))
    shared_sandbox.files.upload(tmp_path / "there", "dated")
    shared_sandbox.files.download("dated", tmp_path / "back")
    status = (tmp_path / "back").stat()
    assert (status.st_mode & 0o777, status.st_mtime_ns) == (0o640, 10**18 + 1)


def test_a_file_that_looks_like_the_channel_is_only_data(shared_sandbox):
    data = (wire.MARKER + b"0123456789abcdef" + wire.encode(wire.CLOSE, 1)) * 50
    shared_sandbox.files.write("lookalike", data)
    assert shared_sandbox.files.read("lookalike") == data


def test_a_full_disk_fails_loudly_and_keeps_the_old_file(sandbox):
    sandbox.files.write("kept/data", "old")
    free = "$(( $(stat -f -c '%f * %S' /) - 20 * 1024 * 1024 ))"
    sandbox.exec(
        f"fallocate -l {free} /filler; head -c 64M /dev/zero >/rest; truncate -s -1M /filler", user="root"
    )
    with pytest.raises(DiskFull, match="/home/user/kept/data"):
        sandbox.files.write("kept/data", bytes(8 * MIB))
    assert [entry.name for entry in sandbox.files.list("kept")] == ["data"]
    assert sandbox.files.read("kept/data") == b"old"


def test_an_upload_that_breaks_off_changes_nothing(stack, shared_sandbox):
    shared_sandbox.files.write("broken/data", "old")

    def chunks():
        yield bytes(MIB)
        eventually(lambda: len(shared_sandbox.files.list("broken")) == 2, "the upload to be under way")
        raise InterruptedError

    with pytest.raises((InterruptedError, StockadeError)):
        shared_sandbox.files.write("broken/data", chunks())
    eventually(lambda: len(shared_sandbox.files.list("broken")) == 1, "the partial file to go")
    assert shared_sandbox.files.read("broken/data") == b"old"


@pytest.mark.parametrize("mib", [24, pytest.param(1024, marks=[pytest.mark.soak, pytest.mark.timeout(1500)])])
def test_a_large_file_makes_the_round_trip_in_flat_memory(new_sandbox, tmp_path, mib):
    sandbox = new_sandbox(ttl_seconds=1500)
    source, copy = tmp_path / "source", tmp_path / "copy"
    with source.open("wb") as file:
        file.writelines(random.Random(n).randbytes(MIB) for n in range(mib))
    tracemalloc.start()
    try:
        with source.open("rb") as file:
            sandbox.files.write("large", file)
        sandbox.files.download("large", copy)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    with source.open("rb") as sent, copy.open("rb") as received:
        assert hashlib.file_digest(sent, "md5").digest() == hashlib.file_digest(received, "md5").digest()
    source.unlink()
    copy.unlink()
    assert peak < 8 * MIB


@pytest.mark.parametrize("seconds", [1, pytest.param(130, marks=pytest.mark.soak)])
def test_a_slow_but_moving_upload_completes(shared_sandbox, seconds):
    def chunks():
        for _ in range(10):
            time.sleep(seconds / 10)
            yield b"slow"

    shared_sandbox.files.write("slow", chunks())
    assert shared_sandbox.files.read("slow") == b"slow" * 10


def test_the_user_can_edit_an_upload_and_a_replacement_keeps_mode_and_links(shared_sandbox):
    shared_sandbox.files.write("/job/deep/run.sh", "echo one", mode=0o750)
    shared_sandbox.exec("cd /job/deep && echo >>run.sh && ln -s run.sh link && touch ../new").check()
    shared_sandbox.files.write("/job/deep/link", "echo two")
    assert shared_sandbox.exec("/job/deep/run.sh").stdout == "two\n"
    assert shared_sandbox.files.stat("/job/deep/link").symlink_target == "/job/deep/run.sh"


def test_list_stat_move_and_remove(shared_sandbox):
    files, odd = shared_sandbox.files, "naïve 'name' $(x)\n.txt"
    files.write(f"~/tree/b/{odd}", "12345")
    files.mkdir("tree/a", user="user")
    shared_sandbox.exec(r"touch tree/$'c\xff'").check()
    assert [entry.name for entry in files.list("tree", depth=2)] == ["a", "b", odd, "c\ufffd"]
    moved = files.move(f"tree/b/{odd}", "tree/new/place")
    assert (moved.path, moved.size, moved.owner, moved.mode) == (
        "/home/user/tree/new/place",
        5,
        "user",
        "0644",
    )
    with pytest.raises(Conflict):
        files.remove("tree")
    files.remove("tree", recursive=True)
    with pytest.raises(NotFound, match="/home/user/tree"):
        files.stat("tree")


def test_a_directory_of_the_image_can_be_moved(shared_sandbox):
    before = [(entry.name, entry.owner, entry.mode) for entry in shared_sandbox.files.list("/etc/skel")]
    shared_sandbox.files.move("/etc/skel", "/etc/moved")
    assert before == [
        (entry.name, entry.owner, entry.mode) for entry in shared_sandbox.files.list("/etc/moved")
    ]
    assert before and not shared_sandbox.exec("test -e /etc/skel").ok


@pytest.mark.parametrize("path", ["/etc", "/dev/zero", "/etc/passwd/below", "x" * 300, "x/" * 3000])
def test_what_is_not_a_file_is_refused_both_ways(shared_sandbox, path):
    with pytest.raises(InvalidRequest):
        shared_sandbox.files.read(path)
    with pytest.raises(InvalidRequest):
        shared_sandbox.files.write(path, "x")


def test_a_watch_sees_uploads_commands_and_new_directories(shared_sandbox):
    shared_sandbox.files.mkdir("watched")
    with shared_sandbox.files.watch("watched", recursive=True) as changes:
        shared_sandbox.files.write("watched/upload", "x")
        shared_sandbox.exec("cd watched && mkdir -p a/b && echo x >a/b/deep && rm upload").check()
        seen = [(each.type, each.name) for each in itertools.takewhile(lambda c: c.type != "remove", changes)]
    assert seen[:3] == [("create", "upload"), ("chmod", "upload"), ("write", "upload")]
    assert {("create", "a/b"), ("write", "a/b/deep")} <= set(seen)


def test_transfers_are_recorded_by_size_alone(stack, sandbox):
    sandbox.files.write("private-name", "private text")
    sandbox.files.read("private-name")
    for name in ("sandbox.file_written", "sandbox.file_read"):
        event = stack.wait_for_event(name, resource=sandbox.id)
        assert event["details"] == {"bytes": 12} and "private" not in str(event)

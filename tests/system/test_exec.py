"""Commands in real guests, through the SDK."""

import hashlib
import re
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from stockade import Conflict, InvalidRequest, NotFound
from tests.harness.programs import eventually

MIB = 1 << 20


def running(sandbox, marker):
    """How many processes have exactly this as their first argument."""
    listing = sandbox.exec("cat /proc/[0-9]*/cmdline").stdout.split("\0")
    return listing.count(marker)


def read_until(stream, wanted):
    seen = ""
    for piece in stream:
        seen += piece.text
        if wanted in seen:
            return seen
    raise AssertionError(f"{wanted!r} never came in {seen!r}")


def test_a_command_gets_its_environment_directory_user_and_input(shared_sandbox):
    result = shared_sandbox.exec(
        'echo "$GREETING $PWD $USER $HOME $EUID"; cat >/dev/stderr; exit 7',
        env={"GREETING": "hé $(llo)"},
        cwd="/etc",
        user="root",
        stdin="typed",
    )
    assert (result.stdout, result.stderr, result.exit_code) == ("hé $(llo) /etc root /root 0\n", "typed", 7)


def test_the_default_user_has_no_privilege_left_from_the_agent(shared_sandbox):
    status = shared_sandbox.exec("cat /proc/self/status; echo ok >/dev/stdout; pwd").check().stdout
    assert re.search(r"Uid:(\s+1000){4}\nGid:(\s+1000){4}\n", status)
    assert re.search(r"CapPrm:\s+0+\n", status) and re.search(r"SigIgn:\s+\w+0{7}\n", status)
    assert status.endswith("ok\n/home/user\n")
    assert shared_sandbox.exec(["ls", "/proc/self/fd"]).stdout.split() == ["0", "1", "2", "3"]


@pytest.mark.parametrize(
    ("command", "options", "named"),
    [
        ("true", {"cwd": "/no/where"}, "/no/where"),
        ("true", {"user": "nobody-here"}, "nobody-here"),
        (["no-such-program"], {}, "no-such-program"),
        (["echo", "x" * 200_000], {}, "128 KiB"),
        ("echo " + "x" * (3 << 20), {}, "2 MiB"),
        ("true", {"env": {"A=B": "c"}}, "="),
    ],
    ids=["cwd", "user", "program", "argument", "line", "variable"],
)
def test_a_command_that_cannot_start_says_why(shared_sandbox, command, options, named):
    with pytest.raises(InvalidRequest, match=named):
        shared_sandbox.exec(command, **options)


def test_a_command_of_a_mebibyte_runs_and_can_be_listed(shared_sandbox):
    words = [letter * (64 << 10) for letter in "abcdefghijklmnop"]
    assert shared_sandbox.exec(["printf", "%s", *words]).stdout == "".join(words)
    text = "é'$1\\" * 30_000
    assert shared_sandbox.exec(f"cat <<'END'\n{text}\nEND\necho $#").stdout == f"{text}\n0\n"
    process = shared_sandbox.start(["sh", "-c", "sleep 300", *words])
    assert process.refresh().argv[-2:] == ["m" * 256, "..."]
    process.kill()


def test_a_character_split_over_two_chunks_is_exact(shared_sandbox):
    command = r"printf '\xf0\x9f'; sleep 0.1; printf '\x90\xbc'"
    with shared_sandbox.stream(command) as stream:
        pieces = list(stream)
    assert [piece.data for piece in pieces] == [b"\xf0\x9f", b"\x90\xbc"]
    assert "".join(piece.text for piece in pieces) == "🐼"
    assert shared_sandbox.exec(command).stdout == "🐼"


def test_every_byte_comes_back_and_text_never_raises(shared_sandbox):
    result = shared_sandbox.exec("cat", stdin=bytes(range(256)))
    assert result.stdout_bytes == bytes(range(256))
    assert result.stdout.startswith("\0\1\2") and result.stdout.endswith("\ufffd")


def test_a_background_child_that_keeps_stdout_neither_blocks_nor_dies(shared_sandbox):
    result = shared_sandbox.exec("sleep 600 & (sleep 1; echo late; touch /tmp/outlived) & echo hi")
    assert (result.stdout, result.exit_code) == ("hi\n", 0)
    eventually(lambda: shared_sandbox.exec("test -e /tmp/outlived").ok, "the child to write and live on")
    assert running(shared_sandbox, "600") == 1


def test_a_timeout_kills_the_whole_tree_and_nothing_else(shared_sandbox):
    shared_sandbox.exec("setsid sleep 299 >/dev/null 2>&1 &")
    result = shared_sandbox.exec("(setsid sleep 300 &); echo begun; sleep 300 | cat", timeout=2)
    assert (result.timed_out, result.oom_killed, result.stdout) == (True, False, "begun\n")
    assert (running(shared_sandbox, "300"), running(shared_sandbox, "299")) == (0, 1)


def test_stdin_is_closed_unless_it_is_asked_for(shared_sandbox):
    assert shared_sandbox.exec("cat").ok
    with pytest.raises(Conflict, match="closed"):
        shared_sandbox.start("sleep 20").write("x")
    cat = shared_sandbox.start("cat", keep_stdin_open=True)
    with cat.output() as stream:
        cat.write("later\n")
        read_until(stream, "later\n")
    assert cat.refresh().running
    cat.close_stdin()
    assert cat.wait().ok


def test_more_input_than_a_pipe_holds_arrives_whole_or_is_ignored(shared_sandbox):
    data = bytes(range(256)) * 4096
    assert shared_sandbox.exec("md5sum", stdin=data).stdout.split()[0] == hashlib.md5(data).hexdigest()
    assert shared_sandbox.exec("true", stdin=data).ok


@pytest.mark.parametrize("away", [0.5, pytest.param(180, marks=pytest.mark.soak)])
def test_a_background_command_can_be_found_again(stack, shared_sandbox, away):
    with stack.client_for(stack.access.api_key) as first:
        ticker = "trap 'exit 42' TERM; for ((i = 0; ; i++)); do echo $i; sleep 0.2; done"
        process_id = first.sandboxes.get(shared_sandbox.id).start(ticker).id
    time.sleep(away)
    process = shared_sandbox.process(process_id)
    with process.output() as stream:
        first_piece = next(iter(stream))
    with process.output(first_piece.offset) as stream:
        pieces = iter(stream)
        text = first_piece.text + next(pieces).text
        process.signal("SIGTERM")
        text += "".join(piece.text for piece in pieces if piece.stream == "stdout")
    assert text.split() == [str(i) for i in range(len(text.split()))]
    assert stream.exit.exit_code == process.refresh().exit.exit_code == 42
    with pytest.raises(NotFound):
        process.signal("SIGTERM")


def test_output_that_nobody_reads_keeps_its_end_and_says_so(shared_sandbox):
    process = shared_sandbox.start("head -c 3M /dev/zero; echo end")
    eventually(lambda: not process.refresh().running, "the command to end unread")
    result = process.wait()
    assert result.truncated and result.stdout.endswith("end\n")
    assert MIB // 2 < len(result.stdout_bytes) <= MIB


@pytest.mark.parametrize("mib", [48, pytest.param(1024, marks=[pytest.mark.soak, pytest.mark.timeout(1500)])])
def test_a_slow_reader_holds_the_command_back_and_loses_nothing(stack, new_sandbox, mib):
    sandbox = new_sandbox(ttl_seconds=1500)
    daemons = [psutil.Process(stack.pid(name)) for name in ("hostd", "gateway")]

    def memory():
        agent = re.search(r"VmRSS:\s+(\d+)", sandbox.files.read_text("/proc/1/status"))
        return [int(agent[1]) << 10, *(daemon.memory_info().rss for daemon in daemons)]

    def written():
        return re.search(r"wchar: (\d+)", sandbox.files.read_text(f"/proc/{pid}/io"))[1]

    def stalled():
        before = written()
        time.sleep(0.7)
        return written() == before and int(before)

    before = memory()
    with sandbox.stream(["head", "-c", f"{mib}M", "/dev/zero"]) as stream:
        pieces = iter(stream)
        received = len(next(pieces).data)
        (pid,) = (process.info.pid for process in sandbox.processes())
        assert eventually(stalled, "the command to be held back") < 40 * MIB
        assert sandbox.exec("echo answered").stdout == "answered\n"
        received += sum(len(piece.data) for piece in pieces)
    assert received == mib * MIB and stream.exit.ok
    grown = [now - then for now, then in zip(memory(), before, strict=True)]
    assert grown[0] < 8 * MIB and max(grown) < 40 * MIB


def test_running_out_of_memory_is_reported_and_survived(stack, sandbox):
    result = sandbox.exec("python -S -c 'b\"x\" * (1 << 30)'; exit $?", timeout=120)
    assert (result.oom_killed, result.exit_code) == (True, 137)
    assert stack.wait_for_event("sandbox.exec", resource=sandbox.id)["outcome"]["reason"] == "out_of_memory"
    killed = sandbox.exec("kill -9 $$")
    assert (killed.oom_killed, killed.signal) == (False, 9)


def test_a_terminal_has_a_size_job_control_and_echo(shared_sandbox):
    shell = shared_sandbox.start(["bash", "--norc"], pty=(100, 30))
    with shell.output() as stream:
        pieces = iter(stream)
        shell.write("stty size\n")
        assert "stty size" in read_until(pieces, "30 100")
        shell.resize(132, 43)
        shell.write("sh -c 'stty size; exec sleep 500'\n")
        read_until(pieces, "43 132")
        shell.write("\x03")
        read_until(pieces, "$ ")
        shell.write("exit $?\n")
        list(pieces)
    assert stream.exit.exit_code == 130


def test_commands_at_once_keep_their_own_output(shared_sandbox):
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda n: shared_sandbox.exec(["echo", str(n)]).stdout, range(16))
    assert list(results) == [f"{n}\n" for n in range(16)]


def test_the_agent_survives_root_killing_everything(sandbox):
    sandbox.exec("kill -9 1; kill -STOP 1; kill -INT 1; kill -9 -1", user="root")
    assert sandbox.exec("echo alive").stdout == "alive\n"


def test_each_command_has_one_opening_and_one_closing_record(stack, sandbox):
    sandbox.exec("exit 3")
    sandbox.start("exit 4").wait()
    eventually(lambda: len(stack.events(resource=sandbox.id, event="sandbox.exec")) == 2, "two records")
    with pytest.raises(InvalidRequest):
        sandbox.exec("true", user="nobody-here")
    sandbox.start("sleep 600")
    sandbox.delete()
    stack.wait_for_event("sandbox.destroyed", resource=sandbox.id)
    opened = stack.events(resource=sandbox.id, event="sandbox.exec_started")
    closed = stack.events(resource=sandbox.id, event="sandbox.exec")
    assert [each["details"]["process_id"] for each in opened] == [
        each["details"]["process_id"] for each in closed
    ]
    assert [(each["outcome"]["status"], each["outcome"].get("exit_code")) for each in closed] == [
        ("completed", 3),
        ("completed", 4),
        ("failed", None),
        ("failed", None),
    ]

import json
import os
import pty
import subprocess
import sys

from stockade import AsyncClient


def test_run_passes_on_output_arguments_and_the_exit_code_then_deletes(stack, tmp_path):
    script = tmp_path / "-my job's.py"
    script.write_text("import sys\nprint(sys.argv[1:], input())\nsys.exit('no')\n")
    done = stack.cli("run", script, "-i", "-m", "test=run", "--", "a b", "--home", input="typed\n")
    assert (done.stdout, done.stderr, done.returncode) == ("['a b', '--home'] typed\n", "no\n", 1)
    assert len(stack.client.sandboxes.list(metadata={"test": "run"}, status="deleted")) == 1


def test_exec_tells_the_guests_failures_from_its_own(stack, shared_sandbox):
    raw = stack.cli("exec", shared_sandbox.id, "--", "sh", "-c", r"printf '\377$HOME'; exit 7", text=False)
    assert (raw.stdout, raw.returncode) == (b"\xff$HOME", 7)
    late = stack.cli("exec", shared_sandbox.id, "--json", "--timeout", "0.5", "--", "sleep 300")
    assert (json.loads(late.stdout)["timed_out"], late.returncode) == (True, 124)
    missing = stack.cli("exec", "sbxnone", "--", "true")
    assert missing.returncode == 125
    assert missing.stderr.startswith("stockade: ") and "no such sandbox" in missing.stderr


def test_cp_copies_a_tree_in_and_out(stack, shared_sandbox, tmp_path):
    tree = tmp_path / "tree"
    (tree / "empty").mkdir(parents=True)
    (tree / "é #?.bin").write_bytes(bytes(range(256)))
    (tree / "tool").touch(0o755)
    (tree / "link").symlink_to("/etc/passwd")
    copied = stack.cli("cp", tree, f"{shared_sandbox.id}:/tmp", "--json")
    assert json.loads(copied.stdout) == {"files": 3, "bytes": 256}
    assert stack.cli("cp", f"{shared_sandbox.id}:/tmp/tree", tmp_path / "back").returncode == 0
    assert sorted(os.listdir(tmp_path / "back")) == ["empty", "link", "tool", "é #?.bin"]
    assert os.readlink(tmp_path / "back/link") == "/etc/passwd"
    assert (tmp_path / "back/é #?.bin").read_bytes() == bytes(range(256))
    assert os.access(tmp_path / "back/tool", os.X_OK)


def test_shell_is_a_terminal_of_the_right_size(stack, shared_sandbox):
    ours, theirs = pty.openpty()
    env = {**os.environ, "COLUMNS": "101", "LINES": "33"}
    command = [sys.executable, "-m", "stockade", "shell", shared_sandbox.id, "--home", stack.home.path]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, env=env) as shell:
        shell.stdout.read(1)
        os.write(ours, b"stty size; exit 9\r")
        assert b"33 101" in shell.stdout.read()
    os.close(ours)
    os.close(theirs)
    assert shell.returncode == 9


def test_an_org_its_keys_and_its_sandboxes_by_command(stack):
    org = json.loads(stack.cli("org", "create", "Command Test", "--json").stdout)
    admin = {"STOCKADE_API_KEY": org["api_key"]}
    key = json.loads(stack.cli("key", "create", "ci", "--json", env=admin).stdout)
    user = {"STOCKADE_API_KEY": key["api_key"]}
    sandbox_id = stack.cli("create", "-m", "note=\x1b[2J[bold]", env=user).stdout.strip()
    listed = stack.cli("ls", env=user).stdout
    assert sandbox_id in listed and r"note=\x1b[2J[bold]" in listed
    assert stack.cli("rm", "sbxnone", sandbox_id, env=user).returncode == 1
    stack.assert_gone(sandbox_id)
    assert stack.cli("key", "revoke", key["prefix"], env=admin).returncode == 0
    assert stack.cli("ls", env=user).returncode == 1


async def test_the_asyncio_sdk_does_the_main_job(stack):
    async with AsyncClient(stack.url, stack.access.api_key) as client:
        async with await client.sandboxes.create() as sandbox:
            await sandbox.files.write("in.txt", "héllo")
            async with sandbox.stream("cat in.txt") as output:
                assert "".join([piece.text async for piece in output]) == "héllo"
            assert output.exit.ok
        assert sandbox.id not in [each.id for each in await client.sandboxes.list()]

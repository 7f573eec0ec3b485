"""OpenSSH's own programs, and rsync, reach a real guest."""

import os
import random
import shlex
import socket
import subprocess
import sys

import pytest

from tests.harness.programs import PATIENCE, eventually, free_port, listening, program, running

AWKWARD = 'two "lines",\n\\ a $dollar, # and ünïcode\''


@pytest.fixture(scope="module")
def guest(stack):
    program("ssh", "apt install openssh-client")
    with stack.sandbox(env={"AWKWARD": AWKWARD}) as made:
        yield made


@pytest.fixture(scope="module")
def config(stack, tmp_path_factory):
    directory = tmp_path_factory.mktemp("100% odd")
    (directory / "config").write_text(stack.cli("ssh", "--config", "--keys", directory / "a key").stdout)
    return directory / "config"


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=120 * PATIENCE, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_session_has_the_sandboxs_user_and_variables_and_is_recorded_as_a_command(stack, guest):
    line = (
        'trap "" HUP; sleep 600 &>/dev/null & id -un; tty | cut -c1-8; printf %s "$AWKWARD" >~/seen; exit 7'
    )
    done = stack.cli("ssh", guest.id, "--", "-qtt", line, stdin=subprocess.DEVNULL)
    assert (done.returncode, done.stdout.split(), done.stderr) == (7, ["user", "/dev/pts"], "")
    assert guest.files.read_text("/home/user/seen") == AWKWARD

    def servers():
        found = stack.request("GET", f"{guest.path}/processes", params={"exited": True}).json()
        return [process["id"] for process in found if process["tag"] == "ssh" and process["exit"]]

    (server,) = eventually(servers)
    started = stack.events(event="sandbox.exec_started", resource=guest.id)
    assert server in [event["details"]["process_id"] for event in started]
    left = guest.exec("cat /proc/[0-9]*/comm; ls /run").stdout
    assert "sleep" in left and "stockade-ssh" not in left and guest.ports.list() == []


def test_scp_and_rsync_carry_every_byte(guest, config, tmp_path):
    rsync, host = program("rsync", "apt install rsync"), f"{guest.id}.stockade"
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree" / "data").write_bytes(data := random.Random(1).randbytes(3 << 20))
    run("scp", "-F", config, "-r", tmp_path / "tree", f"{host}:")
    run(rsync, "-a", "-e", shlex.join(["ssh", "-F", str(config)]), f"{host}:tree/", tmp_path / "back")
    assert (tmp_path / "back" / "data").read_bytes() == data


def test_a_forward_works_until_its_key_is_revoked(stack, guest, config, tmp_path):
    guest.start(
        [
            "perl",
            "-MIO::Socket",
            "-e",
            "$s = IO::Socket::INET->new(LocalPort => 8123, Listen => 1); print { $s->accept } 'hi' while 1",
        ]
    )
    key, port = stack.client.keys.create("editor"), free_port()
    argv = ["ssh", "-F", config, "-N", "-L", f"127.0.0.1:{port}:127.0.0.1:8123", f"{guest.id}.stockade"]
    with running(argv, tmp_path / "log", env=os.environ | {"STOCKADE_API_KEY": key.api_key}) as ssh:
        eventually(lambda: listening(port), "the forward")

        def greeting():
            with socket.create_connection(("127.0.0.1", port), 30 * PATIENCE) as connection:
                return connection.recv(2)

        assert eventually(greeting) == b"hi"
        stack.client.keys.revoke(key.id)
        assert ssh.wait(30 * PATIENCE) == 255
    assert "key_revoked" in (tmp_path / "log").read_text()


def test_a_bare_proxy_command_takes_the_persons_own_key_and_a_locked_account(stack, guest, tmp_path):
    (tmp_path / ".ssh").mkdir()
    run("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", own := tmp_path / ".ssh" / "id_ed25519")
    guest.exec("useradd -m locked", user="root").check()
    proxy = f"{sys.executable} -m stockade --home {stack.home.path} ssh --proxy --user %r %h"
    options = [
        f"-oProxyCommand={proxy}",
        "-oStrictHostKeyChecking=accept-new",
        f"-oUserKnownHostsFile={tmp_path}/known",
    ]
    argv = ["ssh", "-F", os.devnull, "-i", own, *options, f"locked@{guest.id}", "id -un"]
    assert run(*argv, env=os.environ | {"HOME": str(tmp_path)}) == "locked\n"


def test_another_org_and_an_image_without_sshd_are_told_why(stack, guest, config):
    def refusal(**environment):
        argv = ["ssh", "-F", config, f"{guest.id}.stockade", "true"]
        done = subprocess.run(argv, capture_output=True, text=True, env=os.environ | environment)
        assert done.returncode == 255
        return done.stderr

    assert "There is no such sandbox" in refusal(STOCKADE_API_KEY=stack.new_org()[0].api_key)
    guest.exec("chmod -x /usr/sbin/sshd", user="root").check()
    try:
        assert "Add openssh-server" in refusal()
    finally:
        guest.exec("chmod +x /usr/sbin/sshd", user="root").check()

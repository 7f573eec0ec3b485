"""PandaStack's published SDK, unmodified, pointed here by the variables of `stockade env`."""

import threading

import pandastack
import pytest
from pandastack import Sandbox
from pandastack.exceptions import AuthError, CommandFailed, NotFoundError, ServerError
from pandastack.sandbox import set_default_client

from tests.harness.programs import PATIENCE, eventually


@pytest.fixture(scope="module")
def org(stack):
    return stack.new_org(allow_persistent=True)[0]


@pytest.fixture(scope="module", autouse=True)
def client(stack, org, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("PANDASTACK_API", stack.access.environment()["PANDASTACK_API"])
        patch.setenv("PANDASTACK_API_KEY", org.api_key)
        made = pandastack.Client(timeout=120 * PATIENCE)
        assert made.api_url.startswith(stack.url)
        set_default_client(made)
        yield made
        for left in Sandbox.list():
            left.kill()
        set_default_client(None)


@pytest.fixture(scope="module")
def sbx(stack, client):
    with Sandbox.create(template="base", ttl_seconds=3000) as made:
        yield made
    stack.assert_gone(made.id)


def test_a_job_is_created_written_run_listed_and_killed(stack, org):
    job = Sandbox.create(template="base", ttl_seconds=300, metadata={"org": org.slug, "purpose": "notebook"})
    try:
        job.filesystem.write("/job/main.py", "import sys; print(6 * 7); sys.exit('no')")
        run = job.exec("python /job/main.py", timeout_seconds=120)
        assert (run.stdout, run.stderr, run.exit_code) == ("42\n", "no\n", 1)
        (listed,) = (one for one in Sandbox.list() if one.id == job.id)
        assert (listed.template, listed.from_snapshot, listed.metadata["purpose"]) == (
            "base",
            None,
            "notebook",
        )
        assert listed.cpu >= 1 and listed.boot_ms > 0
    finally:
        job.kill()
    job.kill()
    with pytest.raises(NotFoundError, match="was deleted"):
        Sandbox.get(job.id)
    stack.assert_gone(job.id)
    stack.wait_for_event("sandbox.destroyed", org.api_key, resource=job.id)
    trail = {event["event"] for event in stack.events(org.api_key, resource=job.id)}
    assert {"sandbox.created", "sandbox.exec", "sandbox.destroyed"} <= trail


def test_commands(sbx):
    text, out, err = "é \N{LINE SEPARATOR} \N{GRINNING FACE}", [], []
    assert sbx.exec_stream(f"echo '{text}'; echo e >&2; exit 4", out.append, err.append) == 4
    assert ("".join(out), "".join(err)) == (f"{text}\n", "e\n")
    assert sbx.run_code("echo $((1 + 1))", "bash").stdout == "2\n"
    assert sbx.commands.run("sleep 600", timeout=1).exit_code == 124
    with pytest.raises(CommandFailed):
        sbx.exec("false", check=True)


def test_files(sbx):
    files, content = sbx.filesystem, bytes(range(256))
    assert files.write("/tmp/tree/a b/ü.bin", content) == {"path": "/tmp/tree/a b/ü.bin", "bytes": 256}
    sbx.exec("ln -s /tmp/tree /tmp/tree/loop", check=True)
    assert files.read("/tmp/tree/a b/ü.bin") == content
    assert (files.stat("/tmp/tree/a b/ü.bin").size, files.exists("/tmp/tree/none")) == (256, False)
    walked = {path: [file.name for file in found] for path, _, found in files.walk("/tmp/tree")}
    assert walked == {"/tmp/tree": ["loop"], "/tmp/tree/a b": ["ü.bin"]}


def test_logs_are_the_console_and_can_be_followed():
    with Sandbox.create(template="base") as logging:
        logging.exec("echo first | sudo tee /dev/console", check=True)
        eventually(lambda: "first" in list(logging.logs()), "the console's line")
        lines = []
        reader = threading.Thread(target=lambda: lines.extend(logging.logs(follow=True)), daemon=True)
        reader.start()
        logging.exec("echo second | sudo tee /dev/console", check=True)
        eventually(lambda: "second" in lines, "the followed line")
    reader.join(60)
    assert not reader.is_alive() and [line for line in lines if line in ("first", "second")] == [
        "first",
        "second",
    ]


def test_lifecycle_pause_and_hibernation(sbx):
    assert sbx.set_persistent(True)["persistent"] and sbx.refresh().persistent
    assert not sbx.set_persistent(False)["persistent"]
    assert sbx.set_ttl(2000)["ttl_seconds"] == sbx.lifecycle()["ttl_seconds"] == 2000
    for step, status in ((sbx.pause, "paused"), (sbx.resume, "running"), (sbx.hibernate, "hibernated")):
        step()
        assert sbx.refresh().status == status
    sbx.wake()
    sbx.wake()
    assert sbx.refresh().status == "running"


def test_a_snapshots_own_template_wins_over_the_one_that_is_always_sent(client, sbx):
    sbx.filesystem.write("/tmp/state", "saved")
    snapshot = sbx.snapshot()
    assert [one["id"] for one in client.snapshots.list(sandbox_id=sbx.id)] == [snapshot]
    assert client.snapshots.get(snapshot)["size_bytes"] > 0
    with Sandbox.create(from_snapshot=snapshot) as restored:
        assert (restored.template, restored.from_snapshot) == ("base", snapshot)
        assert restored.filesystem.read("/tmp/state") == b"saved"
    client.snapshots.delete(snapshot)
    assert client.snapshots.list(sandbox_id=sbx.id) == []


def test_fork_explore_and_promote(sbx):
    with sbx.fork({"role": "bystander"}) as bystander:
        result = sbx.explore(["exit 1", "echo won > /tmp/won"], capture_files=False)
        with result.winner as winner:
            assert result.tree_id and winner.filesystem.read("/tmp/won") == b"won\n"
            assert {one.id for one in Sandbox.list()} == {sbx.id, bystander.id, winner.id}
        chosen, rival = sbx.fork_tree(2)
        with chosen:
            promoted = chosen.promote(cleanup_siblings=True)
            assert (promoted["winner"], promoted["deleted"]) == (chosen.id, [rival.id])
        assert bystander.refresh().metadata == {"role": "bystander"}


def test_tokens(stack, client):
    token = client.tokens.create("deploy", expires_in_days=1)
    holder = pandastack.Client(api_url=stack.url, api_key=token.token)
    assert holder.me()["name"] == "deploy"
    assert [(one.name, one.token) for one in client.tokens.list() if one.prefix == token.prefix] == [
        ("deploy", None)
    ]
    client.tokens.revoke(token.prefix)
    assert token.prefix not in [one.prefix for one in client.tokens.list()]
    with pytest.raises(AuthError, match="revoked"):
        holder.sandboxes.list()


@pytest.mark.parametrize("area", ["functions", "schedules"])
def test_what_is_not_served_says_so(client, area):
    with pytest.raises(ServerError, match="not supported"):
        getattr(client, area).list()

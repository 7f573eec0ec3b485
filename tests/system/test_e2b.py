"""E2B's published SDKs, unmodified, against real guests."""

import asyncio
import inspect
import io
import secrets
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import e2b
import e2b_code_interpreter
import httpx
import pytest
from e2b import AsyncSandbox, Sandbox, SandboxQuery, Template, Volume

from stockade_gateway.e2b import code_routes, file_routes, filesystem_routes, process_routes
from stockade_gateway.e2b.sessions import GuestSessions
from tests.harness.programs import eventually

pytestmark = pytest.mark.usefixtures("sdk_environment")
UNUSED = GuestSessions(None, None, None)
"""Enough to list a router's paths."""


@pytest.fixture
def create(stack):
    made = []

    def make(*arguments, kind=Sandbox, owner=None, **options):
        # The first create of a template may have to bake it.
        made.append((kind.create(*arguments, request_timeout=600, **options), owner))
        return made[-1][0]

    yield make
    for each, owner in made:
        stack.request("DELETE", f"/v1/sandboxes/{each.sandbox_id}", owner)
        stack.assert_gone(each.sandbox_id)


@pytest.fixture(scope="module")
def box(stack, sdk_environment):
    with Sandbox.create(envs={"GIVEN": "early"}, timeout=900) as made:
        yield made
    stack.assert_gone(made.sandbox_id)


def inside(box, token=None):
    return {"E2b-Sandbox-Id": box.sandbox_id, **({"X-Access-Token": token} if token else {})}


def visit(stack, host, **headers):
    return httpx.get(f"{stack.url}/page", headers={"Host": host, **headers})


def test_commands(box):
    result = box.commands.run(
        "echo $GIVEN $LATE $E2B_SANDBOX_ID $USER $PWD", envs={"LATE": "é"}, user="root", cwd="/etc"
    )
    assert result.stdout == f"early é {box.sandbox_id} root /etc\n"
    with pytest.raises(e2b.CommandExitException) as failed:
        box.commands.run("echo why >&2; exit 3")
    assert (failed.value.exit_code, failed.value.stderr) == (3, "why\n")
    with pytest.raises(e2b.InvalidArgumentException):
        box.commands.run("true", cwd="/nowhere")
    with pytest.raises(e2b.TimeoutException):
        box.commands.run("sleep 600", timeout=1)
    eventually(lambda: not box.commands.list(), "the command to be killed at its timeout")

    assert box.commands.run(f"text={'x' * (1 << 20)}; echo ${{#text}}").stdout == "1048576\n"

    cat = box.commands.run("cat", background=True, stdin=True)
    cat.disconnect()
    again = box.commands.connect(cat.pid)
    again.send_stdin("typed")
    again.close_stdin()
    assert again.wait().stdout == "typed" and not box.commands.kill(cat.pid)


def test_terminals(box):
    terminal, seen = box.pty.create(e2b.PtySize(rows=24, cols=80)), []
    box.pty.resize(terminal.pid, e2b.PtySize(rows=30, cols=99))
    box.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    assert terminal.wait(on_pty=seen.append).exit_code == 0 and b"30 99" in b"".join(seen)


def test_files_and_watches(box):
    assert box.files.make_dir("work") and not box.files.make_dir("work")
    watch = box.files.watch_dir("work")
    box.files.write_files(
        [{"path": 'work/a "é"', "data": "one"}, {"path": "work/b", "data": b"two"}], metadata={"by": "me"}
    )
    box.files.write("work/c", io.BytesIO(bytes(3 << 20)), gzip=True)
    assert {event.name for event in watch.get_new_events()} == {'a "é"', "b", "c"}
    listed = [(entry.name, entry.size, entry.metadata) for entry in box.files.list("work")]
    assert listed == [('a "é"', 3, {"by": "me"}), ("b", 3, {"by": "me"}), ("c", 3 << 20, None)]
    assert box.files.read(box.files.rename("work/b", "work/d").path) == "two"
    box.files.remove("work")
    assert not box.files.exists("work")
    with pytest.raises(e2b.FileNotFoundException):
        box.files.read("work/d")


async def test_the_async_sdk(box):
    same, changes = await AsyncSandbox.connect(box.sandbox_id), asyncio.Queue()
    await same.files.make_dir("watched")
    watch = await same.files.watch_dir("watched", changes.put_nowait)
    assert (await same.commands.run("echo text | tee watched/new")).stdout == "text\n"
    assert (await changes.get()).name == "new" and await same.files.read("watched/new") == "text\n"
    await watch.stop()
    assert (await same.get_metrics())[0].mem_total > 0


def test_a_signed_url_opens_one_file_one_way_for_a_while(box):
    written = httpx.post(box.upload_url("signed"), files={"file": ("/elsewhere", b"sent")})
    assert written.json() == [{"name": "signed", "path": "/home/user/signed", "type": "file"}]
    url = box.download_url("signed", use_signature_expiration=600)
    assert httpx.get(url).content == b"sent" and not box.files.exists("/elsewhere")
    assert httpx.get(url.replace("path=signed", "path=.bashrc")).status_code == 401
    assert httpx.post(url, content=b"over").status_code == 401
    expired = httpx.get(box.download_url("signed", use_signature_expiration=-5))
    assert expired.json() == {"code": 401, "message": "signature is already expired"}


def test_an_id_alone_opens_nothing_and_a_token_only_its_own_sandbox(stack, box, create):
    other = create()
    routes = [
        (method, route.path.replace("{context_id}", "python"))
        for module in (process_routes, filesystem_routes, file_routes, code_routes)
        for route in module.routes(
            **dict.fromkeys(inspect.signature(module.routes).parameters, UNUSED)
        ).routes
        for method in route.methods
    ]
    assert len(routes) > 20
    for method, path in routes:
        for token, status in ((None, 401), (other._envd_access_token, 502), (box.traffic_access_token, 502)):
            reply = httpx.request(
                method, stack.url + path, params={"path": "x"}, json={}, headers=inside(box, token)
            )
            assert reply.status_code == status, (method, path)
    traffic_only = {**inside(box), "E2B-Traffic-Access-Token": box.traffic_access_token}
    assert httpx.post(f"{stack.url}/execute", json={"code": "1"}, headers=traffic_only).status_code == 401
    assert eventually(
        lambda: [e for e in stack.events(event="auth.failed") if e["outcome"]["reason"] == "invalid_token"]
    )


def test_another_org_finds_nothing(stack, box):
    key = stack.new_org()[0].api_key
    calls = {"GET": ["", "/metrics"], "DELETE": [""], "PUT": ["/network"]}
    calls["POST"] = ["/connect", "/pause", "/fork", "/snapshots", "/timeout"]
    for method, suffixes in calls.items():
        for suffix in suffixes:
            body = {"timeout": 9} if suffix == "/timeout" else {}
            assert (
                stack.request(method, f"/sandboxes/{box.sandbox_id}{suffix}", key, json=body).status_code
                == 404
            )
    assert Sandbox.list(api_key=key).next_items() == [] and box.is_running()


def test_calls_are_recorded_as_their_key_and_end_with_it(stack, create):
    key = stack.client.keys.create("for-e2b")
    made = create(api_key=key.api_key)
    made.files.write("secret-name", "secret-text")
    made.commands.run("cat secret-name")
    url = made.download_url("secret-name")
    stack.client.keys.revoke(key.id)
    with pytest.raises(e2b.AuthenticationException):
        made.commands.run("true")
    assert httpx.get(url).status_code == 401
    Sandbox.kill(made.sandbox_id)
    stack.wait_for_event("sandbox.destroyed", resource=made.sandbox_id)
    events = {event["event"]: event for event in stack.events(resource=made.sandbox_id)}
    assert {events[f"sandbox.{name}"]["actor"]["id"] for name in ("created", "file_written", "exec")} == {
        key.id
    }
    assert "secret-" not in str(stack.events())


def test_pause_connect_fork_snapshot_and_kill(stack, create):
    label = {"run": f"{secrets.token_hex(4)} &=%"}
    first = create(metadata=label)
    first.files.write("state", "kept")
    assert first.pause() and not first.pause() and not first.is_running()
    assert Sandbox.list(SandboxQuery(metadata=label)).next_items()[0].state == "paused"
    first.connect(timeout=500)
    (fork,) = first.fork()
    pages = Sandbox.list(SandboxQuery(metadata=label), limit=1)
    assert [pages.next_items()[0].sandbox_id for _ in range(2)] == [fork.sandbox_id, first.sandbox_id]
    assert fork.commands.run("cat state; echo $E2B_SANDBOX_ID").stdout == f"kept{fork.sandbox_id}\n"
    waiting = fork.commands.run("sleep 600", background=True)
    assert fork.kill() and not fork.kill() and not fork.is_running()
    with pytest.raises(e2b.TimeoutException, match="killed"):
        waiting.wait()

    snapshot = first.create_snapshot(name=f"named-{first.sandbox_id}")
    first.kill()
    assert create(snapshot.names[0]).files.read("state") == "kept"
    assert Sandbox.delete_snapshot(snapshot.snapshot_id) and not Sandbox.delete_snapshot(snapshot.snapshot_id)


@pytest.mark.parametrize("auto_resume", [False, True])
def test_a_pause_with_a_command_attached_lasts_and_a_deadline_is_told_as_an_end(create, auto_resume):
    made = create(lifecycle={"on_timeout": "pause", "auto_resume": True} if auto_resume else None)
    for end in (made.pause, lambda: made.set_timeout(1)):
        running = made.connect().commands.run("sleep 600", background=True, timeout=0)
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(running.wait)
            end()
            assert isinstance(waiting.exception(), e2b.SandboxNotRunningException)
        assert not made.is_running()
        if auto_resume or end == made.pause:
            eventually(lambda: made.get_info().state == "paused", "it to stay paused")


def test_ports_need_the_secret_in_the_name_or_the_token_and_can_wake_a_sandbox(stack, create):
    public = create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    public.files.write("page", "served")
    public.commands.run("/.stockade/agent/busybox httpd -p 127.0.0.1:8000")
    bare = f"8000-{public.sandbox_id}.localhost:{urlsplit(stack.url).port}"
    assert visit(stack, bare).status_code == 401
    assert visit(stack, bare.replace(".", f".{'0' * 40}.")).status_code == 403
    assert visit(stack, bare, **{"E2B-Traffic-Access-Token": public.traffic_access_token}).text == "served"
    public.set_timeout(0)
    eventually(lambda: public.get_info().state == "paused", "the deadline to pause it")
    public.connect(timeout=300).pause()
    assert visit(stack, public.get_host(8000)).text == "served"

    private = create(network={"allow_public_traffic": False})
    assert visit(stack, private.get_host(8000)).status_code == 401


def test_the_internet_is_the_orgs_default_policy_under_its_ceiling(stack, create, internet):
    site = internet.serve("e2b.test", lambda request: (200, {}, b"reached"))
    fetch = f"curl -s {site.url} || echo denied"
    org, _ = stack.new_org()
    ceiling = {"allow": [urlsplit(site.url).netloc], "reason": "The one site of this test."}
    stack.request(
        "PUT", f"/v1/orgs/{org.id}/egress/ceiling", stack.access.operator_key, json=ceiling
    ).raise_for_status()
    made = create(allow_internet_access=True, api_key=org.api_key, owner=org.api_key)
    assert made.commands.run(fetch).stdout == "denied\n"
    made.update_network({"allow_out": [urlsplit(site.url).netloc], "deny_out": [e2b.ALL_TRAFFIC]})
    assert made.commands.run(fetch).stdout == "reached"
    with pytest.raises(e2b.SandboxException, match="ceiling"):
        made.update_network({"allow_out": ["other.test"]})


def test_a_header_rule_reaches_its_host_and_never_the_guest(stack, create, internet):
    site = internet.serve("rules.e2b.test", tls=True)

    def network(value):
        return {
            "allow_out": [site.name],
            "rules": {site.name: [{"transform": {"headers": {"X-Key": value}}}]},
        }

    made = create(network=network("first"))
    made.commands.run(f"curl -sf -H 'X-Key: forged' {site.url}")
    made.update_network(network("second"))
    made.commands.run(f"curl -sf {site.url}")
    assert [request.headers["X-Key"] for request in site.requests] == ["first", "second"]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"iam": {"tokens": {"a": {}}}}, "iam"),
        ({"network": {"denyOut": ["a.test"]}}, "denyOut"),
        ({"network": {"maskRequestHost": "x"}}, "maskRequestHost"),
        ({"inventedLater": 1}, "inventedLater"),
    ],
)
def test_an_option_that_is_not_supported_is_refused_by_name(stack, options, named):
    reply = stack.request("POST", "/v2/sandboxes", json={"templateID": "base", **options})
    assert reply.status_code == reply.json()["code"] == 400 and named in reply.json()["message"]


def test_a_volume_is_reached_with_and_without_a_sandbox(stack, create):
    volume = Volume.create(f"v{secrets.token_hex(4)}")
    written = volume.write_file("/in/../../note", "before", mode=0o640, uid=1000)
    assert (written.path, written.mode, written.uid) == ("/note", 0o640, 1000)
    user = create(volume_mounts={"/data": volume})
    assert user.commands.run("cat /data/note; echo during >/data/other").stdout == "before"
    assert [entry.name for entry in volume.list("/")] == ["note", "other"]
    user.kill()
    assert volume.read_file("/other") == "during\n"
    assert stack.request("GET", f"/volumecontent/{volume.volume_id}/dir?path=/", "wrong").status_code == 404
    assert Volume.destroy(volume.volume_id)


@pytest.mark.soak
def test_a_template_is_built_from_its_steps(stack, create, tmp_path):
    name = f"t{secrets.token_hex(4)}"
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "data").write_text("copied")
    steps = Template(file_context_path=tmp_path).from_base_image().copy("app", "/app").set_workdir("/app")
    steps = steps.set_envs({"SET": 'in "it"'}).run_cmd("[[ -O /etc ]] && echo ran >/ran", user="root")
    Template.build(steps, name)
    assert Template.exists(name) and not Template.exists(name + "x")
    made = create(name)
    assert (
        made.commands.run("echo $USER $SET $(stat -c %U data); cat data /ran").stdout
        == 'user in "it" user\ncopiedran\n'
    )
    with pytest.raises(e2b.BuildException, match="7"):
        Template.build(Template().from_base_image().run_cmd("exit 7"), name)


def test_the_code_interpreter(create):
    notebook, printed = create(kind=e2b_code_interpreter.Sandbox), []
    notebook.run_code("import pandas, pylab; x = 1")
    execution = notebook.run_code(
        "print(x); pylab.plot([1]); pandas.DataFrame({'a': [x]})", on_stdout=printed.append
    )
    assert printed[0].line == "1\n" and execution.execution_count == 2
    assert execution.results[0].data == {"a": [1]} and execution.results[1].png.startswith("iVBOR")
    assert execution.results[1].chart.elements[0].points == [(0, 1)]
    assert notebook.run_code("y").error.name == "NameError"
    with pytest.raises(e2b.TimeoutException):
        notebook.run_code("while True: pass", timeout=1)
    assert notebook.run_code("x + 1").text == "2"

    context = notebook.create_code_context(cwd="/tmp", language="bash")
    assert notebook.run_code("echo $PWD $V", context=context, envs={"V": "v"}).logs.stdout == ["/tmp v\n"]
    notebook.restart_code_context(context)
    notebook.remove_code_context(context)
    assert [each.language for each in notebook.list_code_contexts()] == ["python"]

"""Apps, deployed from a git server on the sealed internet into real guests."""

import json
import os
import signal
import sqlite3
import subprocess
import threading
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import httpx
import pandastack
import pytest

from stockade import Conflict, InvalidRequest
from stockade.resources.apps import DeployFailed
from tests.harness import leaks
from tests.harness.images import require_image
from tests.harness.programs import PATIENCE, eventually

SECRET = "sk-first-7f3a91\nsk-second-b2c804"
# BusyBox starts at once under emulation, where a Python server takes seconds.
SITE = {
    "Procfile": "web: echo serving with $TOKEN; exec /.stockade/agent/busybox httpd -f -p $PORT\r\n",
    "index.html": "one",
    "build.sh": """
        printf 'split %s' "${TOKEN:0:9}"; sleep 0.3; printf '%s\\n' "${TOKEN:9}"
        echo "$TOKEN" >&2
        echo "$COLOUR ${#TOKEN}" >built.txt
    """,
}


class Repository:
    def __init__(self, internet, name, files):
        self.url = f"{internet.serve_git(name, files).url}/repo.git"
        self._directory = internet._directory / f"git-{name}" / "repo.git"

    def commit(self, files):
        for path, text in files.items():
            (self._directory / path).write_text(text)
        self.git("add", ".")
        self.git("commit", "-qm", "Change")
        return self.git("rev-parse", "HEAD")

    def git(self, *arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.test", *arguments]
        return subprocess.run(
            command, cwd=self._directory, check=True, capture_output=True, text=True
        ).stdout.strip()


def get(url, **options):
    return httpx.get(url, timeout=120 * PATIENCE, trust_env=False, **options)


@contextmanager
def steady_requests(url):
    answers, done = [], threading.Event()

    def ask():
        while not done.wait(0.1):
            try:
                response = get(url)
                answers.append(
                    response.text if response.status_code == 200 else f"{response}: {response.text}"
                )
            except httpx.HTTPError as error:
                answers.append(repr(error))

    threads = [threading.Thread(target=ask) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        yield answers
    finally:
        done.set()
        for thread in threads:
            thread.join()


@pytest.fixture(scope="module")
def org(stack):
    return stack.new_org()


@pytest.fixture(scope="module")
def theirs(stack, org):
    return pandastack.Client(api_url=stack.url, api_key=org[0].api_key).apps


@pytest.fixture(scope="module")
def repository(internet):
    return Repository(internet, "site-git.test", SITE)


def finished(theirs, deploy):
    log = list(theirs.deploy_logs(deploy["app_id"], deploy["id"]))
    return theirs.deployment(deploy["app_id"], deploy["id"]), log


@pytest.fixture(scope="module")
def app(org, theirs, repository):
    """The tests below follow it through its life, in order."""
    made = theirs.create("site", repository.url, build_command="bash build.sh", env={"COLOUR": "green"})
    assert theirs.import_env(made["id"], f'\ufeffexport TOKEN="{SECRET}"\r\n', secret=True) == {
        "imported": 1,
        "total": 2,
    }
    deploy, log = finished(theirs, theirs.deploy(made["id"]))
    assert deploy["status"] == "live", log
    yield theirs.get(made["id"])
    for left in org[1].apps.list():
        org[1].apps.delete(left.id)


def test_an_app_is_built_and_served_in_microvms_with_their_own_egress(stack, org, app, repository):
    assert (app["status"], get(app["url"]).text) == ("running", "one")
    assert get(app["url"] + "built.txt").text == f"green {len(SECRET)}\n"
    assert get(app["url"] + ".git/HEAD").status_code == 404
    own_origin = {"Host": f"{app['id']}.localhost:{urlsplit(stack.url).port}"}
    assert get(stack.url, headers=own_origin).text == "one"

    builder, server = stack.events(org[0].api_key, event="sandbox.created")[:2]
    assert builder["isolation"]["egress_policy"].startswith("allow-list")
    assert (server["resource"]["id"], server["isolation"]["egress_policy"]) == (app["sandbox_id"], "deny-all")
    deployed = stack.wait_for_event("app.deployed", org[0].api_key, resource=app["id"])
    assert deployed["details"]["git_commit"] == repository.git("rev-parse", "HEAD")
    stack.assert_gone(builder["resource"]["id"])


def test_a_printed_secret_is_in_no_log_file_or_event(stack, org, theirs, app):
    log = theirs.deployment(app["id"], app["active_deployment_id"])["build_logs"]
    assert "| split [redacted]\n| [redacted]\n| [redacted]\n| [redacted]\n" in log
    assert org[1].apps.logs("site") == ["serving with [redacted]"]
    said = json.dumps([log, theirs.list_env(app["id"]), theirs.get(app["id"]), stack.events(org[0].api_key)])
    for part in SECRET.split():
        assert part not in said
        found = subprocess.run(["grep", "-rlF", part, stack.home.path], capture_output=True, text=True)
        assert found.stdout == ""


@pytest.mark.soak
def test_redeploys_and_rollbacks_fail_no_request_and_a_failed_build_changes_nothing(theirs, app, repository):
    with steady_requests(app["url"]) as answers:
        repository.commit({"index.html": "two"})
        assert finished(theirs, theirs.deploy(app["id"]))[0]["status"] == "live"
        assert get(app["url"]).text == "two"

        broken = repository.commit({"index.html": "three", "build.sh": "echo no good; exit 3"})
        failed, _ = finished(theirs, theirs.deploy(app["id"], git_ref=broken[:9]))
        assert (failed["status"], failed["git_commit"]) == ("failed", broken)
        assert failed["error"] == "The build command exited with status 3. no good"
        assert get(app["url"]).text == "two"

        assert finished(theirs, theirs.rollback(app["id"]))[0]["status"] == "live"
        assert get(app["url"]).text == "one"
    assert set(answers) == {"one", "two"}
    assert [each["status"] for each in theirs.deployments(app["id"])] == [
        "live",
        "failed",
        "rolled_back",
        "superseded",
    ]
    with pytest.raises(pandastack.BadRequestError, match="no earlier deploy"):
        theirs.rollback(app["id"])


def test_an_app_comes_back_after_its_process_or_its_machine_dies(stack, org, app):
    apps = org[1].apps
    first = apps.get("site").sandbox_id
    org[1].sandboxes.get(first).exec("pkill -x busybox").check()
    eventually(lambda: "is started again" in "".join(apps.logs("site")), "the restart")
    eventually(lambda: get(app["url"]).status_code == 200, "an answer")
    assert apps.get("site").sandbox_id == first

    org[1].sandboxes.get(first).exec("echo kept > /tmp/own && sync").check()
    for pid in leaks.vmm_pids(first):
        os.kill(pid, signal.SIGKILL)
    stack.wait_for_event("sandbox.hibernated", org[0].api_key, resource=first)
    assert get(app["url"]).text == "one"
    restart = stack.wait_for_event("app.restarted", org[0].api_key, resource=app["id"])
    assert restart["details"]["sandbox_id"] == first
    assert org[1].sandboxes.get(first).files.read_text("/tmp/own") == "kept\n"


@pytest.mark.soak
def test_an_app_that_hangs_gets_a_new_machine(stack, org, app):
    apps = org[1].apps
    first = apps.get("site").sandbox_id
    org[1].sandboxes.get(first).exec("pkill -STOP -x busybox").check()
    eventually(lambda: apps.get("site").sandbox_id not in (None, first), "a new machine", 180)
    hang = stack.wait_for_event("app.unresponsive", org[0].api_key, resource=app["id"])
    assert (hang["details"]["sandbox_id"], get(app["url"]).text) == (first, "one")


@pytest.mark.soak
def test_a_deploy_outlives_its_gateway_and_the_app_then_sleeps_and_wakes(stack, org, app, repository):
    apps = org[1].apps
    repository.commit({"index.html": "four", "build.sh": "echo building; sleep 2"})
    apps.update("site", idle_seconds=2)
    deploy = apps.deploy("site", wait=False)
    assert "| building" in apps.deploy_logs("site", deploy.id)
    with stack.without("gateway", kill=True):
        pass
    log = []
    assert apps.wait(deploy, log.append).status == "live"
    assert "The deploy was interrupted. Going on with it." in log

    eventually(lambda: apps.get("site").status == "hibernated", "hibernation")
    assert get(apps.get("site").url).text == "four"
    stack.wait_for_event("sandbox.woken", org[0].api_key, resource=apps.get("site").sandbox_id)


def test_an_app_is_its_orgs_alone(stack, org, app):
    deploy = app["active_deployment_id"]
    calls = [
        ("GET", tail)
        for tail in ("", "/env", "/logs", "/deploys", f"/deploys/{deploy}", f"/deploys/{deploy}/logs")
    ]
    calls += [("POST", "/deploys"), ("POST", "/rollback"), ("DELETE", "/env/TOKEN"), ("DELETE", "")]
    assert {stack.request(method, f"/v1/apps/{app['id']}{tail}").status_code for method, tail in calls} == {
        404
    }
    url = org[1].apps.update("site", public=False).url
    statuses = [
        get(url, headers={"X-API-Key": key}).status_code for key in ("", stack.access.api_key, org[0].api_key)
    ]
    assert statuses == [401, 404, 200]


def test_a_secret_moved_to_another_row_does_not_open(stack, org, app):
    org[1].apps.set_variable("site", "OTHER", "another-secret", secret=True)
    with closing(
        sqlite3.connect(stack.home.state("gateway") / "gateway.db", 30, isolation_level=None)
    ) as database:
        database.execute(
            "UPDATE app_variables SET key = 'MOVED' WHERE app_id = ? AND key = 'OTHER'", [app["id"]]
        )
    assert stack.request("GET", "/v1/apps/site/logs", org[0].api_key).json()["code"] == "secret_corrupt"


def test_deleting_an_app_leaves_nothing_and_gives_a_receipt(stack, org, app):
    account, client = org
    deletion = client.apps.delete("site")
    receipt = stack.wait_for_event("deletion.completed", account.api_key, resource=app["id"])["details"]
    assert receipt["deletion_id"] == deletion
    assert {"secret", "build", "deploys", "build_logs"} <= {each["of"] for each in receipt["artifacts"]}
    assert get(f"{stack.url}/apps/{app['id']}/").status_code == 404
    for created in stack.events(account.api_key, event="sandbox.created"):
        stack.assert_gone(created["resource"]["id"])

    def kept():
        of_the_org = [
            path for path in stack.home.path.rglob("*") if account.id in str(path) and path.is_file()
        ]
        return [path for path in of_the_org if not path.is_relative_to(stack.home.state("auditd"))]

    eventually(lambda: not kept(), "shredding")
    assert b"split [redacted]" not in b"".join(
        p.read_bytes() for p in stack.home.state("gateway").glob("*.db*")
    )


def test_what_cannot_work_is_refused_by_name(org, theirs, repository):
    for options, complaint in (
        ({"git_url": "https://me:token@site-git.test/repo.git"}, "credentials"),
        ({"git_url": "file:///etc"}, "http or https"),
        ({"git_branch": "--upload-pack=x"}, "git_branch"),
        ({"root_directory": "a/../.."}, "inside the repository"),
        ({"template": "base", "memory_mb": 65536}, "less than the app asks"),
    ):
        with pytest.raises(InvalidRequest, match=complaint):
            org[1].apps.create("refused", **{"git_url": repository.url, **options})
    made = org[1].apps.create("empty", repository.url)
    with pytest.raises(Conflict):
        org[1].apps.create("empty", repository.url)
    assert get(made.url).json()["code"] == "app_not_running"
    for call in (
        lambda: theirs.add_domain(made.id, "example.test"),
        lambda: theirs.domains(made.id),
        theirs.preview_repos,
    ):
        with pytest.raises(pandastack.ServerError, match="not supported"):
            call()
    with pytest.raises(pandastack.BadRequestError, match="not supported"):
        theirs.set_env(made.id, "A", "b", scope="preview")
    org[1].apps.delete("empty")


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_python_and_static_apps_are_detected_and_deployed_by_the_command(stack, internet, tmp_path):
    index = internet.serve_package("app-index.test", "greeting", "TEXT = 'python'")
    files = {
        "python/requirements.txt": f"--index-url {index.url}/simple/\n"
        "--trusted-host app-index.test\ngreeting\n",
        "python/app.py": "import greeting, os, wsgiref.simple_server as w\n"
        "answer = lambda _, start: start('200 OK', []) and [greeting.TEXT.encode()]\n"
        "w.make_server('', int(os.environ['PORT']), answer).serve_forever()\n",
        "static/public/index.html": "static",
        "exits/Procfile": "web: echo gone; exit 4",
    }
    url = Repository(internet, "kinds-git.test", files).url
    (tmp_path / ".env").write_text("WORD='value' # a comment\r\n", encoding="utf-16")
    stack.client.apps.create("python", url, build_egress={"allow": ["kinds-git.test", "app-index.test"]})
    for kind in ("python", "static"):
        done = stack.cli("app", "deploy", kind, url, "--directory", kind, "--env-file", tmp_path / ".env")
        assert done.returncode == 0, done.stderr
        assert get(done.stdout.strip()).text == kind
        assert stack.client.apps.deploys(kind)[0].framework == kind
        if kind == "static":
            stack.client.apps.update(kind, root_directory="exits")
            with pytest.raises(DeployFailed, match="exited with status 4 before it was healthy"):
                stack.client.apps.deploy(kind)
            assert get(done.stdout.strip()).text == kind
        assert stack.cli("app", "rm", kind).returncode == 0


@pytest.mark.soak
@pytest.mark.timeout(1200)
def test_a_node_app_is_detected_and_goes_live(stack, internet):
    require_image("agent")
    files = {
        "package.json": json.dumps({"name": "hello", "scripts": {"start": "node web.js"}}),
        "web.js": "require('http').createServer((_, reply) => reply.end(process.release.name))"
        ".listen(process.env.PORT)",
    }
    apps = stack.client.apps
    app = apps.create("node", Repository(internet, "node-git.test", files).url)
    try:
        assert apps.deploy("node").framework == "node"
        assert get(app.url).text == "node"
    finally:
        apps.delete("node")

import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from tests.harness.programs import eventually

JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize(
    ("content", "status", "named"),
    [
        (b'{"template": ', 400, "not JSON"),
        (b"[]", 400, "JSON object"),
        (b'{"ttl": 5}', 400, "ttl: This field is not known"),
        (b'{"ttl_seconds": 0}', 400, "ttl_seconds"),
        (b'{"ttl_seconds": true}', 400, "ttl_seconds"),
        (b'{"ttl_seconds": 5, "persistent": true}', 400, "no deadline"),
        (b'{"metadata": {"a": 1}}', 400, "metadata.a"),
        (b'{"metadata": {"a": "\\u0000"}}', 400, "NUL"),
        (b'{"metadata": {"\\ud800": "a"}}', 400, "surrogate"),
        (b'{"env": {"A=B": "c"}}', 400, "'='"),
        pytest.param(json.dumps({"metadata": {"a": "x" * 20_000}}), 400, "16 KiB", id="large metadata"),
        pytest.param(b'{"metadata":' + b"[" * 100 + b"]" * 100 + b"}", 400, "nested", id="deep"),
        pytest.param(b"[" * 200_000, 400, "body", id="bottomless"),
        pytest.param(b" " * (5 << 20), 413, "4 MiB", id="large body"),
        ('{"ttl": 5}'.encode("utf-8-sig"), 400, "ttl: This field is not known"),
        ('{"ttl": 5}'.encode("utf-16"), 400, "ttl: This field is not known"),
        (b'{"from_snapshot": "snapnone"}', 404, "no such snapshot"),
    ],
)
def test_a_bad_create_gets_one_clear_error(stack, content, status, named):
    reply = stack.request("POST", "/v1/sandboxes", content=content, headers=JSON)
    assert reply.status_code == status
    assert set(reply.json()) == {"error", "code", "request_id"}
    assert named in reply.json()["error"]
    assert reply.json()["request_id"] == reply.headers["X-Request-Id"]


def test_a_template_outside_the_registry_is_refused_and_recorded_once(stack):
    reply = stack.request("POST", "/v1/sandboxes", json={"template": "homemade"})
    assert reply.is_client_error and "homemade" in reply.json()["error"]
    event = stack.wait_for_event("sandbox.refused", request=reply.json()["request_id"])
    assert (event["outcome"]["status"], event["image"]["template"]) == ("denied", "homemade")
    assert len(stack.events(request=reply.json()["request_id"])) == 1


def test_an_idempotency_key_makes_one_sandbox_and_lists_filter_and_page(stack):
    org, client = stack.new_org()

    def create(key, **labels):
        body, headers = {"metadata": labels}, {"Idempotency-Key": key}
        return stack.request("POST", "/v1/sandboxes", org.api_key, headers, json=body)

    def listed(path="/v1/sandboxes", **params):
        reply = stack.request("GET", path, org.api_key, params=params or None)
        return [sandbox["id"] for sandbox in reply.json()], reply.links.get("next", {}).get("url")

    odd = {'a "b".$[0]': "x=y'; --", "team": "red"}
    with ThreadPoolExecutor(4) as pool:
        (first,) = {reply.json()["id"] for reply in pool.map(lambda _: create("one", **odd), range(4))}
    second, third = (create(key, team=team).json()["id"] for key, team in (("two", "blue"), ("three", "red")))
    try:
        assert create("one", team="blue").json()["code"] == "idempotency_key_reused"
        assert listed() == ([first, second, third], None)
        assert listed(metadata=[f"{name}={value}" for name, value in odd.items()]) == ([first], None)
        assert listed(template="other") == listed(status="paused") == ([], None)
        page, following = listed(metadata="team=red", limit=1)
        assert page == [first]
        client.sandboxes.get(first).delete()
        assert listed(following) == ([third], None)
        assert listed(status="deleted") == ([first], None)
        assert create("one", **odd).json()["status"] == "deleted"
    finally:
        for sandbox in client.sandboxes.list():
            sandbox.delete()


def test_a_deadline_can_be_moved_and_each_move_is_recorded(stack, sandbox):
    before = sandbox.info.expires_at
    assert sandbox.set_lifecycle(idle_seconds=500).expires_at == before
    moved = sandbox.set_ttl(5000)
    assert 4000 < (moved.expires_at - datetime.now(UTC)).total_seconds() <= 5000 and moved.idle_seconds == 500
    stack.request("PATCH", f"{sandbox.path}/lifecycle", json={"ttl_seconds": 1}).raise_for_status()
    assert (
        stack.wait_for_event("sandbox.destroyed", resource=sandbox.id)["outcome"]["reason"] == "ttl_expired"
    )
    eventually(lambda: stack.request("GET", sandbox.path).status_code == 404, "the gateway to hear of it")
    assert "deadline" in stack.request("GET", sandbox.path).json()["error"]
    assert len(stack.events(resource=sandbox.id, event="sandbox.deadline_changed")) == 3


def test_a_request_is_recorded_by_its_route_and_never_by_its_url(stack, shared_sandbox):
    headers = {"User-Agent": "probe/1", "X-Request-Id": "borrowed", "X-Forwarded-For": "198.51.100.7"}
    reply = stack.request("GET", f"{shared_sandbox.path}/fs", headers=headers, params={"path": "/salaries"})
    event = stack.wait_for_event("http.request", request=reply.headers["X-Request-Id"])
    assert event["details"].pop("duration_ms") > 0
    route = "/v1/sandboxes/{sandbox_id}/fs"
    assert event["details"] == {"method": "GET", "route": route, "status": 404, "user_agent": "probe/1"}
    assert (event["actor"]["type"], event["actor"]["source_ip"]) == ("api_key", "127.0.0.1")
    assert event["retention"]["class"] == "http-request"
    assert "salaries" not in json.dumps(event) and "borrowed" not in json.dumps(event)


def test_hanging_up_on_a_streamed_command_kills_it(shared_sandbox):
    with shared_sandbox.stream("echo ready; sleep 600") as output:
        assert next(iter(output)).text == "ready\n"
        assert len(shared_sandbox.processes()) == 1
    eventually(lambda: not shared_sandbox.processes(), "the command to be killed")


def test_attaching_at_a_text_offset_never_splits_a_character(stack, shared_sandbox):
    process = shared_sandbox.start(r"printf 'a\360\237'; read _; printf '\230\200z'", keep_stdin_open=True)

    def chunks(**params):
        text = stack.request(
            "GET", f"{shared_sandbox.path}/processes/{process.id}/output", params=params
        ).text
        assert text.isascii()
        frames = [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: ")]
        return [frame for frame in frames if "chunk" in frame]

    assert eventually(lambda: chunks(follow=False), "the first half") == [{"chunk": "a", "offset": 1}]
    process.write("\n")
    assert "".join(frame["chunk"] for frame in chunks(offset=1)) == "\N{GRINNING FACE}z"


def test_a_silent_command_keeps_its_connection_alive_and_a_late_failure_is_no_success(brisk):
    with brisk.sandbox() as sandbox:
        slow = brisk.request("POST", f"{sandbox.path}/exec", json={"cmd": "sleep 2; echo late"})
        assert slow.text.startswith(" ") and slow.json()["stdout"] == "late\n"
        with ThreadPoolExecutor(1) as pool:
            doomed = pool.submit(brisk.request, "POST", f"{sandbox.path}/exec", json={"cmd": "sleep 600"})
            eventually(sandbox.processes, "the command to start")
            time.sleep(1.5)
            sandbox.delete()
        assert doomed.result().json()["exit_code"] == -1 and sandbox.id in doomed.result().json()["error"]


def test_work_that_races_a_delete_succeeds_or_says_that_the_sandbox_has_ended(stack, sandbox):
    bodies = {"snapshots": {}, "fork": {"ttl_seconds": 1}, "hibernate": {}, "exec": {"cmd": "sleep 600"}}
    with ThreadPoolExecutor(len(bodies)) as pool:
        racing = [
            pool.submit(stack.request, "POST", f"{sandbox.path}/{verb}", json=body)
            for verb, body in bodies.items()
        ]
        time.sleep(0.1)
        sandbox.delete()
    for reply in (one.result() for one in racing):
        ended = ("sandbox_not_found", "sandbox_ended", "sandbox_interrupted")
        assert reply.is_success or reply.json()["code"] in ended, reply.text

"""Policies, ceilings and secrets through the real gateway. No guest is needed."""

import json

import grpc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade_gateway.egress.drafts import parse_file, render_file
from stockade_gateway.egress.mirrors import find_mirrors
from stockade_protos.gateway.v1 import egress_pb2, egress_pb2_grpc
from stockade_services.errors import InvalidArgument
from tests.harness.internet import LINK_LOCAL_ADDRESS, PRIVATE_ADDRESS


class Org:
    def __init__(self, stack):
        self.stack = stack
        self.info = stack.new_org()[0]

    def call(self, method, path, body=None, *, expect=200, key=None):
        response = self.stack.request(method, path, key or self.info.api_key, json=body)
        assert response.status_code == expect, response.text
        return response.json() if response.content else None

    def save(self, name, expect=200, **body):
        return self.call("PUT", f"/v1/egress/policies/{name}", {"reason": "Tests.", **body}, expect=expect)

    def ceiling(self, expect=200, **body):
        path, key = f"/v1/orgs/{self.info.id}/egress/ceiling", self.stack.access.operator_key
        return self.call("PUT", path, {"reason": "Tests.", **body}, key=key, expect=expect)

    def check(self, destination, **body):
        verdict = self.call("POST", "/v1/egress/check", {"destination": destination, **body})
        return verdict["allowed"], verdict["rule"]

    def cli(self, *arguments, **options):
        return self.stack.cli(*arguments, env={"STOCKADE_API_KEY": self.info.api_key}, **options)

    def last(self, event):
        return self.stack.wait_for_event(event, self.info.api_key)


@pytest.fixture
def org(stack):
    return Org(stack)


def test_versions_keep_who_approved_each_entry_and_why(org):
    first = org.save("ci", allow=["A.test", {"destination": "b.test", "reason": "Sources."}])
    key = org.call("POST", "/v1/keys", {"name": "second", "scopes": ["admin"]}, expect=201)
    body = {"allow": ["a.test", "c.test"], "reason": "Later."}
    second = org.call("PUT", "/v1/egress/policies/ci", body, key=key["api_key"])
    assert second["version"] == 2 and second["allow"][0] == first["allow"][0]
    assert (second["allow"][1]["reason"], second["allow"][1]["approved_by"]) == (
        "Later.",
        f"second ({key['id']})",
    )
    assert org.call("PUT", "/v1/egress/policies/ci", body)["version"] == 2
    assert org.call("GET", "/v1/egress/policies/ci@1") == first
    assert [entry["destination"] for entry in org.last("egress_policy.saved")["details"]["allow"]] == [
        "a.test",
        "c.test",
    ]
    org.call("DELETE", "/v1/egress/policies/ci", expect=204)
    org.call("GET", "/v1/egress/policies/ci@1", expect=404)
    assert org.save("ci", allow=["d.test"])["version"] == 3
    assert "say why e.test" in org.save("ci", 400, allow=["e.test"], reason="")["error"]


def test_only_an_admin_changes_policies_and_only_an_operator_the_ceiling(org, stack):
    org.save("mine", allow=["a.test"])
    user = org.call("POST", "/v1/keys", {"name": "user"}, expect=201)["api_key"]
    org.call("GET", "/v1/egress/policies/mine", key=user)
    org.call("PUT", "/v1/egress/policies/mine", {}, key=user, expect=403)
    org.call("PUT", "/v1/egress/default", {"policy": "mine"}, key=user, expect=403)
    org.call("PUT", "/v1/secrets/a", {"host": "a.test", "value": "x"}, key=user, expect=403)
    org.call("GET", "/v1/egress/suggestion", key=user, expect=403)
    org.call("PUT", f"/v1/orgs/{org.info.id}/egress/ceiling", {"mode": "open", "reason": "x"}, expect=403)
    org.call("GET", "/v1/egress/policies/mine", key=stack.access.api_key, expect=404)


def test_nothing_exceeds_the_ceiling_and_events_state_the_orgs_modes(org):
    def modes(event):
        details = org.last(event)["details"]
        return details["default_mode"], details["ceiling_mode"]

    for egress in ("open", "observe", {"mode": "open"}):
        assert (
            org.call("POST", "/v1/sandboxes", {"egress": egress}, expect=403)["code"] == "over_egress_ceiling"
        )
    assert org.last("sandbox.refused")["outcome"]["reason"] == "over_egress_ceiling"
    org.call("PUT", "/v1/egress/default", {"policy": "open"}, expect=403)
    org.ceiling(mode="open")
    assert modes("egress_ceiling.changed") == ("deny-all", "open")
    org.call("PUT", "/v1/egress/default", {"policy": "open"})
    assert modes("egress_default.changed") == ("open", "open")

    org.ceiling(allow=["*.good.test"])
    assert modes("egress_ceiling.changed") == ("allow-list", "allow-list")
    assert org.check("a.other.test") == (False, "no-entry")
    org.save("inside", allow=["a.good.test:443", "*.b.good.test"])
    assert modes("egress_policy.saved") == ("allow-list", "allow-list")
    for outside in ("a.good.test:22", "good.test", "203.0.113.1"):
        assert outside in org.save("outside", 403, allow=[outside])["error"]
    org.call("PUT", "/v1/egress/default", {"policy": "inside"})
    org.call("DELETE", "/v1/egress/policies/inside", expect=409)


def test_check_names_the_rule_that_decides(org, internet):
    internet.names.update({"inside.good.test": PRIVATE_ADDRESS, "local.good.test": LINK_LOCAL_ADDRESS})
    internet.address_of("public.good.test")
    org.save("ci", allow=["*.good.test", "*.good.test:3333"])
    assert org.check("public.good.test") == (False, "deny-all")
    assert org.check("https://public.good.test/a", egress="ci") == (True, "allow:*.good.test")
    assert org.check("public.good.test:22", egress="ci") == (False, "no-entry")
    assert org.check("public.good.test:3333", egress="ci") == (False, "fixed:mining-port")
    assert org.check("local.good.test", egress="ci") == (False, "fixed:link-local")
    assert org.check("inside.good.test", egress="ci") == (False, "fixed:private-range")
    org.ceiling(400, private_ranges=[f"{LINK_LOCAL_ADDRESS}/32"])
    org.ceiling(private_ranges=["10.77.0.0/24"])
    assert org.check("inside.good.test", egress="ci") == (True, "allow:*.good.test")
    denied = org.cli("egress", "check", "never.other.test", "--policy", "ci")
    assert denied.returncode == 3 and "no entry of the policy matches" in denied.stdout
    assert "never.other.test" not in internet.queries


FILE = "# Für CI\r\nMODE: Allow-List\r\n\r\n"
FILE += "  Files.Good.TEST.  # Wheels – all\r\nhttps://me:pw@Git.good.test/a.git#main\r\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_policy_file_as_people_save_it_gives_the_clean_policy(org, tmp_path, encoding):
    (path := tmp_path / "policy.txt").write_bytes(FILE.encode(encoding))
    result = org.cli("egress", "set", "ci", path, "--reason", "Sources.", "--json")
    assert result.returncode == 0, result.stderr
    entries = [(entry["destination"], entry["reason"]) for entry in json.loads(result.stdout)["allow"]]
    assert entries == [("files.good.test", "Wheels – all"), ("git.good.test", "Sources.")]


@pytest.mark.parametrize(
    "line", ["a.test b.test", "mode: lax", "*", "ftps://me:hunter2@a.test/", "10.0.0.1/8"]
)
def test_a_bad_line_is_named_and_the_policy_stays_as_it_was(org, line):
    org.save("ci", allow=["a.test"])
    error = org.save("ci", 400, text=f"ok.test\r\n\r\n{line}\r\n")["error"]
    assert error.startswith("Line 3: ") and "hunter2" not in error
    assert org.call("GET", "/v1/egress/policies/ci")["version"] == 1


def test_the_largest_policy_is_saved_and_a_larger_one_refused(org):
    names = [f"host-{number}.good.test" for number in range(1001)]
    assert len(org.save("big", allow=names[:1000], reason="r" * 40)["allow"]) == 1000
    assert "Line 1001" in org.save("big", 400, text="\n".join(names))["error"]
    assert "kB" in org.save("wordy", 400, allow=names[:1000], reason="😀" * 200)["error"]


@given(st.lists(st.tuples(st.sampled_from(["a.test", "*.b.test:8", "mode:80"]), st.text(max_size=20))))
def test_a_rendered_file_reads_back_whatever_its_reasons_say(entries):
    parsed = parse_file(render_file(entries))
    assert [line.destination for line in parsed.lines] == [destination for destination, _ in entries]


@given(st.text("mode:secrt #\r\n\t.a", max_size=40))
def test_any_file_is_read_or_names_a_line(text):
    try:
        assert all(line.destination for line in parse_file(text).lines)
    except InvalidArgument as error:
        assert error.message.startswith("Line ")


def test_packages_come_from_the_hosts_own_configuration(tmp_path, monkeypatch):
    (tmp_path / "sources.list").write_text("deb http://apt.mirror.test:3142/debian stable main\n")
    (tmp_path / "apt.conf").write_text(
        f'Dir::Etc::sourcelist "{tmp_path}/sources.list"; Dir::Etc::sourceparts "-";'
    )
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    monkeypatch.setenv("PIP_INDEX_URL", "https://pip.mirror.test/simple")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "https://extra.mirror.test/simple")
    mirrors = find_mirrors()
    assert {"apt.mirror.test:3142", "pip.mirror.test", "extra.mirror.test"} <= set(mirrors.destinations)
    assert mirrors.env["PIP_INDEX_URL"] == "https://pip.mirror.test/simple"
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:hunter2@pip.mirror.test/simple")
    assert "hunter2" not in repr(find_mirrors())


def test_the_packages_policy_is_ready_to_use_and_cannot_be_replaced(org):
    policy = org.call("GET", "/v1/egress/policies/packages")
    assert policy["allow"] and {entry["approved_by"] for entry in policy["allow"]} == {"gateway"}
    assert org.check(policy["allow"][0]["destination"], egress="packages")[1] != "no-entry"
    org.save("packages", 400, allow=["a.test"])


@pytest.mark.parametrize(
    "fault",
    [
        {"value": "hunter2\r\nX-Other: 1"},
        {"value": " "},
        {"header": "Host"},
        {"header": "A: b"},
        {"host": "*.good.test"},
        {"host": "203.0.113.1"},
        {"host": "http://a.good.test"},
    ],
)
def test_a_secret_that_is_not_one_header_for_one_host_is_refused(org, fault):
    error = org.call(
        "PUT", "/v1/secrets/api", {"host": "a.good.test", "value": "hunter2", **fault}, expect=400
    )
    assert "hunter2" not in error["error"] and org.call("GET", "/v1/secrets") == []


def test_the_grpc_face_has_the_same_policies(org, stack):
    address = json.loads((stack.home.path / "endpoints.json").read_text())["grpc"]
    key = [("authorization", f"Bearer {org.info.api_key}")]
    with grpc.insecure_channel(address) as channel:
        egress = egress_pb2_grpc.EgressServiceStub(channel)
        egress.SetSecret(egress_pb2.SetSecretRequest(name="api", host="b.test", value="x"), metadata=key)
        draft = {
            "allow": [{"destination": "A.test", "reason": "Why."}],
            "secrets": ["api"],
            "limits": {"bytes_per_second": 4096},
        }
        saved = egress.SaveEgressPolicy(
            egress_pb2.SaveEgressPolicyRequest(name="ci", draft=draft), metadata=key
        ).policy
        assert (saved.allow[0].destination, saved.limits.bytes_per_second) == ("a.test", 4096)
        assert org.call("GET", "/v1/egress/policies/ci")["secrets"] == ["api"]
        check = egress_pb2.CheckEgressRequest(destination="b.test", egress="ci")
        assert egress.CheckEgress(check, metadata=key).rule == "allow:b.test:443"
        assert egress.DeleteSecret(egress_pb2.DeleteSecretRequest(name="api"), metadata=key).deletion_id
        assert egress.CheckEgress(check, metadata=key).rule == "no-entry"

"""A workload's token for a key, and the bounds on what an org's issuer can make the gateway do."""

import asyncio
import base64
import json
import socket
import time
from contextlib import nullcontext, suppress
from urllib.parse import parse_qs, urlsplit

import pytest
import pytest_asyncio
from hypothesis import given
from hypothesis import strategies as st
from joserfc import jwt
from joserfc.jwk import ECKey, OctKey

from stockade import AsyncClient, Client, errors
from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.http import server
from stockade_gateway.sign_in import issuers
from stockade_gateway.sign_in.rules import Rule
from stockade_gateway.wiring.faces import app_of
from stockade_services.errors import InvalidArgument
from tests.gateway.inprocess.rig import ok, running_rig
from tests.sign_in.stand_in import ISSUER, JWKS, KEY, PROVIDER, RULE, exchange, token

GITHUB = "https://token.actions.githubusercontent.com"
DISCOVERY = "/.well-known/openid-configuration"
shared = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def rig():
    async with running_rig() as made:
        with server.bind(GatewaySettings.model_construct(port=0)) as listener:
            made.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            async with server.serve(app_of(made.gateway), listener, made.settings):
                yield made


@pytest_asyncio.fixture(loop_scope="module")
async def org(rig):
    return await rig.new_org(claimed=True)


def publish(internet, name, keys=JWKS, **metadata):
    document = {"issuer": f"https://{name}", "jwks_uri": f"https://{name}/keys", **metadata}

    def answer(request):
        return 200, {}, json.dumps(document if request.path == DISCOVERY else keys).encode()

    return internet.serve(name, answer, tls=True)


@pytest.mark.parametrize(
    ("issuer", "claims", "is_narrow"),
    [
        (GITHUB, {"repository": "acme/shop", "ref": "refs/heads/*"}, True),
        (GITHUB, {"repository": ["acme/*", "acme-labs/x"]}, True),
        (GITHUB, {"repository_owner_id": "65"}, True),
        (GITHUB, {"sub": "repo:acme/shop:environment:prod"}, True),
        (ISSUER, {"sub": "system:serviceaccount:ci:*"}, True),
        (GITHUB, {"ref": "refs/heads/main", "workflow": "deploy"}, False),
        (GITHUB, {"repository": "acme*"}, False),
        (GITHUB, {"repository": ["acme/shop", "*"]}, False),
        (GITHUB, {"repository": "*/shop"}, False),
        (GITHUB, {"repository_owner": "acme*"}, False),
        (GITHUB, {"sub": "repo:*"}, False),
        (GITHUB, {"sub": "repo:acme*"}, False),
        (GITHUB, {"sub": "environment:prod"}, False),
        (ISSUER, {"sub": "project_path:*"}, False),
        (ISSUER, {"sub": "system:serviceaccount:*"}, False),
        (ISSUER, {}, False),
    ],
)
def test_a_rule_must_name_its_own_repositories_or_namespace(issuer, claims, is_narrow):
    with nullcontext() if is_narrow else pytest.raises(InvalidArgument):
        Rule.parse(issuer=issuer, claims=claims)


@given(st.text("ab/*", min_size=1, max_size=5), st.text("ab", min_size=1, max_size=3))
def test_no_rule_admits_the_repositories_of_two_owners(pattern, owner):
    with suppress(InvalidArgument):
        rule = Rule.parse(issuer=GITHUB, claims={"repository": pattern})
        assert rule.unmet_by({"repository": f"{owner}/a"}) or pattern.startswith(f"{owner}/")


@given(st.lists(st.one_of(st.sampled_from(token().split(".")), st.text(max_size=8)), max_size=4))
def test_anything_that_is_no_token_is_refused_in_words(parts):
    with pytest.raises(issuers.BadToken):
        issuers.verify(".".join(parts), issuers.key_set(JWKS), ISSUER, "another audience")


@shared
async def test_only_a_token_that_meets_the_rule_gets_a_key(rig, org):
    rule = ok(await org.put("/v1/workloads/ci", json=RULE))["id"]
    for code, claims in (
        ("claims_not_allowed", {"repository": "acme/shop2"}),
        ("claims_not_allowed", {"repository": ["acme/shop"]}),
        ("wrong_aud", {"aud": "wl_another"}),
        ("wrong_iss", {"iss": GITHUB}),
        ("wrong_exp", {"exp": None}),
        ("wrong_nbf", {"nbf": int(time.time()) + 600}),
        ("token_expired", {"exp": int(time.time()) - 60}),
        ("invalid_token", {"key": ECKey.generate_key(parameters={"kid": KEY.kid})}),
    ):
        assert (await exchange(rig, rule, **claims)).json()["code"] == code
    payload = token(aud=rule, repository="acme/shop").split(".")[1]
    unsigned = base64.urlsafe_b64encode(b'{"alg":"none"}').decode().rstrip("=") + f".{payload}."
    claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
    symmetric = jwt.encode({"alg": "HS256", "kid": KEY.kid}, claims, OctKey.import_key(JWKS["keys"][0]["x"]))
    for forged in (unsigned, symmetric):
        assert (
            await org.post("/v1/sessions/workload", json={"rule": rule, "token": forged})
        ).status_code == 401
    assert len(await rig.events("auth.failed", org)) == 10 and not await rig.events(
        "workload_token.exchanged", org
    )

    session = ok(await exchange(rig, rule, run_id="7"))
    job = rig.caller(session["api_key"])
    await job.sandbox()
    (created,), (exchanged,) = [
        await rig.events(n, org) for n in ("sandbox.created", "workload_token.exchanged")
    ]
    assert (created["actor"]["subject"], created["actor"]["authentication"]) == ("ci", "workload")
    assert exchanged["details"]["key_id"] == created["actor"]["id"] and session["expires_in_seconds"] == 3600
    assert exchanged["details"]["claims"]["run_id"] == "7"
    assert (await (await rig.new_org(claimed=True)).delete("/v1/workloads/ci")).status_code == 404
    ok(await org.delete("/v1/workloads/ci"))
    assert (await job.get("/v1/me")).status_code == 401


@shared
async def test_a_workload_cannot_make_access_that_outlasts_its_key(rig, org):
    rule = ok(await org.put("/v1/workloads/ci", json=RULE | {"scopes": ["admin"]}))["id"]
    job = rig.caller(ok(await exchange(rig, rule))["api_key"])
    for reply in (
        await job.post("/v1/keys", json={"name": "k"}),
        await job.put("/v1/workloads/x", json=RULE),
    ):
        assert reply.json()["code"] == "workload_not_allowed"


@shared
async def test_a_github_job_needs_one_variable(rig, org, internet, monkeypatch):
    site = publish(internet, "tokens.ci.test")
    body = {"issuer": site.url, "claims": {"sub": "repo:acme/shop:*"}}
    rule = ok(await org.put("/v1/workloads/ci", json=body))["id"]

    def runner(request):
        (audience,) = parse_qs(urlsplit(request.path).query)["audience"]
        assert request.headers["Authorization"] == "Bearer the-jobs" and "api-version=2.0" in request.path
        made = token(iss=site.url, aud=audience, sub="repo:acme/shop:ref:refs/heads/main")
        return 200, {}, json.dumps({"value": made}).encode()

    address = internet.serve("runner.ci.test", runner).address
    monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_URL", f"http://{address}/idtoken?api-version=2.0")
    monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "the-jobs")
    monkeypatch.setenv("STOCKADE_WORKLOAD", rule)
    with Client(rig.url) as client:
        for _ in range(2):
            assert await asyncio.to_thread(client.sandboxes.list) == []
    assert len(await rig.events("workload_token.exchanged", org)) == 1


@shared
async def test_a_pod_reads_its_token_again_for_each_new_key(rig, org, tmp_path, monkeypatch):
    account = "system:serviceaccount:ci:runner"
    rule = ok(await org.put("/v1/workloads/pods", json=RULE | {"claims": {"sub": account}}))["id"]
    monkeypatch.setenv("STOCKADE_WORKLOAD", rule)
    monkeypatch.setenv("STOCKADE_WORKLOAD_TOKEN_FILE", str(tmp_path / "token"))
    async with AsyncClient(rig.url) as client:
        with pytest.raises(errors.ConfigurationError, match="no token"):
            await client.sandboxes.list()
        for run in ("first", "second"):
            pod = {"kubernetes.io": {"namespace": "ci"}, "jti": run}
            (tmp_path / "token").write_text(token(aud=[rule], sub=account, **pod) + "\n")
            await client.sandboxes.list()
            client.transport.connection.workload._renew_at -= 1801
    events = await rig.events("workload_token.exchanged", org)
    assert [event["details"]["claims"]["jti"] for event in events] == ["first", "second"]


@shared
async def test_an_issuers_new_key_is_fetched_but_strangers_cannot_make_the_gateway_ask_often(
    rig, org, internet, monkeypatch
):
    keys, newer = {"keys": list(JWKS["keys"])}, ECKey.generate_key(auto_kid=True)
    site = publish(internet, "rotating.ci.test", keys)
    rule = ok(await org.put("/v1/workloads/ci", json=RULE | {"issuer": site.url, "jwks": None}))["id"]
    keys["keys"].append(newer.as_dict(private=False))
    monkeypatch.setattr(issuers, "RETRY_SECONDS", 3600)
    assert (await exchange(rig, rule, iss=site.url, key=newer)).status_code == 401 and len(site.requests) == 2
    monkeypatch.setattr(issuers, "RETRY_SECONDS", 0)
    ok(await exchange(rig, rule, iss=site.url, key=newer))


@shared
async def test_an_orgs_issuer_is_held_to_the_fixed_rules_and_to_bounds(org, internet, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as inside:
        inside.setblocking(False)
        local = f"127.0.0.1:{inside.getsockname()[1]}"
        moved = (302, {"Location": f"https://{local}/"}, b"")
        for issuer, said in {
            f"https://{local}": "does not connect",
            f"http://{local}": "https URL",
            publish(internet, "keys.id.test", jwks_uri=f"https://{local}/keys").url: "does not connect",
            publish(internet, "liar.id.test", issuer=ISSUER).url: "calls itself",
            publish(internet, "large.id.test", padding="x" * 300_000).url: "more than 256 KiB",
            publish(internet, "empty.id.test", {"keys": [{"kty": "oct", "k": "YQ"}]}).url: "no public key",
            internet.serve("moved.id.test", lambda _: moved, tls=True).url: "status 302",
            internet.serve("deep.id.test", lambda _: (200, {}, b"[" * 200_000), tls=True).url: "JSON",
        }.items():
            for path, body in (("identity-provider", PROVIDER), ("workloads/ci", RULE | {"jwks": None})):
                assert said in (await org.put(f"/v1/{path}", json=body | {"issuer": issuer})).json()["error"]
        with pytest.raises(BlockingIOError):
            inside.accept()
    monkeypatch.setattr(issuers, "ANSWER_SECONDS", 0.2)
    slow = internet.serve("slow.id.test", lambda _: time.sleep(1) or moved, tls=True).url
    assert "did not answer" in (await org.put("/v1/identity-provider", json=PROVIDER | {"issuer": slow})).text

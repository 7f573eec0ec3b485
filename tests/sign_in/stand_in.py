"""An issuer that answers in the test's own process, for tests of what the gateway does with its word."""

import time
from urllib.parse import parse_qsl, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey

from stockade_gateway.sign_in.issuers import unusable
from stockade_gateway.sign_in.oidc import challenge_of
from tests.gateway.inprocess.rig import ok

ISSUER = "https://id.test"
KEY = ECKey.generate_key(auto_kid=True)
JWKS = {"keys": [KEY.as_dict(private=False)]}
GROUPS = {"admins": ["admin", "audit", "sandboxes"], "engineers": ["sandboxes"]}
PROVIDER = {"issuer": ISSUER, "client_id": "stockade", "client_secret": "a-client-secret", "groups": GROUPS}
RULE = {"issuer": ISSUER, "claims": {"repository": "acme/shop"}, "jwks": JWKS}
VERIFIER = "v" * 43


def token(key=KEY, **claims):
    claims = {"iss": ISSUER, "sub": "someone", "exp": int(time.time()) + 300, **claims}
    given = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode({"alg": "ES256", "kid": key.kid}, given, key)


def exchange(rig, rule_id, **claims):
    sent = token(**{"aud": rule_id, "repository": "acme/shop", **claims})
    return rig.caller("none").post("/v1/sessions/workload", json={"rule": rule_id, "token": sent})


class StandIn:
    """`accounts` has each person's groups. Call `attach` again after the gateway restarts."""

    def __init__(self, rig, org=None):
        self.rig, self.org, self.accounts, self.down, self.refreshes = rig, org, {}, False, True
        self.attach()

    def attach(self):
        self.rig.gateway.issuers.of(self.org.id if self.org else "", ISSUER).ask = self.ask

    async def set_up(self, **policy):
        ok(await self.org.put("/v1/identity-provider", json=PROVIDER | policy))
        return self

    async def ask(self, url, form=None, **_):
        if self.down:
            raise unusable("is down")
        if not form:
            names = ("authorization_endpoint", "token_endpoint", "jwks_uri")
            return 200, {"issuer": ISSUER, **JWKS, **{name: f"{ISSUER}/{name}" for name in names}}
        name = form.get("refresh_token") or form["code"]
        if name not in self.accounts:
            return 400, {"error": "invalid_grant"}
        claims = {"sub": name, "email": f"{name}@corp.test", "groups": self.accounts[name], **self._claims}
        return 200, {"id_token": token(aud="stockade", **claims), "refresh_token": self.refreshes and name}

    async def visit(self, name, groups=("admins",), *, terminal="", **claims):
        """The page that a browser comes back to."""
        self.accounts[name], browser = list(groups), self.rig.caller("none")
        form = {"org": self.org.slug if self.org else "", "terminal": terminal}
        begun = await browser.post("/console/sign-in/provider", data=form)
        if "refresh" not in begun.headers:
            return begun
        sent = dict(parse_qsl(urlsplit(begun.headers["refresh"].partition("url=")[2]).query))
        self._claims = {"nonce": sent["nonce"], "amr": ["mfa"], **claims}
        return await browser.get(sent["redirect_uri"], params={"state": sent["state"], "code": name})

    async def code(self, name, *arguments, **claims):
        page = await self.visit(name, *arguments, terminal=challenge_of(VERIFIER), **claims)
        assert page.status_code == 200, page.text
        return page.text.partition('id="code">')[2].partition("<")[0]

    async def sign_in(self, name, *arguments, **claims):
        """A caller with that person's session."""
        body = {"code": await self.code(name, *arguments, **claims), "verifier": VERIFIER}
        return self.rig.caller(
            ok(await self.rig.caller("none").post("/v1/sessions/terminal", json=body))["api_key"]
        )

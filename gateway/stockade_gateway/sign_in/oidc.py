"""The gateway as a provider's client: the authorization code flow with PKCE, and refreshing."""

import base64
import hashlib
import json
from dataclasses import dataclass, field
from urllib.parse import quote_plus

import httpx

from stockade_gateway.core.principal import Scope
from stockade_gateway.identity.people import Vouched
from stockade_gateway.sign_in.issuers import MAX_TOKEN, BadToken, Issuer, Json, unusable
from stockade_gateway.sign_in.policy import Policy
from stockade_services.errors import Unauthenticated

MAX_NAME = 200
MAX_SUBJECT = 255


class Disowned(Unauthenticated):
    default_code = "provider_refused"


def challenge_of(verifier: str) -> str:
    digest = hashlib.sha256(verifier.encode(errors="replace")).digest()
    return base64.urlsafe_b64encode(digest).decode().rstrip("=")


@dataclass(frozen=True)
class Attempt:
    """One sign-in. Its values follow from a secret that only the browser keeps, so nothing is stored."""

    secret: str = field(repr=False)
    redirect_uri: str

    def value(self, purpose: str) -> str:
        return challenge_of(f"{purpose} {self.redirect_uri} {self.secret}")


def _words(value: object) -> list[str]:
    """Some providers give a list of one as a string."""
    return [word for word in (value if isinstance(value, list) else [value]) if isinstance(word, str)]


def _is_text(value: object, longest: int) -> bool:
    return isinstance(value, str) and 0 < len(value) <= longest and value.isprintable()


async def authorization_url(policy: Policy, issuer: Issuer, attempt: Attempt) -> str:
    metadata = (await issuer.published()).metadata
    offered = _words(metadata.get("scopes_supported"))
    usual = [name for name in ("email", "profile", "groups", "offline_access") if name in offered]
    scopes = list(dict.fromkeys(["openid", *usual, *policy.request_scopes]))
    asks_claims = metadata.get("claims_parameter_supported") is True
    query = {
        "response_type": "code",
        "client_id": policy.client_id,
        "redirect_uri": attempt.redirect_uri,
        "scope": " ".join(scopes),
        "state": attempt.value("state"),
        "nonce": attempt.value("nonce"),
        "code_challenge": challenge_of(attempt.value("verifier")),
        "code_challenge_method": "S256",
        "prompt": policy.prompt if "offline_access" in scopes else "",
        "acr_values": " ".join(policy.acr_values),
        "claims": json.dumps({"id_token": {"amr": None}}) if asks_claims else "",
    }
    url = httpx.URL(await issuer.endpoint("authorization_endpoint"))
    return str(url.copy_merge_params({name: value for name, value in query.items() if value}))


@dataclass(frozen=True)
class Client:
    policy: Policy
    issuer: Issuer
    secret: str = field(repr=False)

    async def redeem(self, attempt: Attempt, code: str) -> tuple[Vouched, str | None]:
        """Who signed in, and their refresh token if the provider gave one."""
        tokens = await self._tokens(
            grant_type="authorization_code",
            code=code,
            redirect_uri=attempt.redirect_uri,
            code_verifier=attempt.value("verifier"),
        )
        signed = await self._id_token(tokens, nonce=attempt.value("nonce"))
        if not _is_text(signed["sub"], MAX_SUBJECT):
            raise BadToken("The token's `sub` is missing or wrong.", code="wrong_sub")
        claims = signed
        if not {self.policy.groups_claim, "email"} <= signed.keys():
            claims = await self._user_info(tokens, signed["sub"]) | signed
        # An address that nobody has verified would let someone choose their name in the log.
        email = None if claims.get("email_verified") in (False, "false") else claims.get("email")
        names = (email, claims.get("preferred_username"), signed["sub"][:MAX_NAME])
        amr = [method for method in _words(signed.get("amr")) if _is_text(method, 64)][:16]
        acr = signed["acr"] if _is_text(signed.get("acr"), 256) else None
        who = Vouched(
            self.policy.issuer,
            signed["sub"],
            next(str(name) for name in names if _is_text(name, MAX_NAME)),
            self._scopes(claims),
            self.policy.had_second_factor(amr, acr),
            amr,
            acr,
        )
        return who, refresh_token_in(tokens)

    async def refresh(self, refresh_token: str) -> Json:
        return await self._tokens(grant_type="refresh_token", refresh_token=refresh_token)

    async def scopes_now(self, tokens: Json, subject: str) -> frozenset[Scope]:
        """By what `refresh` returned."""
        claims = await self._id_token(tokens, sub=subject) if "id_token" in tokens else {}
        if self.policy.groups_claim not in claims:
            claims = await self._user_info(tokens, subject)
        return self._scopes(claims)

    def _scopes(self, claims: Json) -> frozenset[Scope]:
        return self.policy.scopes_for(_words(claims.get(self.policy.groups_claim)))

    async def _tokens(self, **form: str) -> Json:
        url = await self.issuer.endpoint("token_endpoint")
        methods = _words(
            (await self.issuer.published()).metadata.get("token_endpoint_auth_methods_supported")
        )
        if "client_secret_post" in methods and "client_secret_basic" not in methods:
            form |= {"client_id": self.policy.client_id, "client_secret": self.secret}
            status, answer = await self.issuer.ask(url, form)
        else:
            basic = (quote_plus(self.policy.client_id), quote_plus(self.secret))
            status, answer = await self.issuer.ask(url, form, auth=basic)
        if answer.get("error") == "invalid_grant":
            raise Disowned("The identity provider no longer accepts this sign-in. Sign in again.")
        if status != 200:
            said = str(answer.get("error", status))[:64]
            raise unusable(f"refused the gateway with {said!r}. Check the client's id and secret")
        return answer

    async def _id_token(self, tokens: Json, **expected: str) -> Json:
        claims = await self.issuer.verify(str(tokens.get("id_token")), self.policy.client_id, **expected)
        only_ours = _words(claims["aud"]) == [self.policy.client_id]
        if claims.get("azp", self.policy.client_id if only_ours else None) != self.policy.client_id:
            raise BadToken("The token was made for another client.", code="wrong_aud")
        return claims

    async def _user_info(self, tokens: Json, subject: str) -> Json:
        if "userinfo_endpoint" not in (await self.issuer.published()).metadata:
            return {}
        bearer = {"Authorization": f"Bearer {tokens.get('access_token')}"}
        claims = await self.issuer.read(await self.issuer.endpoint("userinfo_endpoint"), headers=bearer)
        if claims.get("sub") != subject:
            raise BadToken("The provider described someone else.", code="wrong_sub")
        return claims


def refresh_token_in(tokens: Json) -> str | None:
    return str(tokens["refresh_token"]) if _is_text(tokens.get("refresh_token"), MAX_TOKEN) else None

"""Signing in by a key or an identity provider, for the console or `stockade login`, and signing out."""

import secrets
from typing import Annotated
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import RedirectResponse

from stockade_gateway.console.destinations import destination
from stockade_gateway.console.rendering import COOKIE, ROOT, PageRoute, Text, go_to, page
from stockade_gateway.console.sessions import LIFETIME, ConsoleSessions
from stockade_gateway.identity.dependencies import source_ip
from stockade_gateway.sign_in.oidc import Attempt, challenge_of
from stockade_gateway.sign_in.providers import Providers, callback_path
from stockade_gateway.sign_in.sessions import Answer, SignIns
from stockade_gateway.sign_in.terminals import Terminals
from stockade_services.errors import PermissionDenied, StockadeError, Unauthenticated

ATTEMPT_SECONDS = 600
_CHALLENGE = r"^([A-Za-z0-9_-]{43})?$"


def _require_own_form(request: Request) -> None:
    origin = request.headers.get("origin")
    site = request.headers.get("sec-fetch-site")
    foreign = (
        site != "same-origin" if site else origin and urlsplit(origin).netloc != request.headers.get("host")
    )
    if foreign:
        raise PermissionDenied("This form was sent from another site.", code="cross_site_request")


def _set_cookie(
    request: Request, response: Response, name: str, value: str, path: str, seconds: float
) -> None:
    """It is sent with a link from another site, such as the provider's, and never with a form from one."""
    secure = request.url.scheme == "https"
    response.set_cookie(name, value, int(seconds), path=path, httponly=True, samesite="lax", secure=secure)


def _attempt_cookie(state: str) -> str:
    """Each attempt has its own, so that two tabs can sign in at once."""
    return f"stockade_sign_in_{challenge_of(state)[:8]}"


def _attempt(request: Request, org_slug: str, cookie: str) -> Attempt:
    return Attempt(cookie, str(request.base_url).rstrip("/") + callback_path(org_slug))


def routes(
    sessions: ConsoleSessions, providers: Providers, sign_ins: SignIns, terminals: Terminals
) -> APIRouter:
    router = APIRouter(prefix=ROOT, route_class=PageRoute, include_in_schema=False)

    async def form(
        request: Request, wanted: str, org: str = "", terminal: str = "", error: StockadeError | None = None
    ) -> Response:
        for_orgs, for_operators = await providers.offered()
        return page(
            request,
            "sign_in",
            error.http_status if error else 200,
            message=error and error.message,
            next=destination(wanted),
            org=org,
            terminal=terminal,
            for_orgs=for_orgs,
            for_operators=for_operators,
        )

    async def enter(request: Request, key: str, wanted: str) -> Response:
        token = await sessions.open(key, source_ip(request), request.cookies.get(COOKIE, ""))
        response = RedirectResponse(destination(wanted), 303)
        _set_cookie(request, response, COOKIE, token, ROOT, LIFETIME.total_seconds())
        return response

    @router.get("/sign-in")
    async def sign_in_form(
        request: Request,
        next: str = "",
        org: Text = "",
        terminal: Annotated[str, Query(pattern=_CHALLENGE)] = "",
    ) -> Response:
        return await form(request, next, org, terminal)

    @router.post("/sign-in")
    async def sign_in(
        request: Request, key: Annotated[str, Form()] = "", next: Annotated[str, Form()] = ""
    ) -> Response:
        _require_own_form(request)
        try:
            return await enter(request, key.strip(), next)
        except (Unauthenticated, PermissionDenied) as error:
            return await form(request, next, error=error)

    @router.post("/sign-in/provider")
    async def go_to_provider(
        request: Request,
        org: Annotated[str, Form(max_length=100, pattern=r"^[^\x00]*$")] = "",
        next: Annotated[str, Form()] = "",
        terminal: Annotated[str, Form(pattern=_CHALLENGE)] = "",
    ) -> Response:
        """Only a form of ours starts this, or a link could send people to any address that an org chose."""
        _require_own_form(request)
        kept = {"secret": secrets.token_urlsafe(32), "next": destination(next), "terminal": terminal}
        try:
            visitor = await sign_ins.visitor(org.strip().lower(), source_ip(request))
            attempt = _attempt(request, visitor.org_slug, urlencode(kept))
            url = await providers.door(visitor.org_id, attempt)
        except StockadeError as error:
            return await form(request, next, org, terminal, error)
        # A redirect would break the pages' rule that a form leads only to this site.
        response = page(request, "sign_in_step", url=url, code=None)
        response.headers["Refresh"] = f"0; url={url}"
        name, path = _attempt_cookie(attempt.value("state")), callback_path(visitor.org_slug)
        _set_cookie(request, response, name, attempt.secret, path, ATTEMPT_SECONDS)
        return response

    @router.get("/sign-in/operators")
    @router.get("/sign-in/orgs/{org}")
    async def back_from_provider(
        request: Request, state: str = "", code: str = "", iss: str = "", error: Text = ""
    ) -> Response:
        org, cookie = request.path_params.get("org", ""), request.cookies.get(_attempt_cookie(state), "")
        attempt, kept = _attempt(request, org, cookie), dict(parse_qsl(cookie))
        wanted, terminal = kept.get("next", ""), kept.get("terminal", "")
        try:
            if not (cookie and secrets.compare_digest(attempt.value("state").encode(), state.encode())):
                raise Unauthenticated("This sign-in began in another browser, or too long ago. Begin again.")
            visitor = await sign_ins.visitor(org, source_ip(request))
            key = await sign_ins.finish(visitor, attempt, Answer(code, iss, error))
            if terminal:
                response = page(
                    request, "sign_in_step", url=None, code=await terminals.offer(key.token, terminal)
                )
            else:
                response = await enter(request, key.token, wanted)
        except StockadeError as refusal:
            response = await form(request, wanted, org, terminal, refusal)
        if cookie:
            response.delete_cookie(_attempt_cookie(state), path=callback_path(quote(org)))
        return response

    @router.post("/sign-out")
    async def sign_out(request: Request) -> Response:
        _require_own_form(request)
        await sessions.close(request.cookies.get(COOKIE, ""), source_ip(request))
        response = go_to("/sign-in")
        response.delete_cookie(COOKIE, path=ROOT)
        return response

    return router

"""`stockade login` and `stockade logout`. The gateway speaks to the provider, so any browser will do."""

import base64
import hashlib
import os
import secrets
import sys
import webbrowser
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any
from urllib.parse import urlencode

import typer

from stockade import logins
from stockade.cli.output import note
from stockade.connection import Connection
from stockade.errors import AuthenticationFailed, ConfigurationError
from stockade.sync.transport import Transport
from stockade.workload import WorkloadKey

Url = Annotated[str | None, typer.Option(help="The gateway. By default STOCKADE_URL, or the last one used.")]
Operator = Annotated[bool, typer.Option("--operator", help="As an operator, not as an org's member.")]


def login(
    org: Annotated[str | None, typer.Argument(help="The org's slug. By default, the last one used.")] = None,
    url: Url = None,
    operator: Operator = False,
    workload: Annotated[
        str | None, typer.Option(metavar="RULE_ID", help="As a CI job or a pod, by its own token.")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the address here, if there is a desktop.")] = True,
    print_key: Annotated[bool, typer.Option("--print", help="Print the key, and do not keep it.")] = False,
) -> None:
    """Sign in with your company's identity. Later commands and the SDK then need no key."""
    if sum(map(bool, (org, operator, workload))) > 1:
        raise typer.BadParameter("Give only one of an org, --operator and --workload.")
    gateway = Connection.without_key(url)
    if workload:
        key = WorkloadKey(gateway, workload).get()
    else:
        key = _by_browser(gateway, "" if operator else org or logins.org_for(gateway.url) or "", browser)
    me = _call(replace(gateway, key=key), "GET", "/v1/me")
    slug = me["org"] and me["org"]["slug"]
    note(f"Signed in to {gateway.url} as {me['name']}, {f'in {slug}' if slug else 'an operator'}.")
    if print_key:
        print(key)
        return
    earlier = logins.key_for(gateway.url, operator=not slug)
    logins.save(gateway.url, key, operator=not slug, org=slug)
    _end(gateway, earlier)
    if os.environ.get(variable := "STOCKADE_API_KEY" if slug else "STOCKADE_OPERATOR_KEY"):
        note(f"{variable} is set, and is used first. Unset it.")
    if Connection.without_key().url != gateway.url:
        note(f"Commands here go to another install. Set STOCKADE_URL={gateway.url}.")


def logout(url: Url = None) -> None:
    """End the sessions that `stockade login` keeps for this gateway."""
    gateway, ended = Connection.without_key(url), False
    for operator in (False, True):
        if key := logins.key_for(gateway.url, operator=operator):
            _end(gateway, key)
            logins.save(gateway.url, None, operator=operator)
            ended = True
    note(f"Signed out of {gateway.url}." if ended else f"There is no session for {gateway.url}.")


def _by_browser(gateway: Connection, org: str, browser: bool) -> str:
    verifier = secrets.token_urlsafe(32)
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
    query = {"terminal": challenge} | ({"org": org} if org else {})
    address = f"{gateway.url}/console/sign-in?{urlencode(query)}"
    note(f"Open this in a browser, on any machine:\n\n  {address}\n\nThen paste the code that it shows:")
    # Without a desktop, the module would start a text browser in this terminal.
    has_desktop = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if browser and has_desktop and "SSH_CONNECTION" not in os.environ and sys.stdin.isatty():
        webbrowser.open(address)
    if not (code := sys.stdin.readline().strip()):
        raise ConfigurationError("No code was given. A CI job uses STOCKADE_WORKLOAD instead.")
    return str(
        _call(gateway, "POST", "/v1/sessions/terminal", json={"code": code, "verifier": verifier})["api_key"]
    )


def _end(gateway: Connection, key: str | None) -> None:
    if key:
        with suppress(AuthenticationFailed):  # It has ended already.
            _call(replace(gateway, key=key), "DELETE", "/v1/sessions/current")


def _call(connection: Connection, method: str, path: str, **options: Any) -> Any:
    transport = Transport(connection, timeout=30)
    try:
        return transport.json(method, path, **options)
    finally:
        transport.disconnect()

"""Gets a key for a CI job or a pod by its own OpenID token, and a new one before that runs out."""

import asyncio
import os
import threading
import time
from collections.abc import AsyncGenerator, Generator
from pathlib import Path

import httpx2

from stockade.connection import Connection
from stockade.errors import ConfigurationError
from stockade.sync.transport import Transport

POD_TOKEN = Path("/var/run/secrets/stockade/token")
_SECONDS = 30


class WorkloadKey(httpx2.Auth):
    def __init__(self, gateway: Connection, rule: str) -> None:
        self._gateway, self._rule = gateway, rule
        self._key, self._renew_at, self._renewing = "", 0.0, threading.Lock()

    def get(self) -> str:
        """It has at least half of its life left, since a stream ends with the key that opened it."""
        with self._renewing:
            if time.time() >= self._renew_at:
                body = {"rule": self._rule, "token": own_token(self._rule)}
                transport = Transport(self._gateway, timeout=_SECONDS)
                try:
                    session = transport.json("POST", "/v1/sessions/workload", json=body)
                finally:
                    transport.disconnect()
                self._key, self._renew_at = (
                    session["api_key"],
                    time.time() + session["expires_in_seconds"] / 2,
                )
            return self._key

    def sync_auth_flow(self, request: httpx2.Request) -> Generator[httpx2.Request, httpx2.Response, None]:
        request.headers["Authorization"] = f"Bearer {self.get()}"
        self._note((yield request))

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        request.headers["Authorization"] = f"Bearer {await asyncio.to_thread(self.get)}"
        self._note((yield request))

    def _note(self, response: httpx2.Response) -> None:
        """A change to the rule ends its keys, so the next call gets another."""
        if response.status_code == 401:
            self._renew_at = 0


def own_token(audience: str) -> str:
    if token := os.environ.get("STOCKADE_WORKLOAD_TOKEN"):
        return token
    named = os.environ.get("STOCKADE_WORKLOAD_TOKEN_FILE")
    if not named and (url := os.environ.get("ACTIONS_ID_TOKEN_REQUEST_URL")):
        return _from_github_actions(url, audience)
    try:
        return Path(named or POD_TOKEN).read_text(encoding="utf-8-sig").strip()
    except (OSError, ValueError) as error:
        raise ConfigurationError(
            f"STOCKADE_WORKLOAD is set, but there is no token ({error}). In GitHub Actions, give the job the "
            "permission `id-token: write`. Elsewhere set STOCKADE_WORKLOAD_TOKEN, or "
            "STOCKADE_WORKLOAD_TOKEN_FILE."
        ) from None


def _from_github_actions(url: str, audience: str) -> str:
    bearer = {"Authorization": f"Bearer {os.environ.get('ACTIONS_ID_TOKEN_REQUEST_TOKEN', '')}"}
    try:
        asked = httpx2.URL(url).copy_merge_params({"audience": audience})
        return str(httpx2.get(asked, headers=bearer, timeout=_SECONDS).raise_for_status().json()["value"])
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, KeyError) as error:
        raise ConfigurationError(f"GitHub Actions gave this job no token ({type(error).__name__}).") from None

# Generated from ../aio/transport.py by `make generate`. Do not edit.
"""HTTP to the gateway, with retries where they are safe and every failure translated."""

import logging
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from time import sleep
from typing import Any, TypedDict, Unpack
from urllib.parse import quote

import httpx2

from stockade import errors
from stockade.connection import Connection
from stockade.sse import Frame, frame

TIMEOUT = 300.0
RETRIES = 2
LONGEST_RETRY_WAIT = 10.0
_BEING_BUILT = "template_being_built"


class Options(TypedDict, total=False):
    """`None` values in `params`, and at the top of `json`, are left out."""

    params: Mapping[str, Any]
    json: Mapping[str, Any]
    content: bytes | Iterable[bytes]
    data: Mapping[str, Any]
    files: Any
    headers: Mapping[str, str]
    timeout: float


def segment(value: str) -> str:
    """`value` as exactly one segment of a path."""
    if not value:
        raise errors.InvalidRequest("An id or name cannot be empty.", code="invalid_argument")
    return quote(value, safe="").replace(".", "%2E") if value in (".", "..") else quote(value, safe="")


class Transport:
    def __init__(self, connection: Connection, *, timeout: float = TIMEOUT, retries: int = RETRIES) -> None:
        self.connection = connection
        self._timeout = timeout
        self._retries = retries
        self._http = self._new_pool()

    def _new_pool(self) -> httpx2.Client:
        key = {"Authorization": f"Bearer {self.connection.key}"} if self.connection.key else {}
        return httpx2.Client(
            base_url=self.connection.url,
            headers={**key, "User-Agent": "stockade-python"},
            auth=self.connection.workload,
            timeout=httpx2.Timeout(self._timeout, connect=10),
            # The gateway may close an idle connection after 5 s, so leave first.
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=4),
            verify=self.connection.tls(),
            trust_env=not self.connection.is_local,
        )

    def disconnect(self) -> None:
        """Close the open connections. A later call, by a fork that outlives its parent, opens new ones."""
        self._http.close()

    def request(self, method: str, path: str, **options: Unpack[Options]) -> httpx2.Response:
        """One call, read whole. It is tried again only if repeating it is harmless."""
        repeatable = method in ("GET", "DELETE") or "Idempotency-Key" in options.get("headers", {})
        retries, said = self._retries if repeatable else 0, ""
        while True:
            try:
                with self.stream(method, path, **options) as response:
                    response.read()
                    return response
            except (errors.Unavailable, errors.ConnectionFailed) as error:
                wait = error.retry_after if isinstance(error, errors.Unavailable) else 0.25
                if error.code == _BEING_BUILT and self._retries:  # The build's own time limit ends this wait.
                    if error.message != said:
                        logging.getLogger("stockade").warning(said := error.message)
                elif retries <= 0 or wait is None or wait > LONGEST_RETRY_WAIT:
                    raise
                else:
                    retries -= 1
                sleep(wait or 0)

    def json(self, method: str, path: str, **options: Unpack[Options]) -> Any:
        response = self.request(method, path, **options)
        try:
            return response.json() if response.content else None
        except ValueError:
            raise errors.ServerError(
                f"{self.connection.url} did not answer in JSON. Is it a gateway?"
            ) from None

    def create(self, path: str, body: Mapping[str, Any], idempotency_key: str | None) -> Any:
        headers = {"Idempotency-Key": idempotency_key or secrets.token_hex(16)}
        return self.json("POST", path, json=body, headers=headers)

    @contextmanager
    def stream(self, method: str, path: str, **options: Unpack[Options]) -> Iterator[httpx2.Response]:
        """One call whose body is still to be read."""
        sent: dict[str, Any] = dict(options)
        for name in sent.keys() & {"params", "json"}:
            sent[name] = {key: value for key, value in sent[name].items() if value is not None}
        if self._http.is_closed:
            self._http = self._new_pool()
        with self._translated(), self._http.stream(method, path, **sent) as response:
            if not response.is_success:
                response.read()
                raise _refusal(response)
            yield response

    @contextmanager
    def events(self, method: str, path: str, **options: Unpack[Options]) -> Iterator[Iterator[Frame]]:
        """One call's server-sent events as `(name, data)`. An `error` event is raised."""
        with self.stream(method, path, **options) as response:
            yield self._frames(response)

    def _frames(self, response: httpx2.Response) -> Iterator[Frame]:
        with self._translated():
            # The gateway bounds each event, and a cell's result can be far over the library's default.
            for event in httpx2.EventSource(response, max_event_size=None):
                yield frame(event.event, event.data)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except httpx2.ConnectError as error:
            hint = " Is it up? `stockade status` tells." if self.connection.is_local else ""
            message = f"Cannot connect to {self.connection.url} ({error}).{hint}"
            raise errors.ConnectionFailed(message, code="connection_failed") from error
        except httpx2.RequestError as error:
            message = f"The call to {self.connection.url} broke off ({error or type(error).__name__})."
            raise errors.ConnectionFailed(message, code="connection_lost") from error
        except (httpx2.InvalidURL, UnicodeEncodeError) as error:
            raise errors.InvalidRequest(f"This cannot be sent: {error}", code="invalid_argument") from error


def _refusal(response: httpx2.Response) -> errors.StockadeError:
    try:
        body = response.json()
    except ValueError:
        body = None
    if not (isinstance(body, dict) and "error" in body):
        body = {"error": f"{response.url.host} answered {response.status_code} {response.reason_phrase}."}
    wait = response.headers.get("Retry-After", "")
    return errors.from_body(body, response.status_code, float(wait) if wait.isdecimal() else None)

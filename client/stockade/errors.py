"""Everything that the SDK raises is a `StockadeError`."""

from collections.abc import Mapping
from typing import Any


class StockadeError(Exception):
    """`code` is a slug for programs, and `request_id` finds the call in the audit log."""

    def __init__(
        self,
        message: str,
        *,
        code: str = "error",
        status: int | None = None,
        request_id: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.status = status
        self.request_id = request_id
        self.retry_after = retry_after


class ConfigurationError(StockadeError):
    """There is no URL or key to use."""


class ConnectionFailed(StockadeError):
    """The gateway could not be reached, or its answer broke off."""


class InvalidRequest(StockadeError):
    """The request is malformed, too large or not supported."""


class AuthenticationFailed(StockadeError):
    """The key is unknown, expired or revoked."""


class PermissionDenied(StockadeError):
    """The key's scopes or the org's policy do not allow this."""


class NotFound(StockadeError):
    """It does not exist, or it is another org's."""


class Conflict(StockadeError):
    """It exists already, or its state does not allow this."""


class Unavailable(StockadeError):
    """A limit was reached or a service is down. Trying again after `retry_after` seconds may work."""


class DiskFull(StockadeError):
    """The guest or its host has no room."""


class ServerError(StockadeError):
    """The platform failed."""


class CommandFailed(StockadeError):
    """Raised by `check()` on a command that did not succeed."""


_BY_STATUS: dict[int, type[StockadeError]] = {
    401: AuthenticationFailed,
    403: PermissionDenied,
    404: NotFound,
    409: Conflict,
    429: Unavailable,
    501: InvalidRequest,
    503: Unavailable,
    507: DiskFull,
}


def from_body(body: Mapping[str, Any], status: int = 500, retry_after: float | None = None) -> StockadeError:
    """The exception for an error object. One that came in the middle of a reply has its own `status`."""
    status = body.get("status", status)
    kind = _BY_STATUS.get(status, InvalidRequest if status < 500 else ServerError)
    return kind(
        str(body["error"]),
        code=str(body.get("code", "error")),
        status=status,
        request_id=body.get("request_id"),
        retry_after=retry_after,
    )

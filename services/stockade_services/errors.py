"""The one tree of errors that services raise. The class alone decides the gRPC and HTTP status.

An error's message goes back to the caller, so it may name the caller's own file or command. For that
reason only the code is ever logged or recorded.
"""

from typing import ClassVar


class StockadeError(Exception):
    """Says what happened, to what, and what to do next. `code` is a slug for programs."""

    default_code: ClassVar[str] = "internal"
    http_status: ClassVar[int] = 500
    grpc_status: ClassVar[str] = "INTERNAL"

    def __init__(self, message: str, *, code: str | None = None, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.default_code
        self.retry_after = retry_after


class InvalidArgument(StockadeError):
    default_code, http_status, grpc_status = "invalid_argument", 400, "INVALID_ARGUMENT"


class Unauthenticated(StockadeError):
    default_code, http_status, grpc_status = "unauthenticated", 401, "UNAUTHENTICATED"


class PermissionDenied(StockadeError):
    default_code, http_status, grpc_status = "permission_denied", 403, "PERMISSION_DENIED"


class NotFound(StockadeError):
    default_code, http_status, grpc_status = "not_found", 404, "NOT_FOUND"


class AlreadyExists(StockadeError):
    default_code, http_status, grpc_status = "already_exists", 409, "ALREADY_EXISTS"


class Conflict(StockadeError):
    """The thing exists, but its state does not allow this."""

    default_code, http_status, grpc_status = "conflict", 409, "FAILED_PRECONDITION"


class TooLarge(StockadeError):
    default_code, http_status, grpc_status = "too_large", 413, "OUT_OF_RANGE"


class Exhausted(StockadeError):
    """A quota or a rate limit."""

    default_code, http_status, grpc_status = "limit_exceeded", 429, "RESOURCE_EXHAUSTED"


class Corrupt(StockadeError):
    """Stored data failed its check."""

    default_code, http_status, grpc_status = "corrupt", 500, "DATA_LOSS"


class NotSupported(StockadeError):
    default_code, http_status, grpc_status = "not_supported", 501, "UNIMPLEMENTED"


class Unavailable(StockadeError):
    """Trying again later may work."""

    default_code, http_status, grpc_status = "unavailable", 503, "UNAVAILABLE"


class TimedOut(StockadeError):
    default_code, http_status, grpc_status = "timeout", 504, "DEADLINE_EXCEEDED"


class DiskFull(StockadeError):
    default_code, http_status, grpc_status = "disk_full", 507, "RESOURCE_EXHAUSTED"


KINDS: dict[str, type[StockadeError]] = {StockadeError.default_code: StockadeError}
KINDS.update((kind.default_code, kind) for kind in StockadeError.__subclasses__())

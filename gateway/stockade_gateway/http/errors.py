"""The one shape in which the HTTP face reports an error."""

import json
import math
from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import Response

from stockade_gateway.core.bodies import invalid
from stockade_services import database, disk, logs
from stockade_services.errors import KINDS, InvalidArgument, StockadeError, Unavailable

log = logs.get_logger()

_SENTENCES = {
    "Not Found": "There is no such route. /openapi.json lists them.",
    "Method Not Allowed": "This route does not take that method. The Allow header lists those that it takes.",
}


class Error(BaseModel):
    error: str = Field(description="What happened, and what to do next.")
    code: str = Field(description="A slug for programs.")
    request_id: str


def explain(error: BaseException) -> StockadeError:
    """What to tell the caller. A failure that nobody foresaw is logged, and its text is kept back."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, StockadeError):
        return error
    if isinstance(error, RequestValidationError):
        return invalid(error.errors())
    if isinstance(error, ClientDisconnect):
        return InvalidArgument(
            "The connection closed before the whole body had arrived.", code="incomplete_body"
        )
    if disk.is_full_error(error):
        log.warning("request found a disk full", exc_info=error)
        return disk.full()
    log.error("request failed", exc_info=error)
    if database.is_outage(error):
        return Unavailable(
            "The gateway cannot use its database. Try again shortly.",
            code="database_unavailable",
            retry_after=2,
        )
    return StockadeError(
        f"An internal error ({type(error).__name__}) ended this request. "
        f"The gateway's log has it under {logs.request_id.get()}."
    )


def error_fields(error: StockadeError) -> dict[str, object]:
    return {"error": error.message, "code": error.code, "request_id": logs.request_id.get()}


def error_response(error: BaseException) -> Response:
    headers: dict[str, str] = {}
    if isinstance(error, HTTPException):
        status = error.status_code
        headers.update(error.headers or {})
        codes = (code for code, kind in KINDS.items() if kind.http_status == status)
        problem = StockadeError(
            _SENTENCES.get(error.detail, str(error.detail)), code=next(codes, HTTPStatus(status).name.lower())
        )
    else:
        problem = explain(error)
        status = problem.http_status
    if problem.retry_after is not None:
        headers["Retry-After"] = str(math.ceil(problem.retry_after))
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return Response(json.dumps(error_fields(problem)), status, headers, "application/json")


async def handle(_: HTTPConnection, error: Exception) -> Response:
    return error_response(error)

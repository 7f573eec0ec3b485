"""JSON logs that carry the request id and no customer content. Logging never raises."""

import json
import logging
import re
import sys
import traceback
from contextvars import ContextVar
from pathlib import Path
from typing import TextIO, cast

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from stockade_services.errors import StockadeError
from stockade_services.ids import new_id
from stockade_services.log_stream import LogStream

request_id: ContextVar[str] = ContextVar("request_id", default="")

_REQUEST_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)


def get_logger() -> structlog.typing.FilteringBoundLogger:
    logger: structlog.typing.FilteringBoundLogger = structlog.get_logger()
    return logger


def begin_request(offered: str | None = None) -> str:
    """Set this task's request id to the one offered, or to a new one if that is missing or malformed."""
    chosen = offered if offered and _REQUEST_ID.fullmatch(offered) else new_id("req_")
    request_id.set(chosen)
    return chosen


def configure(service: str, level: str = "info") -> None:
    stream = LogStream()

    def add_context(_: WrappedLogger, __: str, entry: EventDict) -> EventDict:
        entry["service"] = service
        if current := request_id.get():
            entry.setdefault("request_id", current)
        if stream.lost:
            entry["lines_lost"] = stream.lost
        return entry

    shared: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        add_context,
        _describe_exception,
    ]
    structlog.configure(
        processors=[*shared, _render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(cast(TextIO, stream)),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler(stream)
    strip = structlog.stdlib.ProcessorFormatter.remove_processors_meta
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(foreign_pre_chain=shared, processors=[strip, _render])
    )
    # Libraries log URLs and statements below this level, and those can hold customer content.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)


def _render(_: WrappedLogger, __: str, entry: EventDict) -> str:
    try:
        return json.dumps(entry, default=repr)
    except Exception:
        return json.dumps({name: value for name, value in entry.items() if isinstance(value, str | int)})


def _describe_exception(_: WrappedLogger, __: str, entry: EventDict) -> EventDict:
    """Log where an exception arose and its type, but not its text, which may quote a command or a path."""
    info = entry.pop("exc_info", None)
    error = sys.exception() if info is True else info[1] if isinstance(info, tuple) else info
    chain: list[dict[str, object]] = []
    while isinstance(error, BaseException) and len(chain) < 5:
        frames = traceback.extract_tb(error.__traceback__)[-12:]
        described: dict[str, object] = {
            "type": type(error).__name__,
            "at": [f"{'/'.join(Path(f.filename).parts[-2:])}:{f.lineno} {f.name}" for f in frames],
        }
        if isinstance(error, StockadeError):
            described["code"] = error.code
        elif isinstance(error, OSError):
            described["errno"] = error.errno
        elif isinstance(error, AttributeError | ImportError | NameError):
            described["name"] = error.name
        chain.append(described)
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or error.__context__
    if chain:
        entry["exception"] = chain
    return entry

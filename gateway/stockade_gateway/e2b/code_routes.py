"""The calls of E2B's code interpreter."""

import json
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import Annotated

from fastapi import APIRouter, Depends
from pydantic import Field, JsonValue

from stockade_gateway.e2b.face import InsideRoute, Message, new_router, problem_of, seen_from_inside
from stockade_gateway.e2b.sessions import GuestSession, GuestSessions
from stockade_gateway.http.sse import Stream
from stockade_gateway.interpreter.contexts import Code, Contexts, Events, NewContext, Step, Text, steps
from stockade_gateway.sandboxes.requests import MAX_VARIABLES
from stockade_protos.host.v1 import guest_pb2 as pb

_TABLE = "application/vnd.stockade.table+json"
_CHART = "application/vnd.stockade.chart+json"
_FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/javascript": "javascript",
}


class Execute(Message):
    code: str
    context_id: str = ""
    language: str = ""
    env_vars: dict[str, str] = Field(default_factory=dict, max_length=MAX_VARIABLES)


def routes(sessions: GuestSessions, contexts: Contexts) -> APIRouter:
    router = new_router(InsideRoute)
    Session = Annotated[GuestSession, Depends(sessions.by_access_token)]
    TrafficSession = Annotated[GuestSession, Depends(sessions.by_either_token)]

    @router.post("/execute")
    async def execute(session: Session, body: Execute) -> Stream:
        """No keepalives: the SDK's timeout is one of silence, and its hanging up is the interrupt."""
        events = await contexts.run(
            session.principal,
            session.sandbox_id,
            Code.parse(code=body.code, env=body.env_vars),
            context_id=body.context_id,
            language=body.language,
        )
        return Stream(_lines(events), media_type="application/x-ndjson", headers={"X-Accel-Buffering": "no"})

    @router.post("/contexts")
    async def create_context(session: TrafficSession, body: NewContext) -> dict[str, str]:
        return _context(await contexts.create(session.principal, session.sandbox_id, body))

    @router.get("/contexts")
    async def list_contexts(session: TrafficSession) -> list[dict[str, str]]:
        return [_context(each) for each in await contexts.find(session.principal, session.sandbox_id)]

    @router.post("/contexts/{context_id}/restart", status_code=204)
    async def restart_context(session: TrafficSession, context_id: str) -> None:
        await contexts.restart(session.principal, session.sandbox_id, context_id)

    @router.delete("/contexts/{context_id}", status_code=204)
    async def remove_context(session: TrafficSession, context_id: str) -> None:
        await contexts.remove(session.principal, session.sandbox_id, context_id)

    return router


def _context(context: pb.CodeContext) -> dict[str, str]:
    return {"id": context.id, "language": context.language, "cwd": context.cwd}


async def _lines(events: Events) -> AsyncGenerator[str, None]:
    """A failure cuts the connection, since a line about it would pass for the code's own error."""
    try:
        async with aclosing(steps(events)) as run:
            async for step in run:
                yield json.dumps(_line(step)) + "\n"
    except Exception as error:
        raise seen_from_inside(problem_of(error)) from None


def _line(step: Step) -> Mapping[str, object]:
    match step:
        case pb.CodeStarted():
            return {"type": "number_of_executions", "execution_count": step.execution_count}
        case Text():
            return {"type": step.stream, "text": step.text, "timestamp": time.time_ns()}
        case pb.CodeResult():
            return {"type": "result", "is_main_result": step.is_main, **_formats(dict(step.formats))}
        case pb.CodeError():
            return {"type": "error", "name": step.name, "value": step.value, "traceback": step.traceback}
        case pb.CodeFinished():
            return {"type": "end_of_execution"}


def _formats(formats: dict[str, str]) -> dict[str, JsonValue]:
    found: dict[str, JsonValue] = {
        name: formats.pop(kind) for kind, name in _FORMATS.items() if kind in formats
    }
    # The guest wrote these, so they may be anything.
    with suppress(KeyError, ValueError, RecursionError):
        found["json"] = json.loads(formats.pop("application/json"))
    with suppress(KeyError, ValueError, RecursionError):
        found["chart"] = json.loads(formats.pop(_CHART))
    with suppress(KeyError, ValueError, RecursionError, TypeError, IndexError):
        table = json.loads(formats.pop(_TABLE))
        if len(table["columns"]) * len(table["rows"]) <= 1 << 22:
            found["data"] = {
                str(name): [row[at] for row in table["rows"]] for at, name in enumerate(table["columns"])
            }
    return {**found, "extra": dict(formats)}

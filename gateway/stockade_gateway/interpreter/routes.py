"""/v1/sandboxes/{id}/repl."""

from contextlib import aclosing

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from stockade_gateway.core.bodies import View
from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.guests.commands import MAX_BUFFERED_BYTES
from stockade_gateway.http.sse import EVENT_STREAM, Frames, Stream, event_stream, slow_json
from stockade_gateway.identity.dependencies import SandboxUser
from stockade_gateway.interpreter.contexts import Code, Contexts, Events, NewContext, Text, steps
from stockade_protos.host.v1 import guest_pb2 as pb


class CodeContext(View):
    id: str
    language: str
    cwd: str


class Execution(BaseModel):
    stdout: str = ""
    stderr: str = ""
    results: list[dict[str, str]] = Field([], description="Each by media type. Images are in base64.")
    error: str | None = Field(None, description="The traceback, or why the run did not end by itself.")
    exit: int = Field(
        0, description="0, the shell's status, 1 after an error, or -1 if the outcome is unknown."
    )
    timed_out: bool = False
    state_lost: bool = False
    truncated: bool = Field(False, description="Output and results are cut at 16 MiB; stream to get more.")
    duration_ms: int = 0


async def _frames(events: Events) -> Frames:
    async with aclosing(steps(events)) as run:
        async for step in run:
            match step:
                case pb.CodeStarted():
                    yield "start", {"context_id": step.context_id, "execution_count": step.execution_count}
                case Text():
                    yield step.stream, {"chunk": step.text}
                case pb.CodeResult():
                    yield "result", {"formats": dict(step.formats), "is_main": step.is_main}
                case pb.CodeError():
                    yield "exception", {"name": step.name, "value": step.value, "traceback": step.traceback}
                case pb.CodeFinished():
                    facts = ("exit_code", "timed_out", "state_lost", "duration_ms")
                    yield (
                        "exit",
                        {"oom_killed": step.out_of_memory, **{key: getattr(step, key) for key in facts}},
                    )


async def _collect(events: Events) -> Execution:
    execution, room = Execution(), MAX_BUFFERED_BYTES
    output: dict[str, list[str]] = {"stdout": [], "stderr": []}
    async with aclosing(steps(events)) as run:
        async for step in run:
            match step:
                case Text() if room > 0:
                    output[step.stream].append(step.text)
                    room -= len(step.text) + 64
                case pb.CodeResult() if room > 0:
                    execution.results.append(dict(step.formats))
                    room -= step.ByteSize() + 256
                case Text() | pb.CodeResult():
                    execution.truncated = True
                case pb.CodeError():
                    summary = f"{step.name}: {step.value}"
                    told = step.name in step.traceback
                    execution.error = step.traceback if told else step.traceback + summary
                case pb.CodeFinished():
                    execution.exit, execution.duration_ms = step.exit_code, step.duration_ms
                    execution.timed_out, execution.state_lost = step.timed_out, step.state_lost
    execution.stdout, execution.stderr = "".join(output["stdout"]), "".join(output["stderr"])
    return execution


def routes(contexts: Contexts, settings: GatewaySettings) -> APIRouter:
    router = APIRouter(prefix="/v1/sandboxes/{sandbox_id}/repl/sessions", tags=["interpreter"])

    @router.post("", status_code=201)
    async def create_code_context(principal: SandboxUser, sandbox_id: str, body: NewContext) -> CodeContext:
        """Start an interpreter with state of its own. `python`, `bash` and `javascript` need no creating."""
        return CodeContext.model_validate(await contexts.create(principal, sandbox_id, body))

    @router.get("")
    async def list_code_contexts(principal: SandboxUser, sandbox_id: str) -> list[CodeContext]:
        return [CodeContext.model_validate(each) for each in await contexts.find(principal, sandbox_id)]

    @router.delete("/{context_id}", status_code=204)
    async def remove_code_context(principal: SandboxUser, sandbox_id: str, context_id: str) -> None:
        await contexts.remove(principal, sandbox_id, context_id)

    @router.post("/{context_id}/restart", status_code=204)
    async def restart_code_context(principal: SandboxUser, sandbox_id: str, context_id: str) -> None:
        await contexts.restart(principal, sandbox_id, context_id)

    @router.post("/{context_id}/run", response_model=Execution)
    async def run_code(principal: SandboxUser, sandbox_id: str, context_id: str, body: Code) -> Response:
        """Run code to its end. An error or a timeout in the code is still a 200."""
        events = await contexts.run(principal, sandbox_id, body, context_id=context_id)
        unknown = Execution(exit=-1).model_dump()
        return await slow_json(_collect(events), settings.keepalive_seconds, lambda error: unknown | error)

    @router.post("/{context_id}/run/stream", response_class=Stream, responses=EVENT_STREAM)
    async def stream_code(principal: SandboxUser, sandbox_id: str, context_id: str, body: Code) -> Stream:
        """Events: `start`, `stdout`, `stderr`, `result`, `exception`, then `exit` or `error`.

        Hanging up interrupts the code.
        """
        events = await contexts.run(principal, sandbox_id, body, context_id=context_id)
        return event_stream(_frames(events), settings.keepalive_seconds)

    return router

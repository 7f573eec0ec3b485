"""Runs code in a sandbox's interpreters, for every face."""

import codecs
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from stockade_gateway.core.bodies import Body
from stockade_gateway.core.principal import Principal
from stockade_gateway.guests.commands import Path
from stockade_gateway.identity.orgs import LONGEST_TTL_SECONDS
from stockade_gateway.sandboxes.access import Access
from stockade_gateway.sandboxes.requests import Env
from stockade_protos.host.v1 import guest_pb2 as pb
from stockade_services.errors import Unavailable

DEFAULT_CONTEXTS = ("python", "bash", "javascript")
"""Each exists from its first use."""

Language = Annotated[str, Field(max_length=32, examples=list(DEFAULT_CONTEXTS))]
Events = AsyncGenerator[pb.RunCodeResponse, None]


class NewContext(Body):
    language: Language | None = Field(None, description="By default, python.")
    cwd: Path | None = None


class Code(Body):
    code: str = Field(description="At most 512 KiB.")
    env: Env | None = Field(None, description="For this run only.")
    timeout_ms: int | None = Field(
        None,
        ge=0,
        le=LONGEST_TTL_SECONDS * 1000,
        strict=True,
        description="Then the code is interrupted, which keeps the context's state.",
    )


@dataclass(frozen=True)
class Text:
    """Output in whole characters."""

    stream: str
    text: str


Step = Text | pb.CodeStarted | pb.CodeResult | pb.CodeError | pb.CodeFinished


@dataclass
class Contexts:
    _access: Access

    async def run(
        self, principal: Principal, sandbox_id: str, code: Code, *, context_id: str = "", language: str = ""
    ) -> Events:
        """Returns once the code has its place. Closing the events early interrupts it."""
        if context_id in DEFAULT_CONTEXTS:
            context_id, language = "", context_id
        _, host = await self._access.reach(principal, sandbox_id)
        call = host.guest.RunCode(
            pb.RunCodeRequest(
                caller=principal.caller,
                sandbox_id=sandbox_id,
                context_id=context_id,
                language=language,
                code=code.code,
                env=code.env,
                timeout_ms=code.timeout_ms or 0,
            )
        )
        replies = aiter(call)
        first = await anext(replies, None)

        async def events() -> Events:
            try:
                if first is not None:
                    yield first
                async for reply in replies:
                    yield reply
                    if reply.HasField("finished"):
                        return
            finally:
                call.cancel()
            raise Unavailable("The run broke off, and its outcome is unknown.", code="stream_interrupted")

        return events()

    async def create(self, principal: Principal, sandbox_id: str, request: NewContext) -> pb.CodeContext:
        _, host = await self._access.reach(principal, sandbox_id)
        call = pb.CreateContextRequest(
            caller=principal.caller,
            sandbox_id=sandbox_id,
            language=request.language or "",
            cwd=request.cwd or "",
        )
        return (await host.guest.CreateContext(call)).context

    async def find(self, principal: Principal, sandbox_id: str) -> Sequence[pb.CodeContext]:
        _, host = await self._access.reach(principal, sandbox_id)
        call = pb.ListContextsRequest(caller=principal.caller, sandbox_id=sandbox_id)
        return (await host.guest.ListContexts(call)).contexts

    async def restart(self, principal: Principal, sandbox_id: str, context_id: str) -> None:
        _, host = await self._access.reach(principal, sandbox_id)
        call = pb.RestartContextRequest(caller=principal.caller, sandbox_id=sandbox_id, context_id=context_id)
        await host.guest.RestartContext(call)

    async def remove(self, principal: Principal, sandbox_id: str, context_id: str) -> None:
        _, host = await self._access.reach(principal, sandbox_id)
        call = pb.RemoveContextRequest(caller=principal.caller, sandbox_id=sandbox_id, context_id=context_id)
        await host.guest.RemoveContext(call)


async def steps(events: Events) -> AsyncGenerator[Step, None]:
    """The events of a run, with its output decoded."""
    decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in ("stdout", "stderr")}
    async with aclosing(events):
        async for event in events:
            if event.HasField("output"):
                name = "stderr" if event.output.stream == pb.STREAM_STDERR else "stdout"
                if text := decoders[name].decode(event.output.data):
                    yield Text(name, text)
                continue
            if event.HasField("finished"):
                for name, decoder in decoders.items():
                    if text := decoder.decode(b"", final=True):
                        yield Text(name, text)
            yield getattr(event, event.WhichOneof("event") or "finished")

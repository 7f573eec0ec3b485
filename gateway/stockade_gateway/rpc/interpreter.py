"""InterpreterService."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass

from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.interpreter.contexts import Code, Contexts, NewContext
from stockade_gateway.rpc.authentication import Callers
from stockade_protos.gateway.v1 import interpreter_pb2 as pb
from stockade_protos.gateway.v1.interpreter_pb2_grpc import InterpreterServiceServicer
from stockade_services.serving import Context


@dataclass
class InterpreterServicer(InterpreterServiceServicer):
    _callers: Callers
    _contexts: Contexts

    async def RunCode(
        self, request: pb.RunCodeRequest, context: Context
    ) -> AsyncIterator[pb.RunCodeResponse]:
        principal = await self._user(context)
        code = Code.parse(code=request.code, env=dict(request.env), timeout_ms=request.timeout_ms)
        events = await self._contexts.run(principal, request.sandbox_id, code, context_id=request.context_id)
        async with aclosing(events):
            async for event in events:
                yield pb.RunCodeResponse(step=event)

    async def CreateContext(
        self, request: pb.CreateContextRequest, context: Context
    ) -> pb.CreateContextResponse:
        principal = await self._user(context)
        wanted = NewContext.parse(language=request.language, cwd=request.cwd or None)
        return pb.CreateContextResponse(
            context=await self._contexts.create(principal, request.sandbox_id, wanted)
        )

    async def ListContexts(
        self, request: pb.ListContextsRequest, context: Context
    ) -> pb.ListContextsResponse:
        found = await self._contexts.find(await self._user(context), request.sandbox_id)
        return pb.ListContextsResponse(contexts=found)

    async def RestartContext(
        self, request: pb.RestartContextRequest, context: Context
    ) -> pb.RestartContextResponse:
        await self._contexts.restart(await self._user(context), request.sandbox_id, request.context_id)
        return pb.RestartContextResponse()

    async def RemoveContext(
        self, request: pb.RemoveContextRequest, context: Context
    ) -> pb.RemoveContextResponse:
        await self._contexts.remove(await self._user(context), request.sandbox_id, request.context_id)
        return pb.RemoveContextResponse()

    async def _user(self, context: Context) -> Principal:
        return await self._callers.require(context, Scope.SANDBOXES)

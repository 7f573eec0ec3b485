"""Templates over gRPC."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

from stockade_gateway.rpc.authentication import Callers
from stockade_gateway.rpc.messages import given, message_of
from stockade_gateway.templates.approvals import Approvals
from stockade_gateway.templates.building.request import BuildRequest, Uploads
from stockade_gateway.templates.builds import Builds
from stockade_gateway.templates.model import GenerationInfo, State
from stockade_gateway.templates.rebakes import Rebakes
from stockade_gateway.templates.registry import Registry
from stockade_gateway.templates.removal import TemplateRemoval
from stockade_gateway.templates.rollout import Rollout
from stockade_gateway.templates.routes import Decision
from stockade_gateway.templates.settings import Settings
from stockade_gateway.templates.views import Template
from stockade_guest.images.official import BUILDER
from stockade_protos.gateway.v1 import template_pb2 as pb
from stockade_protos.gateway.v1.template_pb2_grpc import TemplateServiceServicer
from stockade_services.errors import InvalidArgument, TooLarge
from stockade_services.serving import Context


@dataclass
class TemplateServicer(TemplateServiceServicer):
    _callers: Callers
    _settings: Settings
    _registry: Registry
    _builds: Builds
    _approvals: Approvals
    _rollout: Rollout
    _removal: TemplateRemoval
    _rebakes: Rebakes

    async def ListTemplates(
        self, request: pb.ListTemplatesRequest, context: Context
    ) -> pb.ListTemplatesResponse:
        templates = await self._registry.templates(await self._callers.identify(context))
        listed = [self._message(rows) for name, rows in templates.items() if name != BUILDER]
        return pb.ListTemplatesResponse(templates=listed)

    async def GetTemplate(self, request: pb.GetTemplateRequest, context: Context) -> pb.GetTemplateResponse:
        rows = await self._registry.generations(await self._callers.identify(context), request.name)
        return pb.GetTemplateResponse(template=self._message(rows))

    async def BuildTemplate(
        self, request_iterator: AsyncIterator[pb.BuildTemplateRequest], context: Context
    ) -> AsyncIterator[pb.BuildTemplateResponse]:
        principal = await self._callers.builder(context)
        builds = self._builds
        with builds.staging() as directory:
            row = await builds.start(principal, *await self._receive(request_iterator, directory / "upload"))
        yield pb.BuildTemplateResponse(build=message_of(pb.TemplateBuild, row))
        async for line in builds.follow(principal, row.id):
            yield pb.BuildTemplateResponse(line=line)
        yield pb.BuildTemplateResponse(
            build=message_of(pb.TemplateBuild, await builds.get(principal, row.id))
        )

    async def SetGenerationState(
        self, request: pb.SetGenerationStateRequest, context: Context
    ) -> pb.SetGenerationStateResponse:
        principal = await self._callers.identify(context)
        reason = Decision.parse(reason=request.reason).reason
        if request.state == State.APPROVED:
            await self._rollout.approve(principal, request.generation, reason)
        elif request.state in (State.RETIRED, State.REVOKED):
            await self._approvals.decide(principal, request.generation, State(request.state), reason)
        else:
            raise InvalidArgument("The state is approved, retired or revoked.")
        return pb.SetGenerationStateResponse()

    async def DeleteTemplate(
        self, request: pb.DeleteTemplateRequest, context: Context
    ) -> pb.DeleteTemplateResponse:
        principal = await self._callers.builder(context)
        await self._removal.delete(principal, request.name)
        return pb.DeleteTemplateResponse()

    async def RebakeTemplate(
        self, request: pb.RebakeTemplateRequest, context: Context
    ) -> pb.RebakeTemplateResponse:
        row = await self._rebakes.start(await self._callers.builder(context), request.name)
        return pb.RebakeTemplateResponse(build=message_of(pb.TemplateBuild, row))

    async def ListTemplateBuilds(
        self, request: pb.ListTemplateBuildsRequest, context: Context
    ) -> pb.ListTemplateBuildsResponse:
        rows = await self._builds.all(await self._callers.builder(context))
        return pb.ListTemplateBuildsResponse(builds=[message_of(pb.TemplateBuild, row) for row in rows])

    async def GetTemplateBuild(
        self, request: pb.GetTemplateBuildRequest, context: Context
    ) -> pb.GetTemplateBuildResponse:
        row = await self._builds.get(await self._callers.builder(context), request.id)
        return pb.GetTemplateBuildResponse(build=message_of(pb.TemplateBuild, row))

    async def ReadBuildLog(
        self, request: pb.ReadBuildLogRequest, context: Context
    ) -> AsyncIterator[pb.ReadBuildLogResponse]:
        principal = await self._callers.builder(context)
        build = await self._builds.get(principal, request.id)
        if request.follow:
            async with aclosing(self._builds.follow(principal, build.id)) as lines:
                async for line in lines:
                    yield pb.ReadBuildLogResponse(line=line)
        else:
            for row in await self._builds.lines(build):
                yield pb.ReadBuildLogResponse(line=row.line)

    def _message(self, generations: Sequence[GenerationInfo]) -> pb.Template:
        view = Template.of(generations, self._rollout)
        return message_of(pb.Template, view, official=view.is_global, scan_status=view.scan.status)

    async def _receive(
        self, parts: AsyncIterator[pb.BuildTemplateRequest], path: Path
    ) -> tuple[BuildRequest, Uploads]:
        limit = self._settings.max_upload_mb
        with path.open("wb") as file:
            async for part in parts:
                if part.HasField("spec"):
                    maps = {"build_args": dict(part.spec.build_args), "secrets": dict(part.spec.secrets)}
                    request = BuildRequest.parse(**given(part.spec) | maps)
                    upload = path if file.tell() else None
                    return request, Uploads(context=upload) if request.dockerfile else Uploads(archive=upload)
                if file.tell() + len(part.data) > limit << 20:
                    raise TooLarge(f"An upload can be {limit} MiB. Pull a larger image from a registry.")
                await asyncio.to_thread(file.write, part.data)
        raise InvalidArgument("The stream ended without a spec.")

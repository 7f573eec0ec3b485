"""The public PortService."""

from dataclasses import dataclass

from stockade_gateway.core.principal import Scope
from stockade_gateway.ingress.ports import Ports
from stockade_gateway.ingress.signed_urls import SignedUrls, UrlRequest
from stockade_gateway.rpc.authentication import Callers
from stockade_protos.gateway.v1 import port_pb2 as pb
from stockade_protos.gateway.v1.port_pb2_grpc import PortServiceServicer
from stockade_services.serving import Context


@dataclass
class PortServicer(PortServiceServicer):
    _callers: Callers
    _ports: Ports
    _urls: SignedUrls
    _gateway_url: str

    async def ListOpenPorts(
        self, request: pb.ListOpenPortsRequest, context: Context
    ) -> pb.ListOpenPortsResponse:
        principal = await self._callers.require(context, Scope.SANDBOXES)
        found = await self._ports.listening(principal, request.sandbox_id)
        return pb.ListOpenPortsResponse(
            ports=[pb.OpenPort(port=port.port, address=port.address) for port in found]
        )

    async def SignPortUrl(self, request: pb.SignPortUrlRequest, context: Context) -> pb.SignPortUrlResponse:
        principal = await self._callers.require(context, Scope.SANDBOXES)
        given = {"expires_in_seconds": request.expires_in_seconds, "style": request.style}
        wanted = UrlRequest.parse(**{name: value for name, value in given.items() if value})
        signed = await self._urls.sign(principal, request.sandbox_id, request.port, wanted, self._gateway_url)
        response = pb.SignPortUrlResponse(url=signed.url)
        response.expires_at.FromDatetime(signed.expires_at)
        return response

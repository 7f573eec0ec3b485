"""NetService over the leases."""

from stockade_netd.lease import Lease
from stockade_netd.leases import Leases
from stockade_protos.net.v1 import net_pb2 as pb
from stockade_protos.net.v1.net_pb2_grpc import NetServiceServicer
from stockade_services.guest_network import NETWORK_KIND, TAP_NAME
from stockade_services.serving import Context
from stockade_services.tasks import to_completion


class NetServicer(NetServiceServicer):
    def __init__(self, leases: Leases) -> None:
        self._leases = leases

    async def Lease(self, request: pb.LeaseRequest, context: Context) -> pb.LeaseResponse:
        return pb.LeaseResponse(slot=_slot(await to_completion(self._leases.grant(request))))

    async def Assign(self, request: pb.AssignRequest, context: Context) -> pb.AssignResponse:
        await to_completion(self._leases.assign(request.machine_id, request.lease))
        return pb.AssignResponse()

    async def Release(self, request: pb.ReleaseRequest, context: Context) -> pb.ReleaseResponse:
        return pb.ReleaseResponse(counters=await to_completion(self._leases.release(request.sandbox_id)))

    async def ListLeases(self, request: pb.ListLeasesRequest, context: Context) -> pb.ListLeasesResponse:
        return pb.ListLeasesResponse(slots=map(_slot, self._leases), ready=len(self._leases.pool))

    async def SetPolicy(self, request: pb.SetPolicyRequest, context: Context) -> pb.SetPolicyResponse:
        cut = await to_completion(self._leases.set_policy(request.sandbox_id, request.policy))
        return pb.SetPolicyResponse(connections_cut=cut)

    async def GetCounters(self, request: pb.GetCountersRequest, context: Context) -> pb.GetCountersResponse:
        return pb.GetCountersResponse(counters=self._leases.counters(list(request.sandbox_ids)))


def _slot(lease: Lease) -> pb.Slot:
    return pb.Slot(
        sandbox_id=lease.id,
        namespace_path=str(lease.slot.path),
        tap_name=TAP_NAME,
        network=NETWORK_KIND,
        egress_policy=lease.policy.label,
    )

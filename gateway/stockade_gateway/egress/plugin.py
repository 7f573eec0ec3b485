from functools import partial

from stockade_gateway.egress import routes
from stockade_gateway.egress.delivery import DeliverEgress, DeliverOrgEgress, PolicyDelivery
from stockade_gateway.egress.model import EgressChoice
from stockade_gateway.egress.policies import Policies
from stockade_gateway.egress.replay import EgressReplay
from stockade_gateway.egress.sandboxes import SandboxEgress
from stockade_gateway.gateway import Gateway
from stockade_gateway.rpc.egress import EgressServicer
from stockade_gateway.secrets.vault import Vault
from stockade_protos.gateway.v1.egress_pb2_grpc import add_EgressServiceServicer_to_server


def install(gateway: Gateway) -> None:
    gateway.use(Vault, _delivery=gateway.use(PolicyDelivery))
    gateway.add_router(gateway.use(routes.routes))
    gateway.add_servicer("egress", partial(add_EgressServiceServicer_to_server, gateway.use(EgressServicer)))
    gateway.add_hook(gateway.use(SandboxEgress))
    gateway.add_create_option(
        "egress",
        EgressChoice,
        "A policy's name, or a policy for this sandbox. By default, the org's default.",
    )
    gateway.jobs.work(DeliverOrgEgress, gateway.use(PolicyDelivery).run_for_org)
    gateway.jobs.work(DeliverEgress, gateway.use(PolicyDelivery).run, longest_wait=2)
    gateway.termination_steps.append(gateway.use(Policies).forget_org)
    gateway.replayers.append(gateway.use(EgressReplay))

from stockade_gateway.egress import routes
from stockade_gateway.egress.assignments import Assignments
from stockade_gateway.egress.models import EgressChoice
from stockade_gateway.egress.policies import Policies
from stockade_gateway.egress.sandboxes import SandboxEgress
from stockade_gateway.gateway import Gateway
from stockade_gateway.rpc.egress import EgressServicer
from stockade_protos.gateway.v1.egress_pb2_grpc import add_EgressServiceServicer_to_server

CATCH_UP_SECONDS = 2


def install(gateway: Gateway) -> None:
    gateway.add_router(routes.router)
    gateway.add_servicer(
        "stockade.gateway.v1.EgressService",
        lambda server: add_EgressServiceServicer_to_server(EgressServicer(gateway), server),
    )
    gateway.add_hook(gateway.use(SandboxEgress))
    gateway.add_create_option(
        "egress",
        EgressChoice,
        "A policy's name, or a policy for this sandbox. By default, the org's default.",
    )
    gateway.add_loop("egress", CATCH_UP_SECONDS, gateway.use(Assignments).catch_up)
    gateway.termination_steps.append(gateway.use(Policies).forget_org)

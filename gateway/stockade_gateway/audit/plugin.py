from functools import partial

from stockade_gateway.audit import admin_routes, change_routes, routes
from stockade_gateway.gateway import Gateway
from stockade_gateway.rpc.audit import AuditServicer
from stockade_protos.gateway.v1.audit_pb2_grpc import add_AuditServiceServicer_to_server


def install(gateway: Gateway) -> None:
    gateway.add_router(gateway.use(routes.routes))
    gateway.add_router(gateway.use(admin_routes.routes))
    gateway.add_router(gateway.use(change_routes.routes))
    gateway.add_servicer("audit", partial(add_AuditServiceServicer_to_server, gateway.use(AuditServicer)))

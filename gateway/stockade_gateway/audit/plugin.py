from stockade_gateway.audit import admin_routes, change_routes, routes
from stockade_gateway.gateway import Gateway
from stockade_gateway.rpc.audit import AuditServicer
from stockade_protos.gateway.v1.audit_pb2_grpc import add_AuditServiceServicer_to_server


def install(gateway: Gateway) -> None:
    gateway.add_router(routes.router)
    gateway.add_router(admin_routes.router)
    gateway.add_router(change_routes.router)
    gateway.add_servicer(
        "stockade.gateway.v1.AuditService",
        lambda server: add_AuditServiceServicer_to_server(AuditServicer(gateway), server),
    )

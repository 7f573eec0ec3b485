from stockade_gateway.gateway import Gateway
from stockade_gateway.secrets import routes
from stockade_gateway.secrets.vault import Vault


def install(gateway: Gateway) -> None:
    gateway.add_router(routes.router)
    gateway.termination_steps.append(gateway.use(Vault).forget_org)

from stockade_gateway.egress.delivery import PolicyDelivery
from stockade_gateway.gateway import Gateway
from stockade_gateway.secrets import routes
from stockade_gateway.secrets.replay import SecretReplay
from stockade_gateway.secrets.vault import Vault


def install(gateway: Gateway) -> None:
    vault = gateway.use(Vault, _delivery=gateway.use(PolicyDelivery))
    gateway.add_router(gateway.use(routes.routes))
    gateway.termination_steps.append(vault.forget_org)
    gateway.replayers.append(gateway.use(SecretReplay))

from stockade_gateway.gateway import Gateway
from stockade_gateway.restores.access import Revocations
from stockade_gateway.restores.content import Content
from stockade_gateway.restores.replay import Replay


def install(gateway: Gateway) -> None:
    replay, revocations, content = gateway.use(Replay), gateway.use(Revocations), gateway.use(Content)
    replay.on("template.revoked", revocations.generation)
    replay.on("volume.deleted", content.volume_deleted)
    replay.on("volume.stored", content.volume_advanced)
    replay.on("volume.fenced", content.volume_advanced)
    replay.on("template.deleted", content.template_deleted)
    replay.on("secret.deleted", content.secret_deleted)

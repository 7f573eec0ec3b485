from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from stockade_gateway.gateway import Gateway
from stockade_gateway.restores.access import Revocations
from stockade_gateway.restores.content import Content
from stockade_gateway.restores.replay import Replay


def install(gateway: Gateway) -> None:
    replay, revocations, content = gateway.use(Replay), gateway.use(Revocations), gateway.use(Content)
    replay.on("key.revoked", revocations.key)
    replay.on("operator.removed", revocations.operator)
    replay.on("template.revoked", revocations.generation)
    replay.on("org.terminated", revocations.org)
    replay.on("sandbox.destroyed", content.sandbox_destroyed)
    replay.on("sandbox.hibernated", content.sandbox_moved)
    replay.on("sandbox.woken", content.sandbox_moved)
    replay.on("snapshot.deleted", content.snapshot_deleted)
    replay.on("snapshot.kept", content.snapshot_kept)
    replay.on("volume.deleted", content.volume_deleted)
    replay.on("volume.stored", content.volume_advanced)
    replay.on("volume.fenced", content.volume_advanced)
    replay.on("template.deleted", content.template_deleted)
    replay.on("secret.deleted", content.secret_deleted)
    replay.last_steps += [content.end_the_unreachable, revocations.leave_an_operator]

    @asynccontextmanager
    async def before_serving() -> AsyncIterator[None]:
        await replay.run_if_restored()
        yield

    # Ahead of the others, which connect to hosts and would judge their machines by the stale rows.
    gateway.lifespans.insert(0, before_serving)

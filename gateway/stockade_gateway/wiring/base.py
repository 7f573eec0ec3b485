"""TRANSITIONAL: what the plugins of the lower packages did."""

import importlib
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field, create_model

from stockade_gateway.core.tables import now
from stockade_gateway.deletions import routes as deletion_routes
from stockade_gateway.deletions.completion import Completion
from stockade_gateway.deletions.receipts import Receipts
from stockade_gateway.deletions.removers import Removers
from stockade_gateway.deletions.requests import CompleteDeletion
from stockade_gateway.deletions.termination import RESOURCES, OrgTermination
from stockade_gateway.egress.model import EGRESS_CHOICE
from stockade_gateway.gateway import Gateway
from stockade_gateway.hosts import health_routes
from stockade_gateway.hosts import routes as host_routes
from stockade_gateway.hosts.administration import DrainHost, HostAdministration
from stockade_gateway.hosts.registry import REFRESH_SECONDS, Hosts
from stockade_gateway.hosts.replay import HostReplay
from stockade_gateway.http import unsupported
from stockade_gateway.http.requests import FLUSH_SECONDS, RequestLog
from stockade_gateway.identity import routes as identity_routes
from stockade_gateway.identity.authentication import SUMMARY_SECONDS, Authenticator
from stockade_gateway.identity.dependencies import any_key
from stockade_gateway.identity.operators import Operators
from stockade_gateway.identity.replay import IdentityReplay
from stockade_gateway.keys import routes as key_routes
from stockade_gateway.keys.replay import KeyReplay
from stockade_gateway.keys.rotation import FinishRootRotation, Rotation
from stockade_gateway.restores.replay import Replay
from stockade_gateway.rpc.deletions import DeletionServicer
from stockade_gateway.rpc.identity import IdentityServicer
from stockade_gateway.rpc.keys import EncryptionServicer
from stockade_gateway.rpc.sandboxes import SandboxServicer
from stockade_gateway.sandboxes import routes as sandbox_routes
from stockade_gateway.sandboxes import snapshot_routes
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.draining import Draining
from stockade_gateway.sandboxes.expiry import Expiry
from stockade_gateway.sandboxes.history import History
from stockade_gateway.sandboxes.hooks import Hooks
from stockade_gateway.sandboxes.jobs import ExpireSandbox, ExpireSnapshot, SettleSandbox, UndoWake
from stockade_gateway.sandboxes.power import Power
from stockade_gateway.sandboxes.reconciler import Reconciler
from stockade_gateway.sandboxes.removal import Removal
from stockade_gateway.sandboxes.replay import SandboxReplay
from stockade_gateway.sandboxes.requests import SandboxRequest
from stockade_gateway.sandboxes.termination import Termination
from stockade_gateway.templates.building.builder import ImageBuilder
from stockade_protos.gateway.v1.deletion_pb2_grpc import add_DeletionServiceServicer_to_server
from stockade_protos.gateway.v1.encryption_pb2_grpc import add_EncryptionServiceServicer_to_server
from stockade_protos.gateway.v1.identity_pb2_grpc import add_IdentityServiceServicer_to_server
from stockade_protos.gateway.v1.sandbox_pb2_grpc import add_SandboxServiceServicer_to_server


def install(g: Gateway) -> None:
    g.hooks = g._made[Hooks] = Hooks()
    g.use(Operators, _sandboxes=g.use(Catalog))
    g.use(HostAdministration, _sandboxes=g.use(Catalog))
    termination = g.use(OrgTermination, _steps=g.termination_steps)
    g.termination_steps.append(g.use(Termination).forget_org)
    g.removers |= g.use(Removers).by_type() | {RESOURCES: termination.remove_resources}
    g.replayers += [*map(g.use, (IdentityReplay, HostReplay, KeyReplay, SandboxReplay)), termination]
    g.use(Replay, _replayers=g.replayers).on = lambda *_: None  # type: ignore[attr-defined]
    g.use(Replay).last_steps = []  # type: ignore[attr-defined]
    g.pruners += [g.use(History).prune, g.use(Receipts).prune]
    g.jobs.work(CompleteDeletion, g.use(Completion, _removers=g.removers).attempt)
    g.jobs.work(FinishRootRotation, g.use(Rotation).finish_root_rotation, longest_wait=300)
    g.jobs.work(DrainHost, g.use(Draining).drain)
    g.jobs.work(SettleSandbox, g.use(Removal).run_settle)
    g.jobs.work(ExpireSandbox, g.use(Power).expire)
    g.jobs.work(UndoWake, g.use(Power).undo_wake)
    g.jobs.work(ExpireSnapshot, g.use(Expiry).expire)
    g.use(ImageBuilder, _egress=EGRESS_CHOICE)
    for path in sorted(Path(__file__).parent.parent.glob("*/plugin.py")):
        importlib.import_module(f"stockade_gateway.{path.parent.name}.plugin").install(g)
    options: dict[str, Any] = {
        name: (kind | None, Field(None, description=text)) for name, (kind, text) in g.create_options.items()
    }
    new_sandbox = create_model("NewSandbox", __base__=SandboxRequest, **options)
    g.add_router(g.use(sandbox_routes.routes, new_sandbox=new_sandbox))
    for module in (identity_routes, host_routes, health_routes, key_routes, deletion_routes, snapshot_routes):
        g.add_router(g.use(module.routes))
    g.add_router(unsupported.routes(any_key))
    g.add_servicer("identity", partial(add_IdentityServiceServicer_to_server, g.use(IdentityServicer)))
    g.add_servicer("keys", partial(add_EncryptionServiceServicer_to_server, g.use(EncryptionServicer)))
    g.add_servicer("deletions", partial(add_DeletionServiceServicer_to_server, g.use(DeletionServicer)))
    g.add_servicer(
        "sandboxes",
        partial(add_SandboxServiceServicer_to_server, g.use(SandboxServicer, _new_sandbox=new_sandbox)),
    )

    async def prune() -> None:
        for step in g.pruners:
            await step(now() - timedelta(days=g.settings.finished_days))

    g.add_loop("request log", FLUSH_SECONDS, g.use(RequestLog).flush)
    g.add_loop("refusals", SUMMARY_SECONDS, g.use(Authenticator).summarize_refusals)
    g.add_loop("hosts", REFRESH_SECONDS, g.use(Hosts).share)
    g.add_loop("reconcile", g.settings.reconcile_seconds, g.use(Reconciler).run, alone=True)
    g.add_loop("prune", 3600, prune, alone=True)

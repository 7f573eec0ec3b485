"""What the gateway does unasked: the worker of each kind of job, and the few things that run on a timer."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta

from stockade_gateway.apps.jobs import DeleteApp, RunDeploys, SuperviseApp, TidyApp
from stockade_gateway.core.tables import now
from stockade_gateway.databases.catalog import SuperviseDatabase
from stockade_gateway.deletions.requests import CompleteDeletion
from stockade_gateway.e2b.template_files import ExpireUpload
from stockade_gateway.egress.delivery import DeliverEgress, DeliverOrgEgress
from stockade_gateway.hosts.administration import DrainHost
from stockade_gateway.hosts.registry import REFRESH_SECONDS
from stockade_gateway.http.requests import COUNT_SECONDS, FLUSH_SECONDS
from stockade_gateway.identity.authentication import SUMMARY_SECONDS
from stockade_gateway.keys.rotation import FinishRootRotation
from stockade_gateway.sandboxes.jobs import (
    ExpireSandbox,
    ExpireSnapshot,
    RestartSandbox,
    SettleSandbox,
    UndoWake,
)
from stockade_gateway.sign_in.vouching import CheckPerson
from stockade_gateway.templates.jobs import Rebake, RemoveImage, RollOut, RunBuild, ScanGenerations, WarmHost
from stockade_gateway.volumes.attachments import SettleAttachment
from stockade_gateway.volumes.states import StoreVolume
from stockade_gateway.wiring.graph import Gateway
from stockade_services.tasks import Tasks

Step = Callable[[], Awaitable[object]]
_HOUR = 3600


def start(g: Gateway, tasks: Tasks) -> None:
    _name_workers(g)
    tasks.keep(g.jobs.run, name="jobs")
    tasks.keep(g.cutoff.run, name="cutoff")

    def on_one_gateway(seconds: float, step: Step, name: str, news: asyncio.Event | None = None) -> None:
        """Another takes over when that one goes."""

        async def if_leading() -> None:
            if await g.advisory_locks.attempt(f"loop {name}"):
                await step()

        tasks.every(seconds, if_leading, name=name, news=news)

    async def prune() -> None:
        for owner in (g.history, g.receipts, g.template_removal, g.e2b_hook):
            await owner.prune(now() - timedelta(days=g.settings.finished_days))

    upkeep, changes = g.settings.templates.upkeep_seconds, g.store.watch
    tasks.every(FLUSH_SECONDS, g.request_log.flush, name="request log")
    tasks.every(COUNT_SECONDS, g.request_log.summarize, name="refused requests")
    tasks.every(SUMMARY_SECONDS, g.authenticator.summarize_refusals, name="refusals")
    tasks.every(REFRESH_SECONDS, g.hosts.share, name="hosts", news=changes())
    tasks.every(upkeep, g.intake.offer_officials, name="official templates", news=changes())
    tasks.every(_HOUR, g.builds.remove_leftovers, name="build files")
    tasks.every(1, g.database_relays.step, name="database grants", news=changes())
    tasks.every(
        min(30, g.settings.databases.idle_seconds / 4), g.database_sessions.note_use, name="databases in use"
    )
    on_one_gateway(g.settings.reconcile_seconds, g.reconciler.run, "reconcile")
    on_one_gateway(g.settings.reconcile_seconds, g.host_copies.check_hosts, "fenced volumes")
    on_one_gateway(upkeep, g.scans.queue_due, "scans", changes())
    on_one_gateway(upkeep, g.rebakes.queue_due, "rebakes", changes())
    on_one_gateway(upkeep, g.template_removal.collect, "image removal", changes())
    on_one_gateway(_HOUR, prune, "prune")
    on_one_gateway(_HOUR, g.api_keys.prune_sessions, "old sessions")


def _name_workers(g: Gateway) -> None:
    work = g.jobs.work
    work(FinishRootRotation, g.rotation.finish_root_rotation, longest_wait=300)
    work(CompleteDeletion, g.deletion_completion.attempt)
    work(CheckPerson, g.vouching.check, longest_wait=60)
    work(DrainHost, g.draining.drain)
    work(SettleSandbox, g.sandbox_removal.run_settle)
    work(ExpireSandbox, g.power.expire)
    work(RestartSandbox, g.power.restart, longest_wait=60)
    work(UndoWake, g.power.undo_wake)
    work(ExpireSnapshot, g.snapshot_expiry.expire)
    work(SettleAttachment, g.attachments.finish)
    work(StoreVolume, g.checkpoints.store, longest_wait=300)
    work(DeliverOrgEgress, g.delivery.run_for_org)
    work(DeliverEgress, g.delivery.run, longest_wait=2)
    work(RunBuild, g.builds.run)
    work(ScanGenerations, g.scans.run, longest_wait=300)
    work(RollOut, g.rollout.run)
    work(WarmHost, g.rollout.warm)
    work(Rebake, g.rebakes.run, longest_wait=300)
    work(RemoveImage, g.template_removal.run)
    work(RunDeploys, g.deployment.run_next, longest_wait=300)
    work(SuperviseApp, g.app_supervisor.supervise, longest_wait=300)
    work(TidyApp, g.app_removal.tidy)
    work(DeleteApp, g.app_removal.finish_begun)
    work(SuperviseDatabase, g.database_supervisor.supervise, longest_wait=10)
    work(ExpireUpload, g.template_files.expire)

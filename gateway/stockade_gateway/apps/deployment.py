"""Carries one deploy from wherever it stands to live: build, snapshot, start, check, switch.

It also gives a live deploy a new machine. Each stage leaves its result in the row, so any gateway can go on.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from sqlalchemy import update

from stockade_gateway.apps.catalog import AppCatalog
from stockade_gateway.apps.detection import plan_for
from stockade_gateway.apps.events import AppDeployed, AppRestarted
from stockade_gateway.apps.guest import SERVED, AppGuest, StepFailed
from stockade_gateway.apps.jobs import RunDeploys, SuperviseApp, TidyApp
from stockade_gateway.apps.lifecycle import Apps
from stockade_gateway.apps.progress import Progress
from stockade_gateway.apps.settings import Settings
from stockade_gateway.apps.tables import UNFINISHED, AppRow, DeployRow, Status
from stockade_gateway.apps.variables import Variables
from stockade_gateway.core.change import Change
from stockade_gateway.core.tables import now
from stockade_gateway.egress.model import PolicyRequest
from stockade_gateway.egress.policies import Policies
from stockade_gateway.guests.commands import Commands
from stockade_gateway.guests.files import Files
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.ingress.ports import Ports
from stockade_gateway.ingress.tunnel import until_first_ends
from stockade_gateway.sandboxes.copies import Copies
from stockade_gateway.sandboxes.entry import PART_OF
from stockade_gateway.sandboxes.lifecycle import LifecycleChange, Sandboxes, SandboxRequest
from stockade_gateway.sandboxes.model import SandboxInfo, SnapshotStatus
from stockade_gateway.sandboxes.snapshots import Snapshots
from stockade_services.errors import NotFound, StockadeError, Unavailable

MAX_ATTEMPTS = 10
SERVING_TTL_SECONDS = 86_400


@dataclass
class Deployment:
    _settings: Settings
    _orgs: Orgs
    _sandboxes: Sandboxes
    _snapshots: Snapshots
    _copies: Copies
    _policies: Policies
    _commands: Commands
    _files: Files
    _ports: Ports
    _catalog: AppCatalog
    _apps: Apps
    _variables: Variables

    def __post_init__(self) -> None:
        self._room = asyncio.Semaphore(self._settings.concurrent_deploys)

    async def run_next(self, job: RunDeploys) -> float | None:
        """An app's deploys run one at a time, in order."""
        app, _ = await self._catalog.with_live_deploy(job.app_id)
        waiting = [each for each in await self._catalog.deploys(job.app_id) if each.status in UNFINISHED]
        if not (app and waiting):
            return None
        if self._room.locked():
            return 1  # By then this gateway or another may have room.
        async with self._room:
            await self.run(app, waiting[-1])
        return 0 if waiting[1:] else None

    async def run(self, app: AppRow, deploy: DeployRow) -> None:
        """Raises if it is to be tried again."""
        run = Progress(self._catalog, await self._orgs.get(app.org_id, terminated=True), app, deploy)
        async with run.editing() as (change, row):
            row.attempt, row.sandbox_id = row.attempt + 1, None
            change.enqueue(TidyApp(app_id=app.id))
        try:
            await until_first_ends(self._advance(run), run.store_log())
        except StockadeError as error:
            if await self._fail(run, error):
                raise

    async def serve_again(self, app: AppRow, deploy: DeployRow, sandbox: SandboxInfo) -> None:
        """Starts the server of a machine that has booted from its disk, or else gives the app a new one."""
        run = Progress(self._catalog, await self._orgs.get(app.org_id, terminated=True), app, deploy)
        run.log.say("The app's machine has booted from its disk. Starting the app again.")
        try:
            await until_first_ends(self._restart_server(run, sandbox), run.store_log())
        except StockadeError as error:
            run.log.say(f"Failed. {run.log.redact(error.message)}")
            await run.note(sandbox_id=None)

    async def _restart_server(self, run: Progress, sandbox: SandboxInfo) -> None:
        guest = self._guest(run, sandbox.id)
        await guest.stop_server()  # An attempt that was cut short may have left one.
        await guest.serve(run.deploy.start_command or "", await self._open_variables(run))
        async with run.editing() as (change, row):
            await self._sandboxes.remember(change, sandbox.id, SERVED, sandbox.reboots)
            _conclude(change, run, row)

    async def _advance(self, run: Progress) -> None:
        if run.is_restart:
            run.log.say("The app's machine has gone. Starting another.")
        elif run.deploy.attempt > MAX_ATTEMPTS:
            raise StepFailed(f"The deploy was interrupted {MAX_ATTEMPTS} times.")
        elif run.deploy.attempt > 1:
            run.log.say("The deploy was interrupted. Going on with it.")
        build = await self._snapshots.row(run.deploy.snapshot_id or "")
        if build is None or build.status != SnapshotStatus.READY:
            await run.note(status=Status.LIVE if run.is_restart else Status.BUILDING)
            seconds = min(self._settings.build_timeout_seconds, run.org.max_ttl_seconds)
            try:
                async with asyncio.timeout(seconds):
                    await self._build(run, await self._apps.template_for(run.principal, run.config))
            except TimeoutError:
                raise StepFailed(f"The build took over {seconds} seconds.") from None
        await run.note(status=Status.LIVE if run.is_restart else Status.DEPLOYING)
        await self._go_live(run, await self._serve(run))

    async def _build(self, run: Progress, template: str) -> None:
        deploy, principal = run.deploy, run.principal
        run.log.say(f"Building in a sandbox of the template {template}")
        sandbox_id = await self._create_builder(run, template)
        guest = self._guest(run, sandbox_id)
        commit = await guest.fetch(deploy.git_commit or deploy.git_ref or "HEAD")
        await run.note(git_commit=commit)
        plan = plan_for(run.config, await guest.telling_files())
        run.log.say(f"Commit {commit}, framework {plan.framework}")
        fitting = await self._apps.template_for(principal, run.config, needs_node=plan.needs_node)
        if fitting != template:
            await self._sandboxes.delete(principal, sandbox_id)
            return await self._build(run, fitting)
        env = await self._open_variables(run)
        for step, script in (("The install command", plan.install), ("The build command", plan.build)):
            if script:
                await guest.run(step, script, env)
        snapshot = await self._copies.snapshot(principal, sandbox_id, f"app-{deploy.id}")
        await run.note(snapshot_id=snapshot.id, framework=plan.framework, start_command=plan.start)
        await self._sandboxes.delete(principal, sandbox_id, keep_snapshots=True)
        return None

    async def _create_builder(self, run: Progress, template: str) -> str:
        egress, env = run.config.build_egress, {}
        if egress is None:
            mirrors, url = await self._policies.mirrors(), urlsplit(run.config.git_url)
            git_host = f"{url.hostname}:{url.port or (443 if url.scheme == 'https' else 80)}"
            allowed = [git_host, *mirrors.destinations]
            egress, env = PolicyRequest.parse(allow=allowed, reason="To build an app."), mirrors.env
        seconds = min(self._settings.build_timeout_seconds + 60, run.org.max_ttl_seconds)
        request = SandboxRequest.parse(template=template, ttl_seconds=seconds, metadata=run.labels, env=env)
        return (await self._create(run, request, egress, "build")).id

    async def _create(
        self, run: Progress, request: SandboxRequest, egress: object, purpose: str
    ) -> SandboxInfo:
        settings = {PART_OF: f"app:{run.app.id}"}
        return await self._sandboxes.create(
            run.principal, request, options={"egress": egress}, settings=settings, purpose=purpose
        )

    async def _serve(self, run: Progress) -> str:
        deploy, config, principal = run.deploy, run.config, run.principal
        env = await self._open_variables(run)
        # Named even when it is the default, or the sandbox would inherit the build's policy.
        egress = config.egress or (await self._policies.settings(principal)).default_policy
        request = SandboxRequest.parse(
            from_snapshot=deploy.snapshot_id,
            ttl_seconds=min(SERVING_TTL_SECONDS, run.org.max_ttl_seconds),
            on_expiry="hibernate",
            metadata={**run.labels, "app_id": run.app.id},
        )
        sandbox = await self._create(run, request, egress, "app")
        run.log.say(f"Starting in {sandbox.id}: {deploy.start_command}")
        await self._guest(run, sandbox.id).serve(deploy.start_command or "", env)
        if config.idle_seconds:
            idle = LifecycleChange.parse(idle_seconds=config.idle_seconds, on_idle="hibernate")
            await self._sandboxes.change(principal, sandbox.id, idle)
        return sandbox.id

    def _guest(self, run: Progress, sandbox_id: str) -> AppGuest:
        return AppGuest(
            self._commands, self._files, self._ports, (run.principal, sandbox_id), run.config, run.log
        )

    async def _open_variables(self, run: Progress) -> dict[str, str]:
        opened = await self._variables.open(run.app)
        run.log.hide(opened.secrets)
        return opened.env

    async def _go_live(self, run: Progress, sandbox_id: str) -> None:
        """One commit moves the traffic. The sandbox that had it drains, and is then deleted."""
        run.log.say("The app is healthy, and has the traffic.")
        async with run.editing() as (change, row):
            if not run.is_restart:
                ending = Status.ROLLED_BACK if row.rollback_to else Status.SUPERSEDED
                live = update(DeployRow).filter_by(app_id=row.app_id, status=Status.LIVE)
                await change.execute(live.values(status=ending, ended_at=now()))
                row.status, row.live_at = Status.LIVE, now()
                change.enqueue(SuperviseApp(app_id=row.app_id))
            row.sandbox_id, row.error = sandbox_id, None
            _conclude(change, run, row)

    async def _fail(self, run: Progress, error: StockadeError) -> bool:
        """Says whether to try again: for a service that is down, and for whatever keeps a live app down."""
        message = run.log.redact(error.message)
        run.log.say(f"Failed. {message}")
        again = run.is_restart or (isinstance(error, Unavailable) and run.deploy.attempt < MAX_ATTEMPTS)
        with suppress(NotFound):  # The app was deleted or deployed again.
            async with run.editing() as (change, row):
                row.error = message
                if run.is_restart:
                    row.attempt += 1  # This attempt's sandboxes are leftovers now.
                elif again:
                    return True
                else:
                    row.status, row.ended_at = Status.FAILED, now()
                _conclude(change, run, row, error.code)
            return again
        return False


def _conclude(change: Change, run: Progress, row: DeployRow, failure: str = "") -> None:
    event = (AppRestarted if run.is_restart else AppDeployed)(
        row.app_id,
        deploy_id=row.id,
        git_commit=row.git_commit,
        rollback_to=row.rollback_to,
        snapshot_id=row.snapshot_id,
        sandbox_id=row.sandbox_id,
    )
    change.record(event, status="failed" if failure else "completed", reason=failure)
    change.enqueue(TidyApp(app_id=row.app_id))

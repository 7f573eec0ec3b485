"""Carries one deploy from wherever it stands to live: build, snapshot, start, check, switch.

It also gives a live deploy a new machine. Each stage leaves its result in the row, so any gateway can go on.
"""

import asyncio
from datetime import timedelta
from urllib.parse import urlsplit

from sqlalchemy import update

from stockade_gateway.apps.catalog import Apps
from stockade_gateway.apps.config import AppConfig
from stockade_gateway.apps.detection import plan_for
from stockade_gateway.apps.guest import AppGuest, StepFailed
from stockade_gateway.apps.lease import Lease, LeaseLost
from stockade_gateway.apps.settings import Settings
from stockade_gateway.apps.tables import AppRow, DeployRow, Status
from stockade_gateway.apps.variables import Variables
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.egress.model import PolicyRequest
from stockade_gateway.egress.policies import Policies
from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.tables import OrgRow
from stockade_gateway.ingress.tunnel import until_first_ends
from stockade_gateway.sandboxes.copies import Copies
from stockade_gateway.sandboxes.lifecycle import LifecycleChange, Sandboxes, SandboxRequest
from stockade_gateway.sandboxes.snapshots import Snapshots
from stockade_services.errors import NotFound, StockadeError, Unavailable
from stockade_services.logs import get_logger
from stockade_services.tasks import to_completion

MAX_ATTEMPTS = 8
SERVING_TTL_SECONDS = 86_400
_LONGEST_WAIT_SECONDS = 300
log = get_logger()


class Job:
    def __init__(self, gateway: Gateway, org: OrgRow, app: AppRow, deploy: DeployRow) -> None:
        self._gateway, self._org, self._app = gateway, org, app
        self._principal = Principal.system(org.id, org.slug)
        self._sandboxes = gateway.use(Sandboxes)
        self._lease = Lease(gateway, deploy)
        self._log = self._lease.log
        self._config = AppConfig.model_validate(deploy.config)
        self._is_restart = deploy.status == Status.LIVE
        self._labels = {"deploy_id": deploy.id, "attempt": str(deploy.attempt)}
        self._sandbox_id = ""

    async def run(self) -> None:
        try:
            try:
                await until_first_ends(self._advance(), self._lease.hold())
                await self._go_live()
            except StockadeError as error:
                await self._fail(error)
            except asyncio.CancelledError:
                await to_completion(self._lease.note(held_until=None))
                raise
        except LeaseLost:
            log.info("a deploy is no longer this gateway's", deploy=self._lease.deploy.id)

    async def _advance(self) -> None:
        deploy = self._lease.deploy
        if self._is_restart:
            self._log.say("The app's machine has gone. Starting another.")
        elif deploy.attempt > MAX_ATTEMPTS:
            raise StepFailed(f"The deploy was interrupted {MAX_ATTEMPTS} times.")
        elif deploy.attempt > 1:
            self._log.say("The deploy was interrupted. Going on with it.")
        if not await self._has_build():
            await self._enter(Status.BUILDING)
            seconds = min(self._gateway.configured(Settings).build_timeout_seconds, self._org.max_ttl_seconds)
            try:
                async with asyncio.timeout(seconds):
                    await self._build(
                        await self._gateway.use(Apps).template_for(self._principal, self._config)
                    )
            except TimeoutError:
                raise StepFailed(f"The build took over {seconds} seconds.") from None
        await self._enter(Status.DEPLOYING)
        await self._serve()

    async def _enter(self, status: Status) -> None:
        if not self._is_restart:
            await self._lease.note(status=status)

    async def _has_build(self) -> bool:
        try:
            await self._gateway.use(Snapshots).get(self._principal, self._lease.deploy.snapshot_id or "")
        except NotFound:
            return False
        return True

    async def _build(self, template: str) -> None:
        deploy = self._lease.deploy
        self._log.say(f"Building in a sandbox of the template {template}")
        sandbox_id = await self._create_builder(template)
        guest = AppGuest(self._gateway, self._principal, sandbox_id, self._config, self._log)
        commit = await guest.fetch(deploy.git_commit or deploy.git_ref or "HEAD")
        await self._lease.note(git_commit=commit)
        plan = plan_for(self._config, await guest.telling_files())
        self._log.say(f"Commit {commit}, framework {plan.framework}")
        fitting = await self._gateway.use(Apps).template_for(
            self._principal, self._config, needs_node=plan.needs_node
        )
        if fitting != template:
            await self._sandboxes.delete(self._principal, sandbox_id)
            return await self._build(fitting)
        env = await self._open_variables()
        for step, script in (("The install command", plan.install), ("The build command", plan.build)):
            if script:
                await guest.run(step, script, env)
        snapshot = await self._gateway.use(Copies).snapshot(self._principal, sandbox_id, f"app-{deploy.id}")
        await self._lease.note(snapshot_id=snapshot.id, framework=plan.framework, start_command=plan.start)
        await self._sandboxes.delete(self._principal, sandbox_id, keep_snapshots=True)
        return None

    async def _create_builder(self, template: str) -> str:
        egress, env = self._config.build_egress, {}
        if egress is None:
            mirrors, url = await self._gateway.use(Policies).mirrors(), urlsplit(self._config.git_url)
            git_host = f"{url.hostname}:{url.port or (443 if url.scheme == 'https' else 80)}"
            allowed = [git_host, *mirrors.destinations]
            egress, env = PolicyRequest.parse(allow=allowed, reason="To build an app."), mirrors.env
        seconds = min(
            self._gateway.configured(Settings).build_timeout_seconds + 60, self._org.max_ttl_seconds
        )
        request = SandboxRequest.parse(template=template, ttl_seconds=seconds, metadata=self._labels, env=env)
        return (
            await self._sandboxes.create(
                self._principal, request, options={"egress": egress}, purpose="build"
            )
        ).id

    async def _serve(self) -> None:
        deploy, config = self._lease.deploy, self._config
        # Named even when it is the default, or the sandbox would inherit the build's policy.
        egress = config.egress or (await self._gateway.use(Policies).settings(self._principal)).default_policy
        request = SandboxRequest.parse(
            from_snapshot=deploy.snapshot_id,
            ttl_seconds=min(SERVING_TTL_SECONDS, self._org.max_ttl_seconds),
            on_expiry="hibernate",
            metadata={**self._labels, "app_id": self._app.id},
        )
        sandbox = await self._sandboxes.create(
            self._principal, request, options={"egress": egress}, purpose="app"
        )
        self._sandbox_id = sandbox.id
        env = await self._open_variables()
        self._log.say(f"Starting in {sandbox.id}: {deploy.start_command}")
        await AppGuest(self._gateway, self._principal, sandbox.id, config, self._log).serve(
            deploy.start_command or "", env
        )
        if config.idle_seconds:
            idle = LifecycleChange.parse(idle_seconds=config.idle_seconds, on_idle="hibernate")
            await self._sandboxes.change(self._principal, sandbox.id, idle)

    async def _open_variables(self) -> dict[str, str]:
        opened = await self._gateway.use(Variables).open(self._app)
        self._log.hide(opened.secrets)
        return opened.env

    async def _go_live(self) -> None:
        """One commit moves the traffic. The sandbox that had it drains, and the supervisor deletes it."""
        self._log.say("The app is healthy, and has the traffic.")
        async with self._lease.editing() as (session, row):
            if not self._is_restart:
                ending = Status.ROLLED_BACK if row.rollback_to else Status.SUPERSEDED
                live = update(DeployRow).filter_by(app_id=row.app_id, status=Status.LIVE)
                await session.execute(
                    live.values(status=ending, ended_at=now(), attempt=DeployRow.attempt + 1)
                )
                row.status, row.live_at = Status.LIVE, now()
            row.sandbox_id, row.held_until, row.error, row.failures = self._sandbox_id, None, None, 0
            await self._post(row, "")

    async def _fail(self, error: StockadeError) -> None:
        """A service that is down is waited for, and so is whatever keeps a live app from restarting."""
        message = self._log.redact(error.message)
        self._log.say(f"Failed. {message}")
        async with self._lease.editing() as (_, row):
            row.error, row.failures = message, row.failures + 1
            if self._is_restart or (isinstance(error, Unavailable) and row.attempt < MAX_ATTEMPTS):
                row.held_until = now() + timedelta(seconds=min(2**row.failures, _LONGEST_WAIT_SECONDS))
                if not self._is_restart:
                    return
                row.attempt += 1  # So that the supervisor takes this attempt's sandboxes for leftovers.
            else:
                row.status, row.ended_at, row.held_until = Status.FAILED, now(), None
            await self._post(row, error.code)

    async def _post(self, row: DeployRow, failure: str) -> None:
        await self._gateway.post(
            self._principal,
            "app.restarted" if self._is_restart else "app.deployed",
            resource=("app", row.app_id),
            status="failed" if failure else "completed",
            reason=failure,
            details={
                "deploy_id": row.id,
                "git_commit": row.git_commit,
                "rollback_to": row.rollback_to,
                "snapshot_id": row.snapshot_id,
                "sandbox_id": row.sandbox_id,
            },
        )

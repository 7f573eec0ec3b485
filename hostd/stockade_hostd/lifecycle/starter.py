"""Starting a sandbox. Its record is written while its machine is restored, paused; only then does it run."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack

from stockade_hostd.copies import environment
from stockade_hostd.copies.origins import MachineFiles, Origin, Origins
from stockade_hostd.copies.volumes import Volumes, check_volumes
from stockade_hostd.guest.client import GuestInfo, GuestSetup
from stockade_hostd.host import workspaces
from stockade_hostd.host.admission import Admission
from stockade_hostd.host.workspaces import Workspaces
from stockade_hostd.images.baker import run_start_command
from stockade_hostd.lifecycle.disk_boot import DiskBoot, first_setup
from stockade_hostd.lifecycle.prepared import PreparedMachines
from stockade_hostd.lifecycle.specs import check_spec
from stockade_hostd.lifecycle.start_events import first_event, ready_events
from stockade_hostd.lifecycle.stopper import Stopper
from stockade_hostd.lifecycle.turns import Turns
from stockade_hostd.settings import HostdSettings
from stockade_hostd.state.records import Deadlines, History, SandboxRecord
from stockade_hostd.state.registry import Registry
from stockade_hostd.state.sandbox import Sandbox
from stockade_hostd.steps import Stopwatch, in_thread, needing_space, together
from stockade_hostd.vmm.protocol import Driver, Machine, MachineSpec, RestoreSource
from stockade_hostd.vmm.qmp import VmmError
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_protos.host.v1.host_pb2 import CreateSandboxRequest, SandboxSpec
from stockade_services.errors import (
    AlreadyExists,
    Conflict,
    NotFound,
    StockadeError,
    Unavailable,
)
from stockade_services.logs import get_logger
from stockade_services.tasks import Tasks

log = get_logger()


class Starter:
    def __init__(
        self,
        settings: HostdSettings,
        host_id: str,
        driver: Driver,
        registry: Registry,
        admission: Admission,
        workspaces: Workspaces,
        origins: Origins,
        disk_boot: DiskBoot,
        volumes: Volumes,
        prepared: PreparedMachines,
        turns: Turns,
        stopper: Stopper,
        tasks: Tasks,
    ) -> None:
        self._timeout = settings.start_timeout_seconds
        self._host_id = host_id
        self._driver = driver
        self._registry = registry
        self._admission = admission
        self._workspaces = workspaces
        self._origins = origins
        self._disk_boot = disk_boot
        self._volumes = volumes
        self._prepared = prepared
        self._turns = turns
        self._stopper = stopper
        self._tasks = tasks

    async def create(self, request: CreateSandboxRequest) -> Sandbox:
        check_spec(request.caller, request.spec)
        refused_before = request.snapshot.ref.id in self._origins.refused
        try:
            return await self._create(request)
        except VmmError:
            if request.wake and not refused_before and request.snapshot.ref.id in self._origins.refused:
                return await self._create(request)
            raise

    async def _create(self, request: CreateSandboxRequest) -> Sandbox:
        watch = Stopwatch()
        sandbox = await self._earlier(request)
        if sandbox is None:
            origin = await watch.time("image", self._origins.resolve(request))
            # A repeat may have begun meanwhile.
            sandbox = (
                await self._earlier(request) or self.begin(request.caller, [request.spec], origin, watch)[0]
            )
        await self.outcome(sandbox)
        return sandbox

    def begin(
        self, caller: Caller, specs: Sequence[SandboxSpec], origin: Origin, watch: Stopwatch
    ) -> list[Sandbox]:
        """Starts all or none. Nothing awaits between the check for room and taking it."""
        for spec in specs:
            if self._registry.has_tombstone(spec.id):
                raise Conflict(f"Sandbox {spec.id} was deleted before it started.", code="sandbox_deleted")
            if self._registry.find(spec.id) and not origin.woken:
                raise AlreadyExists(f"The id {spec.id} is taken.")
            check_volumes(spec.volumes, origin.woken.volumes if origin.woken else None)
        self._admission.check(origin.image.manifest.cpu, origin.image.manifest.memory_mb, len(specs))
        sandboxes = [self._register(caller, spec, origin) for spec in specs]
        for sandbox, spec in zip(sandboxes, specs, strict=True):
            start = self._start(sandbox, caller, spec, origin, watch.fork())
            sandbox.starting = self._tasks.spawn(start, name="start")
        return sandboxes

    async def outcome(self, sandbox: Sandbox) -> None:
        """Returns once it runs. If it never will, raises once nothing of it is left."""
        if sandbox.starting:
            await asyncio.wait([sandbox.starting])
        if not sandbox.live and not sandbox.record.stage_ms:
            await self._stopper.finished(sandbox)
            raise sandbox.failure or sandbox.absence()

    async def _earlier(self, request: CreateSandboxRequest) -> Sandbox | None:
        """The sandbox that an earlier call with this id made, unless this call is to wake it."""
        while sandbox := self._registry.find(request.spec.id):
            record = sandbox.record
            if record.org_id != request.caller.tenant.org_id:
                raise AlreadyExists(f"The id {record.id} is taken.")
            if not (request.wake and record.ending and record.ending.hibernated_as):
                if record.ending:
                    await self._stopper.finished(sandbox)
                    raise sandbox.failure or sandbox.absence()
                return sandbox
            if record.ended:
                if record.volumes:
                    raise Conflict(f"The volumes of {record.id} are still being stored.", retry_after=1)
                break
            await self._stopper.finished(sandbox)
        return None

    def _register(self, caller: Caller, spec: SandboxSpec, origin: Origin) -> Sandbox:
        manifest, earlier = origin.image.manifest, self._registry.find(spec.id)
        sealed_env = environment.extended(spec.env_key, origin.sealed_env, spec.env)
        prepared = self._prepared.take(origin)
        workspace = prepared.workspace if prepared else self._workspaces.reserve(spec.id)
        history = origin.woken.history if origin.woken else History()
        if origin.woken and origin.memory_lost:
            history = History(reboots=history.reboots + 1, crashes=history.crashes)
        record = SandboxRecord(
            id=spec.id,
            org_id=caller.tenant.org_id,
            org_slug=caller.tenant.org_slug,
            purpose=spec.purpose or "sandbox",
            revision=earlier.record.revision if earlier else 0,
            template=manifest.template,
            generation=origin.image.generation,
            image_org_id=manifest.org_id,
            bake=origin.bake.id,
            vcpus=manifest.cpu,
            memory_mib=manifest.memory_mb,
            disk_mib=manifest.disk_mb,
            from_snapshot=origin.from_snapshot,
            parent_id=origin.parent_id,
            waking_from=origin.bundle.ref.id if origin.woken and origin.bundle else "",
            sealed_env=sealed_env,
            history=history,
            memory_lost=origin.memory_lost,
            vmm=origin.vmm,
            boundary=origin.vmm.boundary,
            guest_kernel=origin.bake.guest_kernel,
            egress_policy=spec.egress.label or "deny-all",
            dedicated_host=spec.dedicated_host,
            uid=workspace.uid,
            memory_is_bake=origin.bundle is None,
            holds_bundles=origin.served,
            created_at=origin.woken.created_at if origin.woken else time.time(),
            deadlines=Deadlines.from_now(spec.lifetime),
            unposted=earlier.record.unposted if earlier else [],
        )
        sandbox = Sandbox(record, workspace, self._host_id)
        self._registry.add(sandbox)
        self._workspaces.link(workspace, spec.id)
        if prepared:
            record.prepared_as, record.memory_path = workspace.id, str(prepared.memory)
            sandbox.attach(prepared.machine)
            self._stopper.watch(sandbox)
        return sandbox

    async def _start(
        self, sandbox: Sandbox, caller: Caller, spec: SandboxSpec, origin: Origin, watch: Stopwatch
    ) -> None:
        record = sandbox.record
        # A power cut must not take what was asked to last, nor a woken disk, whose image is then deleted.
        durable = record.deadlines.lasting or origin.woken or spec.volumes
        try:
            with needing_space("start a sandbox"):
                info = await self._run(sandbox, caller, spec, origin, watch)
                if not spec.env:
                    await self._prepared.learn(sandbox, origin)
                if spec.volumes and not record.volumes:
                    earlier = origin.woken.volumes if origin.woken else ()
                    await watch.time(
                        "volumes", self._volumes.attach_all(sandbox, caller, spec.volumes, earlier)
                    )
                if durable:
                    await watch.time("flush", in_thread(workspaces.make_durable, sandbox.workspace))
        except Exception as error:
            log.warning("a sandbox did not start", sandbox=sandbox.id, exc_info=error)
            unknown = StockadeError(f"Sandbox {sandbox.id} did not start. The log of hostd says why.")
            sandbox.failure = error if isinstance(error, StockadeError) else unknown
            self._stopper.begin(sandbox, caller, "create_failed")
            return
        if record.ending is None:
            record.state, record.waking_from, record.stage_ms = "running", "", watch.stages()
            sandbox.touch()
            await self._registry.hold(sandbox, *ready_events(sandbox, caller, info.clock_error_ms))
            if durable:
                await self._registry.post_held(sandbox)
            else:
                self._tasks.spawn(self._registry.post_held(sandbox), name="report-ready")
            self._prepared.follow(sandbox, origin)
            if origin.memory_lost:
                await _start_programs(sandbox, origin)

    async def _run(
        self, sandbox: Sandbox, caller: Caller, spec: SandboxSpec, origin: Origin, watch: Stopwatch
    ) -> GuestInfo:
        """Returns once the guest has answered. Its record does not wait for its turn."""
        record, saved = sandbox.record, asyncio.Event()
        first = first_event(sandbox, caller, spec, origin)
        recording = watch.time("record", self._registry.record_first(sandbox, first, saved))
        async with AsyncExitStack() as turn:

            async def get_machine() -> None:
                await watch.time("turn", turn.enter_async_context(self._turns.take(record.org_id)))
                if record.prepared_as:
                    await watch.time("network", self._assign_network(sandbox, caller, spec))
                else:
                    await self._restore(sandbox, caller, spec, origin, watch, saved)

            if origin.memory_lost:  # A boot cannot wait paused.
                await recording
                await get_machine()
                env = environment.opened(spec.env_key, record.sealed_env) | dict(spec.env)
                setup = first_setup(sandbox.id, origin.image.manifest, env)
            else:
                await together(recording, get_machine())
                setup = GuestSetup(sandbox.id, env=dict(spec.env))
            await watch.time("resume", sandbox.machine.resume())
            return await watch.time("prepare", sandbox.guest.prepare(setup, timeout=self._timeout))

    async def _assign_network(self, sandbox: Sandbox, caller: Caller, spec: SandboxSpec) -> None:
        try:
            await self._workspaces.assign(sandbox.workspace, caller, sandbox.id, spec.egress)
        except NotFound:  # netd has lost its slots, and so those of the other prepared machines.
            await self._prepared.drop()
            raise Unavailable("The host's network was reset. Try again.", retry_after=1) from None

    async def _restore(
        self,
        sandbox: Sandbox,
        caller: Caller,
        spec: SandboxSpec,
        origin: Origin,
        watch: Stopwatch,
        saved: asyncio.Event,
    ) -> None:
        workspace, record = sandbox.workspace, sandbox.record
        network, files = await together(
            watch.time(
                "network", self._workspaces.lease(workspace, caller, spec.egress, again=bool(origin.woken))
            ),
            watch.time("disk", self._prepare_files(sandbox, origin)),
        )
        volumes = (
            await self._volumes.bring_back(sandbox, spec.volumes, origin.woken.volumes)
            if origin.woken and files.source
            else {}
        )
        disks = workspaces.disks(workspace, files.rootfs, files.agent, volumes)
        machine_spec = MachineSpec(workspace, record.vcpus, record.memory_mib, disks, network)
        source = files.source or await watch.time("boot", self._disk_boot.boot(machine_spec))
        record.memory_path = str(source.memory)
        await saved.wait()  # Or hostd's death could leave a VMM, though a paused one, that no record names.
        sandbox.attach(await watch.time("vmm", self._load(machine_spec, source, origin)))
        workspaces.exclude_from_core_dumps(sandbox.machine)
        workspace.cgroup.detach(sandbox.machine.pid)
        self._stopper.watch(sandbox)

    async def _load(self, spec: MachineSpec, source: RestoreSource, origin: Origin) -> Machine:
        try:
            return await self._driver.restore(spec, source)
        except VmmError:
            if origin.bundle and origin.patched:
                self._origins.refused.add(origin.bundle.ref.id)
            raise

    async def _prepare_files(self, sandbox: Sandbox, origin: Origin) -> MachineFiles:
        await in_thread(
            self._workspaces.build, sandbox.workspace, sandbox.record.vcpus, sandbox.record.memory_mib
        )
        return await self._origins.prepare_files(origin, sandbox.workspace)


async def _start_programs(sandbox: Sandbox, origin: Origin) -> None:
    """The template's start command. If that fails, the sandbox's owner must still reach its files."""
    sandbox.users += 1
    try:
        await run_start_command(sandbox.guest, origin.image.manifest)
    except StockadeError as error:
        log.warning("a template did not get ready after a boot", sandbox=sandbox.id, code=error.code)
    finally:
        sandbox.users -= 1
        sandbox.touch()

"""One soak: lifecycles under faults, then the reckoning."""

import dataclasses
import json
import shutil
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from random import Random

from stockade import StockadeError
from stockade_evidence.keys import Trust
from tests.chaos import checks, faults, lifecycles
from tests.chaos.history import History
from tests.chaos.leftovers import leftovers
from tests.chaos.tenant import Tenant
from tests.chaos.witness import witnessing
from tests.harness.disks import loop_disk
from tests.harness.fleet import running_fleet
from tests.harness.postgres import running_postgres
from tests.harness.programs import PATIENCE
from tests.harness.s3 import running_s3

_TIMERS = {"LOST_AFTER_SECONDS": 6 * PATIENCE, "RECONCILE_SECONDS": 2}
_DISK_MIB = 16 << 10
_SETTLING_SECONDS = 90 * PATIENCE


@contextmanager
def soaking(directory, seed, callers):
    """With a PostgreSQL, an S3 and a disk of its own. The history and the logs are left in `directory`."""
    (directory / "s3").mkdir()
    settings = {f"STOCKADE_GATEWAY_{name}": str(value) for name, value in _TIMERS.items()}
    with (
        running_postgres() as postgres,
        running_s3(directory / "s3") as s3,
        loop_disk(_DISK_MIB) as disk,
        running_fleet(f"{postgres.url}/postgres", s3, settings, auditds=2, parent=disk.path) as fleet,
    ):
        soak = Soak(fleet, postgres, directory, seed, callers)
        try:
            with witnessing(fleet.hosts, soak.history.spans):
                yield soak
        finally:
            (directory / "history.json").write_text(json.dumps(dataclasses.asdict(soak.history)))
            for machine in fleet.machines:
                shutil.copytree(machine.home.path / "logs", directory / machine.name)
    shutil.rmtree(directory / "s3")


class Soak:
    """The seed fixes which lifecycles and faults come, and in what order. It cannot fix how they meet."""

    def __init__(self, fleet, postgres, directory, seed, callers):
        self.history = History()
        self.lived, self.inflicted = Counter(), Counter()
        self._fleet, self._postgres, self._directory, self._seed = fleet, postgres, directory, seed
        self._began = time.monotonic()
        operator = fleet.gateway.operator
        for host in fleet.hosts:
            operator.hosts.update(host.name, region=host.name)
        self._tenants = [Tenant(fleet, self.history) for _ in range(callers + 1)]
        self._trust = Trust.load(operator.audit.checkpoint().keys)
        self._logs = {"platform": (self._tenants[0], True)}
        self._logs |= {tenant.org.id: (tenant, False) for tenant in self._tenants}
        self._checkpoints = {name: [] for name in self._logs}

    def run(self, *, at_least, calm_seconds):
        """Until every kind of fault has struck, and that many lifecycles have come to their end."""
        bystander, *callers = self._tenants
        inflictor = faults.Faults(self._fleet, self._postgres, bystander)
        with self._workload(callers) as holding_back:
            rounds = faults.schedule(Random(f"{self._seed} faults"), calm_seconds)
            for outage in (outage for outages in rounds for outage in outages):
                self._note(f"{self.lived.total()} lifecycles; next {outage}")
                if "postgres" in outage.kinds:
                    self._keep_checkpoints()
                if outage.kinds[0] in faults.REBOOTS:
                    with holding_back():  # A reboot rightly ends a sandbox that was not asked to last.
                        inflictor.reboot(outage)
                else:
                    inflictor.inflict(outage)
                self.inflicted.update(outage.kinds)
                enough = self.lived.total() >= at_least or len(self.history.surprises) > 20
                if enough and len(self.inflicted) == len(faults.KINDS):
                    break
        self._note("the workload has ended")
        self.held = leftovers(self._fleet, self._postgres)
        inflictor.dismiss_residents()

    def reckon(self):
        """Restores every snapshot, deletes everything, and returns the breaches."""
        with ThreadPoolExecutor(len(self._tenants)) as pool:
            list(pool.map(self._wind_up, self._tenants))
        self._note("everything is deleted")
        give_up = time.monotonic() + _SETTLING_SECONDS
        while (left := leftovers(self._fleet, self._postgres)) and time.monotonic() < give_up:
            time.sleep(1)
        found = [f"leaked {kind}: {items}" for kind, items in left.items()]
        for name, (tenant, operator) in self._logs.items():
            export = self._directory / "exports" / name
            tenant.call(lambda client, export=export: client.audit.export(export), operator=operator)
            events, unsound = checks.read_verified(export, self._trust, self._checkpoints[name])
            self.history.events += events
            found += unsound
        self._note(json.dumps(self.summary(), indent=1))
        return found + checks.breaches(self.history)

    def summary(self):
        history = self.history
        names = Counter(event["event"] for event in history.events)
        ends = (
            event["outcome"]["reason"] for event in history.events if event["event"] == "sandbox.destroyed"
        )
        return {
            "seed": self._seed,
            "lifecycles": {"all": self.lived.total(), **self.lived},
            "faults": {"all": self.inflicted.total(), **self.inflicted},
            "machines seen": len(history.spans),
            "machines acknowledged": len(history.deadlines),
            "ends": Counter(ends),
            "snapshots restored": len(history.restored),
            "flushed writes": sum(map(len, history.flushed.values())),
            "overruns": len(checks.overruns(history)),
            "events": {"all": names.total()}
            | {name: names[f"sandbox.{name}"] for name in ("created", "destroyed", "moved", "lost", "found")},
            "refusals": sum((tenant.refusals for tenant in self._tenants), Counter()),
        }

    @contextmanager
    def _workload(self, callers):
        done, turn = threading.Event(), threading.Lock()
        scheduled = enumerate(lifecycles.schedule(Random(f"{self._seed} lifecycles")))
        at_work, may_go_on = {tenant: threading.Lock() for tenant in callers}, threading.Event()
        may_go_on.set()

        @contextmanager
        def holding_back():
            """Each caller ends the lifecycle that it is in, and begins no other."""
            may_go_on.clear()
            with ExitStack() as held:
                held.callback(may_go_on.set)
                for lock in at_work.values():
                    held.enter_context(lock)
                yield

        def work(tenant):
            while may_go_on.wait():
                with turn:
                    number, lifecycle = next(scheduled)
                if done.is_set() and number >= len(lifecycles.MIX):
                    return
                try:
                    with at_work[tenant]:
                        lifecycle(tenant, Random(f"{self._seed} {number}"), self._fleet.hosts)
                except Exception as error:
                    self._surprise(f"{lifecycle.__name__}, lifecycle {number}", error)
                else:
                    with turn:
                        self.lived[lifecycle.__name__] += 1

        with ThreadPoolExecutor(len(callers)) as pool:
            working = [pool.submit(work, tenant) for tenant in callers]
            try:
                yield holding_back
            finally:
                done.set()
        for one in working:
            one.result()

    def _wind_up(self, tenant):
        """A call that broke off may have made a fork or a snapshot, which only a list shows."""
        for number, snapshot in enumerate(tenant.call(lambda client: client.snapshots.list())):
            if snapshot.id in self.history.snapshots:
                tenant.pin(self._fleet.hosts[number % 2])
                try:
                    copy = tenant.create(from_snapshot=snapshot.id)
                    self.history.restored[snapshot.id] = tenant.recall(copy)
                    tenant.delete(copy)
                except StockadeError as error:
                    self.history.restored[snapshot.id] = error.message
        for sandbox in tenant.call(lambda client: client.sandboxes.list()):
            if sandbox.info.status == "creating":  # Only the gateway can close one that it never started.
                continue
            if self.history.deadlines.get(sandbox.id, float("inf")) > time.time() + 60:
                tenant.delete(sandbox.info)
        for snapshot in tenant.call(lambda client: client.snapshots.list()):
            tenant.call(lambda client, snapshot=snapshot: client.snapshots.delete(snapshot.id))

    def _keep_checkpoints(self):
        for name, (tenant, operator) in self._logs.items():
            head = tenant.call(lambda client: client.audit.checkpoint(), operator=operator)
            self._checkpoints[name].append(head.checkpoint)

    def _surprise(self, where, error):
        lines = [
            frame.line
            for frame in traceback.extract_tb(error.__traceback__)
            if "lifecycles" in frame.filename
        ]
        about = f" ({error.code}, {error.request_id})" if isinstance(error, StockadeError) else ""
        self.history.surprises.append(f"{where}, at `{lines[-1]}`: {error!r}{about}")
        self._note(self.history.surprises[-1])

    def _note(self, text):
        print(
            f"{time.strftime('%X', time.gmtime())} {time.monotonic() - self._began:5.0f} s  {text}",
            flush=True,
        )

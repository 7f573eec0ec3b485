"""What a soak does to its fleet, and in what order."""

import itertools
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from stockade import NotFound
from stockade_deploy.bench.neighbour import flooding
from tests.chaos import machines
from tests.chaos.checks import LATE_SECONDS
from tests.chaos.history import Span
from tests.harness.programs import eventually

OUTAGES = ("partition", "hostd", "netd", "snapshotd", "gateway", "auditd", "s3", "postgres")
"""Faults that overlap begin in this order and end in the reverse: a daemon needs its database to start."""
REBOOTS = ("patch", "crash")
"""A patch is an orderly stop, and a start under another kernel release."""
KINDS = (*OUTAGES, "full disk", "flood", *REBOOTS)
_LAST_SECONDS = 2


@dataclass(frozen=True)
class Outage:
    kinds: tuple[str, ...]
    victim: int
    """Which of the two hosts, gateways or auditd processes. For PostgreSQL, 0 is a crash."""
    calm_seconds: float
    seconds: float


def schedule(random, calm_seconds):
    """Rounds without end, each with every kind once. In two rounds of four, outages come in pairs."""
    for number in itertools.count():
        outages, together = random.sample(OUTAGES, len(OUTAGES)), 1 + number // 2 % 2
        groups = [outages[at : at + together] for at in range(0, len(outages), together)]
        groups += [[kind] for kind in KINDS if kind not in OUTAGES]
        yield [
            # Callers begin with the first auditd, and the first gateway begins as the leader.
            Outage(
                tuple(sorted(kinds, key=KINDS.index)),
                number % 2,
                random.uniform(*calm_seconds),
                random.uniform(0.5, 3),
            )
            for kinds in random.sample(groups, len(groups))
        ]


class Faults:
    """`tenant` owns the bystanders: sandboxes that are put where a fault will strike.

    Each host's resident is a lasting sandbox, which flushes a write just before each fault there.
    """

    def __init__(self, fleet, postgres, tenant):
        self._fleet = fleet
        self._postgres = postgres
        self._tenant = tenant
        self._noisy, _ = fleet.gateway.new_org(requests_per_second=1)
        self._patched = set()
        self._residents = []
        for host in fleet.hosts:
            sandbox, mark = self._new_resident(host)
            tenant.snapshot(sandbox, mark)  # A host's first also stores or fetches its bake, which is slow.
            self._residents.append((sandbox, mark))

    def inflict(self, outage):
        """Returns when what was down is up, and the resident of the host has been seen to be unharmed."""
        mortal = None
        if {"partition", "hostd"} & set(outage.kinds):
            mortal = self._create_on(self._fleet.hosts[outage.victim])
        time.sleep(outage.calm_seconds)
        self._tenant.flush_a_write(self._residents[outage.victim][0])
        if mortal:
            with suppress(NotFound):
                self._tenant.set_ttl(mortal, _LAST_SECONDS)
        with ExitStack() as down:
            for kind in outage.kinds:
                down.enter_context(self._down(kind, outage.victim))
            # Without hostd nothing ends the mortal, so this makes an overrun that has to be reported.
            time.sleep(_LAST_SECONDS + LATE_SECONDS if "hostd" in outage.kinds else outage.seconds)
            if outage.kinds in (("auditd",), ("gateway",), ("flood",)):
                self._tenant.delete(self._tenant.create())  # Another one serves, or this one still does.
        self._tenant.expect(*self._residents[outage.victim])

    def reboot(self, outage):
        """The resident keeps its files, and through a patch its memory. A new one then takes its place."""
        host, (resident, mark) = self._fleet.hosts[outage.victim], self._residents[outage.victim]
        self._tenant.flush_a_write(resident)
        began = time.time()
        if outage.kinds == ("patch",):
            host.down()
            self._patched ^= {host.name}
        else:
            machines.crash(host)
        self._tenant.history.reboots.append(Span(host.name, began, time.time()))
        machines.boot(host, other_kernel=host.name in self._patched)
        self._fleet.wait_until_ready()
        if outage.kinds == ("patch",):
            self._tenant.pin(host)
            self._tenant.expect(resident, mark)
        else:
            eventually(lambda: self._tenant.on(resident, "refresh").reboots, "it to boot again", 150)
        self._dismiss(resident)
        self._residents[outage.victim] = self._new_resident(host)

    def dismiss_residents(self):
        for sandbox, mark in self._residents:
            self._tenant.expect(sandbox, mark)
            self._dismiss(sandbox)

    def _new_resident(self, host):
        sandbox = self._create_on(host, on_expiry="hibernate")
        return sandbox, self._tenant.mark(sandbox)

    def _dismiss(self, resident):
        self._tenant.read_back(resident)
        self._tenant.delete(resident)

    def _create_on(self, host, **options):
        self._tenant.pin(host)
        sandbox = self._tenant.create(**options)
        self._tenant.pin(None)
        return sandbox

    @contextmanager
    def _down(self, kind, victim):
        fleet = self._fleet
        with ExitStack() as mend:
            if kind == "partition":
                mend.enter_context(fleet.partitioned(fleet.hosts[victim]))
                resident, _ = self._residents[victim]
                eventually(lambda: self._tenant.on(resident, "refresh").status == "lost", "it to be lost")
            elif kind == "postgres":
                self._postgres.stop(in_order=bool(victim))
                mend.callback(self._postgres.start)
            elif kind == "full disk":
                mend.enter_context(machines.filled(fleet.directory))
                assert fleet.gateways[victim].request("POST", "/v1/sandboxes").status_code == 507
            elif kind == "flood":
                mend.enter_context(flooding(fleet.gateways[victim].url, self._noisy.api_key))
            elif kind == "s3":
                fleet.s3.stop()
                mend.callback(fleet.s3.start)
            else:
                machine = {"gateway": fleet.gateways, "auditd": fleet.auditds}.get(kind, fleet.hosts)[victim]
                assert machine.pid(kind), f"{kind} of {machine.name} had died by itself"
                machine.kill(kind)
                mend.callback(machine.start, kind)
            yield

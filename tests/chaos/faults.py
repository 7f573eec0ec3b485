"""What a soak does to its fleet, and in what order."""

import itertools
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from stockade import NotFound
from tests.chaos.checks import LATE_SECONDS
from tests.harness.programs import eventually

KINDS = ("partition", "hostd", "netd", "snapshotd", "gateway", "auditd", "s3", "postgres")
"""Faults that overlap begin in this order and end in the reverse: a daemon needs its database to start."""
_LAST_SECONDS = 2


@dataclass(frozen=True)
class Outage:
    kinds: tuple[str, ...]
    victim: int
    """Which of the two hosts, gateways or auditd processes. For PostgreSQL, 0 is a crash."""
    calm_seconds: float
    seconds: float


def schedule(random, calm_seconds):
    """Rounds without end, each with every kind once. In two rounds of four, they come in pairs."""
    for number in itertools.count():
        kinds, together = random.sample(KINDS, len(KINDS)), 1 + number // 2 % 2
        yield [
            # Callers begin with the first auditd, and the first gateway begins as the leader.
            Outage(
                tuple(sorted(kinds[at : at + together], key=KINDS.index)),
                number % 2,
                random.uniform(*calm_seconds),
                random.uniform(0.5, 3),
            )
            for at in range(0, len(kinds), together)
        ]


class Faults:
    """`tenant` owns the bystanders: sandboxes that are put where a fault will strike."""

    def __init__(self, fleet, postgres, tenant):
        self._fleet = fleet
        self._postgres = postgres
        self._tenant = tenant
        self._residents = []
        for host in fleet.hosts:
            sandbox = self._create_on(host)
            mark = tenant.mark(sandbox)
            tenant.snapshot(sandbox, mark)  # A host's first also stores or fetches its bake, which is slow.
            self._residents.append((sandbox, mark))

    def inflict(self, outage):
        """Returns when what was down is up, and the resident of the host has been seen to be unharmed."""
        mortal = None
        if {"partition", "hostd"} & set(outage.kinds):
            mortal = self._create_on(self._fleet.hosts[outage.victim])
        time.sleep(outage.calm_seconds)
        if mortal:
            with suppress(NotFound):
                self._tenant.set_ttl(mortal, _LAST_SECONDS)
        with ExitStack() as down:
            for kind in outage.kinds:
                down.enter_context(self._down(kind, outage.victim))
            # Without hostd nothing ends the mortal, so this makes an overrun that has to be reported.
            time.sleep(_LAST_SECONDS + LATE_SECONDS if "hostd" in outage.kinds else outage.seconds)
            if outage.kinds in (("auditd",), ("gateway",)):
                self._tenant.delete(self._tenant.create())  # The other one is enough.
        self._tenant.expect(*self._residents[outage.victim])

    def dismiss_residents(self):
        for sandbox, mark in self._residents:
            self._tenant.expect(sandbox, mark)
            self._tenant.delete(sandbox)

    def _create_on(self, host):
        self._tenant.pin(host)
        sandbox = self._tenant.create()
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
            elif kind == "s3":
                fleet.s3.stop()
                mend.callback(fleet.s3.start)
            else:
                machine = {"gateway": fleet.gateways, "auditd": fleet.auditds}.get(kind, fleet.hosts)[victim]
                assert machine.pid(kind), f"{kind} of {machine.name} had died by itself"
                machine.kill(kind)
                mend.callback(machine.start, kind)
            yield

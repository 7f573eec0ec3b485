"""The control over data at rest and in transit."""

from datetime import datetime, timedelta
from ipaddress import ip_address

from stockade_evidence.controls.control import Context, Control, Definition
from stockade_evidence.controls.executions import Execution
from stockade_evidence.controls.record import Record, moment
from stockade_evidence.entry import Json

_STORING = ("snapshot.created", "volume.created", "database.backed_up")
ATTESTATION_DAYS = 366


def disk_encryption(host: Record | None) -> str:
    """Free text is no attestation, whatever it says."""
    recorded = host and host.details.get("disk_encryption")
    status = str(recorded.get("status")) if isinstance(recorded, dict) else "unknown"
    return "unknown" if status == "attested" and not attestation(host) else status


def attestation(host: Record | None) -> Json | None:
    recorded = host and host.details.get("disk_encryption")
    claim = recorded.get("attestation") if isinstance(recorded, dict) else None
    if isinstance(claim, dict) and claim.get("encrypted") is True and claim.get("by"):
        return claim if moment(claim.get("date")) else None
    return None


def plaintext_listener(gateway: Record) -> bool:
    bind = str(gateway.details.get("bind"))
    try:
        loopback = ip_address(bind.strip("[]")).is_loopback
    except ValueError:
        loopback = bind == "localhost"
    return not (gateway.details.get("tls") or loopback)


class Encryption(Control):
    definition = Definition(
        "encryption",
        "Encryption",
        "Snapshots, volumes and databases' backups are sealed, hosts' disks are encrypted, "
        "and network traffic uses TLS.",
        "hosts that ran executions, and snapshots, volumes and base backups made, in the window",
        ("CC6.1", "CC6.7"),
        ("SC-28", "SC-28(1)", "SC-8", "SC-12"),
        ("KSI-SVC-SIN",),
    )

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._hosts: set[str] = set()
        self._attestations: list[Json] = []

    def judge(self, execution: Execution) -> None:
        for run in execution.runs(self.window):
            name, (since, until) = run.start.host, run.within(self.window)
            self.population += name not in self._hosts
            self._hosts.add(name)
            for host in self.history.host(name, since, until):
                if fault := self._fault(name, host, until):
                    self.exception(run.start, fault, name)

    def _fault(self, name: str, host: Record | None, until: datetime) -> str | None:
        status, claim = disk_encryption(host), attestation(host)
        if status == "encrypted":
            return None
        if status != "attested" or not claim:
            return f"ran guests with no recorded disk encryption ({status})"
        self.attested = True
        if (listed := {**claim, "host": name}) not in self._attestations:
            self._attestations.append(listed)
        age = until - (moment(claim["date"]) or until)
        if not -timedelta(days=1) <= age <= timedelta(days=ATTESTATION_DAYS):
            return f"ran guests under an attestation dated {claim['date']}, which holds for a year from then"
        return None

    def see(self, record: Record) -> None:
        if record.name in _STORING and record.done and record.at in self.window:
            self.population += 1
            if record.details.get("sealed") is not True:
                self.exception(record, "has no record of being sealed")

    def finish(self) -> None:
        if attested := len({claim["host"] for claim in self._attestations}):
            self.reported_apart["hosts whose encryption the operator attests, unchecked"] = attested
        if not self.population:
            return
        gateways = self.history.in_force("gateway.configured", self.window)
        stores = self.history.in_force("storage.configured", self.window)
        for record in filter(plaintext_listener, gateways):
            self.exception(record, "listened off loopback without TLS")
        for record in stores:
            if record.details.get("tls") is False:
                self.exception(record, "reached its object store without TLS")
        for name, records in (("the gateway", gateways), ("the object store", stores)):
            if not records:
                self.list_exception(name, "has no record of whether it uses TLS", event_id="", at="", org="")

    def remedied_by(self, record: Record) -> bool:
        if record.resource not in self.culprits():
            return False
        if record.name == "host.started":
            return disk_encryption(record) in ("encrypted", "attested")
        return record.name in ("gateway.configured", "storage.configured") and bool(record.details.get("tls"))

    def shown(self) -> Json:
        return {"attestations": self._attestations}

"""The control over data at rest and in transit."""

from stockade_auditd.controls.control import Context, Control, Definition
from stockade_auditd.controls.executions import Execution
from stockade_auditd.controls.record import Record
from stockade_services.tls import is_loopback

_STORING = ("snapshot.created", "volume.created", "database.backed_up")
ENCRYPTED = ("encrypted", "attested")


def disk_encryption(host: Record | None) -> str:
    recorded = host and host.details.get("disk_encryption")
    return str(recorded.get("status")) if isinstance(recorded, dict) else "unknown"


def plaintext_listener(gateway: Record) -> bool:
    return not (gateway.details.get("tls") or is_loopback(str(gateway.details.get("bind"))))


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
        self._hosts: dict[str, bool] = {}
        self._attested: set[str] = set()

    def judge(self, execution: Execution) -> None:
        for run in execution.runs(self.window):
            host, status = run.start.host, disk_encryption(self.history.host(run.start))
            self.population += host not in self._hosts
            if status == "attested":
                self._attested.add(host)
            if status not in ENCRYPTED and not self._hosts.get(host):
                self.exception(run.start, f"ran guests with no recorded disk encryption ({status})", host)
            self._hosts[host] = self._hosts.get(host) or status not in ENCRYPTED

    def see(self, record: Record) -> None:
        if record.name in _STORING and record.done and record.at in self.window:
            self.population += 1
            if record.details.get("sealed") is not True:
                self.exception(record, "has no record of being sealed")

    def finish(self) -> None:
        if self._attested:
            self.reported_apart["hosts whose encryption the operator attests, unchecked"] = len(
                self._attested
            )
        if not self.population:
            return
        for record in self._in_force("gateway.configured"):
            if plaintext_listener(record):
                self.exception(record, "listened off loopback without TLS")
        for record in self._in_force("storage.configured"):
            if record.details.get("tls") is False:
                self.exception(record, "reached its object store without TLS")

    def _in_force(self, name: str) -> list[Record]:
        timelines = self.history.settings[name].values()
        return [record for line in timelines for record in line.during(self.window.start, self.window.end)]

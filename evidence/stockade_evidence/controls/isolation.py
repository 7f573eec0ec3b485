"""The control over the boundary around each guest."""

from datetime import timedelta

from stockade_evidence.controls.control import Control, Definition
from stockade_evidence.controls.executions import Execution, Run
from stockade_evidence.controls.record import Record

HARDWARE_BOUNDARIES = ("firecracker-microvm", "qemu-kvm-microvm")


class Isolation(Control):
    definition = Definition(
        "isolation",
        "Isolation",
        "Each execution runs in its own hardware-virtualised microVM, with its own kernel and network.",
        "executions that ran in the window",
        ("CC6.1", "CC6.6"),
        ("SC-39", "SC-4", "SC-2", "AC-4"),
        ("KSI-CNA-MAT", "KSI-CNA-ULN"),
    )

    def judge(self, execution: Execution) -> None:
        runs = execution.runs(self.window)
        self.population += bool(runs)
        for run in runs:
            if (
                fault := _fault(run.start.isolation)
                or self._contradiction(run.start)
                or self._unsupported(run)
            ):
                self.exception(run.start, fault)
                return

    def _contradiction(self, start: Record) -> str | None:
        host = self.history.host(start.host, start.at, start.at)[0]
        said = host and host.details.get("boundary")
        if said and said not in HARDWARE_BOUNDARIES:
            return f"ran on a host that had recorded its boundary as {said}"
        return None

    def _unsupported(self, run: Run) -> str | None:
        """A guest keeps the VMM that it started on, even if its host then installs another."""
        version, (_, until) = run.start.details.get("vmm_version"), run.within(self.window)
        for host in self.history.host(run.start.host, run.start.at, until):
            ends = host and (host.details.get("vmm_support_ends") or {}).get(version)
            if ends and ends < (until - timedelta.resolution).date().isoformat():
                return f"ran on version {version} of its VMM, whose support ended on {ends}"
        return None


def _fault(isolation: dict[str, object]) -> str | None:
    boundary = isolation.get("boundary")
    if boundary == "qemu-emulated":
        return "ran under emulation, which is not a security boundary"
    if boundary not in HARDWARE_BOUNDARIES:
        return f"ran behind an unknown boundary ({boundary or 'none recorded'})"
    if isolation.get("network") != "dedicated-netns":
        return "has no record of a network namespace of its own"
    return None if isolation.get("guest_kernel") else "has no record of a kernel of its own"

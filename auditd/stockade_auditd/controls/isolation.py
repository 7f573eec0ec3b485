"""The control over the boundary around each guest."""

from stockade_auditd.controls.control import Control, Definition
from stockade_auditd.controls.executions import Execution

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
            if fault := _fault(run.start.isolation):
                self.exception(run.start, fault)
                return


def _fault(isolation: dict[str, object]) -> str | None:
    boundary = isolation.get("boundary")
    if boundary == "qemu-emulated":
        return "ran under emulation, which is not a security boundary"
    if boundary not in HARDWARE_BOUNDARIES:
        return f"ran behind an unknown boundary ({boundary or 'none recorded'})"
    if isolation.get("network") != "dedicated-netns":
        return "has no record of a network namespace of its own"
    return None if isolation.get("guest_kernel") else "has no record of a kernel of its own"

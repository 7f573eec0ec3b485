"""What the log is told about itself, and about changes to the product."""

from stockade_gateway.core.events import Event


class AuditExported(Event, name="audit.exported", action="audit.export", about="audit_log"):
    pass


class ChangeGated(Event, name="change.gated", action="change.gate", about="commit"):
    base: str
    diff: str
    classification: str
    passed: bool
    services: list[str]
    emergencies: list[str]
    tickets: dict[str, str]
    areas: list[str]
    approvers: list[str]


class BranchProtectionRecorded(
    Event, name="branch_protection.recorded", action="branch_protection.record", about="branch"
):
    required_checks: list[str]
    approving_reviews: int
    code_owner_reviews: bool
    binds_admins: bool
    force_pushes: bool

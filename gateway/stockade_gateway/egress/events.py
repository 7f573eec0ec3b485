"""What the log is told about policies. It is enough for controls, and for a restore to redo each change."""

from stockade_gateway.core.events import Event

Entries = list[dict[str, object]]


class EgressEvent(Event):
    default_policy: str
    default_mode: str
    ceiling_mode: str


class PolicySaved(
    EgressEvent, name="egress_policy.saved", action="egress_policy.save", about="egress_policy"
):
    policy: str
    policy_version: int
    mode: str
    allow: Entries
    secrets: list[str]
    limits: dict[str, int | None]


class PolicyDeleted(
    EgressEvent, name="egress_policy.deleted", action="egress_policy.delete", about="egress_policy"
):
    policy: str


class DefaultChanged(EgressEvent, name="egress_default.changed", action="egress_default.change", about="org"):
    pass


class CeilingChanged(EgressEvent, name="egress_ceiling.changed", action="egress_ceiling.change", about="org"):
    ceiling_allow: Entries | None
    private_ranges: Entries
    limits: dict[str, int | None]
    reason: str


class EgressAssigned(
    EgressEvent, name="sandbox.egress_assigned", action="sandbox.assign_egress", about="sandbox"
):
    egress_policy: str
    binding: str
    policy: str
    policy_version: int
    mode: str
    allow: list[str]
    secrets: list[str]
    secret_hosts: list[str]
    """The part of `allow` that is there only for the secrets."""
    limits: dict[str, int | None]


class EgressChanged(
    EgressAssigned, name="sandbox.egress_changed", action="sandbox.change_egress", about="sandbox"
):
    previous: str
    cause: str

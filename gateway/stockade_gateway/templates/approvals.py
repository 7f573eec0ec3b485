"""Moves generations between states, by a person's decision or by policy, and records who did."""

from sqlalchemy import select, update

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.templates.findings import Findings, is_open
from stockade_gateway.templates.model import State
from stockade_gateway.templates.registry import Registry, require_control
from stockade_gateway.templates.settings import SEVERITIES, Policy, Settings
from stockade_gateway.templates.tables import GenerationRow, PolicyRow
from stockade_guest.images.official import BUILDER
from stockade_services.errors import Conflict

_MAY_BECOME = {
    State.PENDING: {State.APPROVED, State.REVOKED},
    State.APPROVED: {State.RETIRED, State.REVOKED},
    State.RETIRED: {State.APPROVED, State.REVOKED},
    State.REVOKED: set(),
}


async def system(gateway: Gateway, org_id: str) -> Principal:
    return await gateway.use(Orgs).system(org_id) if org_id else Principal.system()


class Approvals:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def policy(self, org_id: str) -> Policy:
        """The stricter of the install's policy and the owner's, on each point."""
        async with self._gateway.read() as session:
            own = await session.scalar(select(PolicyRow.policy).where(PolicyRow.org_id == org_id))
        return self._gateway.configured(Settings).policy.tightened(Policy.model_validate(own or {}))

    async def set_policy(self, principal: Principal, policy: Policy) -> Policy:
        require_control(principal, principal.org_id)
        previous = await self.policy(principal.org_id)
        effective = self._gateway.configured(Settings).policy.tightened(policy)
        await self._gateway.record(
            principal,
            "template.policy_changed",
            resource=("template_policy", principal.org_id or "platform"),
            details={**effective.model_dump(), "previous": previous.model_dump()},
        )
        async with self._gateway.write(lock="template-policies") as session:
            await session.merge(PolicyRow(org_id=principal.org_id, policy=policy.model_dump()))
        return effective

    async def blocker(self, row: GenerationRow) -> str:
        """Why the policy forbids approving it, if it does."""
        policy = await self.policy(row.org_id)
        if policy.require_scan and row.scan_status not in ("clean", "findings") and row.template != BUILDER:
            return f"The policy requires a complete scan. {row.scan_note}".strip()
        if policy.block_severity:
            blocking = SEVERITIES[SEVERITIES.index(policy.block_severity) :]
            findings = await self._gateway.use(Findings).of([row.id])
            if advisories := sorted({f.advisory for f in findings if is_open(f) and f.severity in blocking}):
                named = ", ".join(advisories[:5]) + (", and more" if advisories[5:] else "")
                return f"The policy blocks open findings from {policy.block_severity} up: {named}."
        return ""

    async def decide(self, principal: Principal, generation: str, state: State, reason: str) -> GenerationRow:
        """A person's decision. Repeating one changes nothing."""
        row = await self._gateway.use(Registry).generation(principal, generation)
        require_control(principal, row.org_id)
        if row.state == state:
            return row
        if state not in _MAY_BECOME[State(row.state)] or (row.deleted_at and state != State.REVOKED):
            was = "deleted" if row.deleted_at else row.state
            raise Conflict(f"Generation {row.id} is {was}, so it cannot be {state}.", code="generation_state")
        if state == State.APPROVED:
            await self._check_approval(principal, row)
        if not await self.move(principal, row, state, reason, method="manual"):
            raise Conflict(
                f"Generation {row.id} changed meanwhile. Look at it again.", code="generation_state"
            )
        return row

    async def _check_approval(self, principal: Principal, row: GenerationRow) -> None:
        if row.removed_at:
            raise Conflict(
                f"Generation {row.id} is no longer stored. Build it again.", code="generation_removed"
            )
        if blocker := await self.blocker(row):
            await self._gateway.post(
                principal,
                "template.approved",
                resource=("generation", row.id),
                status="denied",
                reason="approval_blocked",
                details={"template": row.template, "generation": row.id, "method": "manual"},
            )
            raise Conflict(f"Generation {row.id} cannot be approved. {blocker}", code="approval_blocked")
        await self._gateway.outbox.flush()  # With auditd down, nothing new is approved by hand.

    async def apply_policy(self, row: GenerationRow) -> None:
        """Approve a pending generation that awaits the policy, or note why not."""
        if not (row.awaits_policy and row.scan_tried_at):
            return
        if (await self.policy(row.org_id)).approval == "manual":
            return
        blocker = await self.blocker(row)
        if not blocker:
            await self.move(await system(self._gateway, row.org_id), row, State.APPROVED, "", method="policy")
        elif blocker != row.state_reason:
            row.state_reason = blocker
            async with self._gateway.write() as session:
                waiting = (GenerationRow.id == row.id, GenerationRow.state == State.PENDING)
                await session.execute(update(GenerationRow).where(*waiting).values(state_reason=blocker))

    async def move(
        self, principal: Principal, row: GenerationRow, state: State, reason: str, *, method: str
    ) -> bool:
        """Change the state, in `row` too, unless another change came first."""
        values: dict[str, object] = {
            "state": state,
            "state_reason": reason,
            "state_by": principal.subject,
            "state_at": now(),
            "awaits_policy": False,
        }
        unchanged = [GenerationRow.id == row.id, GenerationRow.state == row.state]
        if state == State.APPROVED:
            values["serving_since"] = None
            unchanged += [GenerationRow.removed_at.is_(None), GenerationRow.deleted_at.is_(None)]
        async with self._gateway.write() as session:
            change = update(GenerationRow).where(*unchanged).values(values).returning(GenerationRow.id)
            if not await session.scalar(change):
                return False
            # Posted before the commit, so that no sandbox starts from it ahead of the record.
            await self._gateway.post(
                principal,
                "template.held" if state == State.PENDING else f"template.{state}",
                action="template.hold" if state == State.PENDING else "",
                resource=("generation", row.id),
                details={
                    "template": row.template,
                    "generation": row.id,
                    "previous": row.state,
                    "method": method,
                    "note": reason if method == "manual" else "",
                    "scan_status": row.scan_status,
                },
            )
        for name, value in values.items():
            setattr(row, name, value)
        return True

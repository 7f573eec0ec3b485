"""Moves generations between states, by a person's decision or by policy, and records who did."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.core.change import Change
from stockade_gateway.core.events import Event
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.templates.events import Approved, Held, PolicyChanged, Retired, Revoked
from stockade_gateway.templates.jobs import HEAD_START, RollOut
from stockade_gateway.templates.model import State
from stockade_gateway.templates.registry import Registry, registry_lock, require_control
from stockade_gateway.templates.settings import SEVERITIES, ApprovalPolicy, Settings
from stockade_gateway.templates.tables import ApprovalPolicyRow, FindingRow, GenerationRow
from stockade_guest.images.official import BUILDER
from stockade_services.errors import Conflict

EVENTS = {State.PENDING: Held, State.APPROVED: Approved, State.RETIRED: Retired, State.REVOKED: Revoked}
_MAY_BECOME = {
    State.PENDING: {State.APPROVED, State.REVOKED},
    State.APPROVED: {State.RETIRED, State.REVOKED},
    State.RETIRED: {State.APPROVED, State.REVOKED},
    State.REVOKED: set(),
}


def set_state(change: Change, row: GenerationRow, state: State, reason: str, by: str, at: datetime) -> None:
    row.state, row.state_reason, row.state_by, row.state_at, row.awaits_policy = state, reason, by, at, False
    if state == State.APPROVED:
        row.serving_since = None
        change.enqueue(RollOut(generation=row.id), at=now() + HEAD_START, org_id=row.org_id)


def move(change: Change, by: Principal, row: GenerationRow, state: State, reason: str, method: str) -> None:
    note = reason if method == "manual" else ""
    details = {"previous": row.state, "method": method, "note": note, "scan_status": row.scan_status}
    change.record(EVENTS[state].of(row, **details), by=by)
    set_state(change, row, state, reason, by.subject, now())


@dataclass
class Approvals:
    _store: Store
    _settings: Settings
    _orgs: Orgs
    _registry: Registry

    async def policy(self, org_id: str) -> ApprovalPolicy:
        async with self._store.read() as session:
            return await self.policy_within(session, org_id)

    async def policy_within(self, session: AsyncSession, org_id: str) -> ApprovalPolicy:
        """The stricter of the install's policy and the owner's, on each point."""
        own = await session.scalar(select(ApprovalPolicyRow.policy).filter_by(org_id=org_id))
        return self._settings.policy.tightened(ApprovalPolicy.model_validate(own or {}))

    async def set_policy(self, principal: Principal, policy: ApprovalPolicy) -> ApprovalPolicy:
        org_id, effective = principal.org_id, self._settings.policy.tightened(policy)
        require_control(principal, org_id)
        async with self._store.change(principal, lock=registry_lock(org_id)) as change:
            previous = (await self.policy_within(change, org_id)).model_dump()
            await change.merge(ApprovalPolicyRow(org_id=org_id, policy=policy.model_dump()))
            change.record(PolicyChanged(org_id or "platform", previous=previous, **effective.model_dump()))
            await self.apply_policy(change, org_id)
        return effective

    async def decide(
        self, principal: Principal, generation: str, state: State, reason: str, *also: Event
    ) -> GenerationRow:
        """A person's decision. Repeating one changes nothing."""
        org_id = (await self._registry.generation(principal, generation)).org_id
        require_control(principal, org_id)
        async with self._store.change(principal, lock=registry_lock(org_id)) as change:
            row = await change.get_one(GenerationRow, generation)
            if row.state == state:
                return row
            if state not in _MAY_BECOME[State(row.state)] or (row.deleted_at and state != State.REVOKED):
                was = "deleted" if row.deleted_at else row.state
                raise Conflict(
                    f"Generation {row.id} is {was}, so it cannot be {state}.", code="generation_state"
                )
            if state == State.APPROVED and row.removed_at:
                message = f"Generation {row.id} is no longer stored. Build it again."
                raise Conflict(message, code="generation_removed")
            if not (blocker := state == State.APPROVED and await self._blocker(change, row)):
                move(change, principal, row, state, reason, "manual")
                for event in also:
                    change.record(event)
                return row
            change.record(Approved.of(row, method="manual"), status="denied", reason="approval_blocked")
        raise Conflict(f"Generation {row.id} cannot be approved. {blocker}", code="approval_blocked")

    async def apply_policy(self, change: Change, org_id: str) -> None:
        """Approve the org's generations that await the policy, or note why not. Hold `registry_lock`."""
        if (await self.policy_within(change, org_id)).approval == "manual":
            return
        waiting = select(GenerationRow).filter_by(org_id=org_id, awaits_policy=True)
        for row in await change.scalars(waiting.where(GenerationRow.scan_tried_at.is_not(None))):
            if not (blocker := await self._blocker(change, row)):
                move(change, await self._orgs.system(org_id, change), row, State.APPROVED, "", "policy")
            elif row.state == State.PENDING:
                row.state_reason = blocker

    async def apply_install_policy(self) -> None:
        """At a start, which is when it can have changed."""
        for org_id in {
            row.org_id for row in await self._registry.find(GenerationRow.awaits_policy.is_(True))
        }:
            async with self._store.change(lock=registry_lock(org_id)) as change:
                await self.apply_policy(change, org_id)

    async def _blocker(self, change: Change, row: GenerationRow) -> str:
        """Why the policy forbids approving it, if it does."""
        policy = await self.policy_within(change, row.org_id)
        if policy.require_scan and row.scan_status not in ("clean", "findings") and row.template != BUILDER:
            return f"The policy requires a complete scan. {row.scan_note}".strip()
        if policy.block_severity:
            blocking = SEVERITIES[SEVERITIES.index(policy.block_severity) :]
            findings = await change.scalars(select(FindingRow).filter_by(generation=row.id))
            own = (finding for finding in findings if finding.is_open and not finding.is_of_host)
            if advisories := sorted({finding.advisory for finding in own if finding.severity in blocking}):
                named = ", ".join(advisories[:5]) + (", and more" if advisories[5:] else "")
                return f"The policy blocks open findings from {policy.block_severity} up: {named}."
        return ""

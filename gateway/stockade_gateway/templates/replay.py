"""Redoes policies, decisions and deletions in the registry, after a restore."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from sqlalchemy import select, update

from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.replay import Handler, Logged, Lost, Replayer, occurred_at
from stockade_gateway.core.store import Store
from stockade_gateway.templates.approvals import EVENTS, Approvals, set_state
from stockade_gateway.templates.model import State
from stockade_gateway.templates.registry import Registry, serving
from stockade_gateway.templates.removal import TemplateRemoval
from stockade_gateway.templates.settings import ApprovalPolicy
from stockade_gateway.templates.tables import ApprovalPolicyRow, FindingRow, GenerationRow
from stockade_gateway.templates.tags import set_tags


@dataclass
class TemplateReplay(Replayer):
    _store: Store
    _registry: Registry
    _approvals: Approvals
    _removal: TemplateRemoval
    _superseded: set[tuple[Principal, str]] = field(default_factory=set)

    def handlers(self) -> Mapping[str, Handler]:
        return {event.kind.name: partial(self._state, state) for state, event in EVENTS.items()} | {
            "template.policy_changed": self._policy,
            "template.tagged": self._tagged,
            "template.deleted": self._deleted,
            "template.removed": self._removed,
            "finding.accepted": self._accepted,
        }

    async def begin(self) -> None:
        """Any host may have been given an image since the backup."""
        async with self._store.change() as change:
            await change.execute(update(GenerationRow).filter_by(removed_at=None).values(hosts=None))

    async def finish(self) -> list[Lost]:
        return [
            Lost(
                f"The template {name} of {system.org_slug or 'the platform'} has no approved generation. "
                "The one that served is newer than the backup. Build it again, or approve an earlier one."
            )
            for system, name in self._superseded
            if (rows := (await self._registry.templates(system)).get(name)) and not serving(rows)
        ]

    async def _state(self, state: State, system: Principal, event: Logged) -> bool:
        details, at = event["details"], occurred_at(event)
        async with self._store.change(system) as change:
            row = await _generation(change, event["resource"]["id"])
            if row and details["method"] == "superseded":
                self._superseded.add((system, row.template))
            if row is None or row.state in (state, State.REVOKED):
                return False
            if row.state_at > at and state != State.REVOKED:
                return False  # The backup has a later decision.
            set_state(change, row, state, details["note"], event["actor"]["subject"], at)
        return True

    async def _tagged(self, system: Principal, event: Logged) -> bool:
        async with self._store.change(system) as change:
            row = await _generation(change, event["resource"]["id"])
            if row is None or row.tags == event["details"]["tags"]:
                return False
            set_tags(change, row, event["details"]["tags"])
        return True

    async def _policy(self, system: Principal, event: Logged) -> bool:
        policy = ApprovalPolicy(**{name: event["details"][name] for name in ApprovalPolicy.model_fields})
        async with self._store.change() as change:
            if changed := policy != await self._approvals.policy_within(change, system.org_id):
                await change.merge(ApprovalPolicyRow(org_id=system.org_id, policy=policy.model_dump()))
        return changed

    async def _deleted(self, system: Principal, event: Logged) -> bool:
        """By generation, since the name may have been used again."""
        named = select(GenerationRow.template).where(GenerationRow.id.in_(event["details"]["generations"]))
        async with self._store.change(system) as change:
            name = await change.scalar(named.filter_by(org_id=system.org_id, deleted_at=None))
            return bool(name and await self._removal.hide(change, name))

    async def _removed(self, system: Principal, event: Logged) -> bool:
        async with self._store.change(system) as change:
            row = await _generation(change, event["resource"]["id"])
            if row is None or row.removed_at:
                return False
            await self._removal.shred(change, row)
        return True

    async def _accepted(self, system: Principal, event: Logged) -> bool:
        """A later acceptance can be the shorter one."""
        async with self._store.change() as change:
            if (row := await change.get(FindingRow, event["resource"]["id"])) is None:
                return False
            row.accepted_by, row.accepted_reason = event["actor"]["subject"], event["details"]["note"]
            row.accepted_until = datetime.fromisoformat(event["details"]["until"])
            return change.is_modified(row)


async def _generation(change: Change, generation: str) -> GenerationRow | None:
    return await change.scalar(select(GenerationRow).filter_by(id=generation, org_id=change.actor.org_id))

"""Redoes each change of a policy, a default, a ceiling or a sandbox's binding, after a restore."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.replay import Handler, Logged, Replayer, occurred_at
from stockade_gateway.core.store import Store
from stockade_gateway.egress.bindings import BINDING, binding_of, stored
from stockade_gateway.egress.catalog import PolicyCatalog
from stockade_gateway.egress.delivery import PolicyDelivery
from stockade_gateway.egress.model import INLINE, Ceiling, Policy
from stockade_gateway.egress.tables import PolicyRow
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.lifecycle import Sandboxes


@dataclass
class EgressReplay(Replayer):
    _store: Store
    _orgs: Orgs
    _catalog: Catalog
    _sandboxes: Sandboxes
    _delivery: PolicyDelivery

    def handlers(self) -> Mapping[str, Handler]:
        steps = {
            "egress_policy.saved": _saved,
            "egress_policy.deleted": _deleted,
            "egress_default.changed": _default,
            "egress_ceiling.changed": _ceiling,
            "sandbox.egress_changed": self._binding,
        }
        return {name: partial(self._redo, step) for name, step in steps.items()}

    async def _redo(
        self, step: Callable[[Change, Logged], Awaitable[bool]], system: Principal, event: Logged
    ) -> bool:
        async with self._store.change(system) as change:
            if (await self._orgs.within(change, system.org_id)).terminated_at:
                return False
            self._delivery.queue(change)
            return await step(change, event)

    async def _binding(self, change: Change, event: Logged) -> bool:
        details = event["details"]
        rows = await self._catalog.alive(change, id=event["resource"]["id"], org_id=change.actor.org_id)
        if not rows or details["cause"] != "request":
            return False
        binding: str | Policy = details.get("binding", details["policy"])  # The first release logged none.
        if binding == INLINE:
            own = [name for name in details["allow"] if name not in details.get("secret_hosts", ())]
            approval = {"reason": "Given with the sandbox.", "approved_by": event["actor"]["id"]}
            binding = _policy(event, [{"destination": name, **approval} for name in own])
        changed = binding != binding_of(rows[0].settings)
        await self._sandboxes.remember(change, rows[0].id, BINDING, stored(binding))
        return changed


async def _saved(change: Change, event: Logged) -> bool:
    policy, org_id = _policy(event, event["details"]["allow"]), change.actor.org_id
    if row := await change.get(PolicyRow, (org_id, policy.name, policy.version)):
        row.deleted_at = None  # An earlier deletion of the name may have been replayed just now.
    else:
        change.add(
            PolicyRow(org_id=org_id, name=policy.name, version=policy.version, document=stored(policy))
        )
    return row is None


async def _deleted(change: Change, event: Logged) -> bool:
    return await PolicyCatalog(change, change.actor.org_id).delete(event["details"]["policy"])


async def _default(change: Change, event: Logged) -> bool:
    row = await PolicyCatalog(change, change.actor.org_id).settings_row()
    row.default_policy = event["details"]["default_policy"]
    return change.is_modified(row)


async def _ceiling(change: Change, event: Logged) -> bool:
    row, details = await PolicyCatalog(change, change.actor.org_id).settings_row(), event["details"]
    ceiling = Ceiling(
        mode=details["ceiling_mode"],
        allow=details["ceiling_allow"] and _dated(event, details["ceiling_allow"]),
        private_ranges=_dated(event, details["private_ranges"]),
        limits=details["limits"],
    )
    row.ceiling = stored(ceiling)
    return change.is_modified(row)


def _policy(event: Logged, allow: list[Logged]) -> Policy:
    details = event["details"]
    return Policy(
        **{name: details[name] for name in details.keys() & {"mode", "secrets", "limits"}},
        name=details["policy"],
        version=details["policy_version"],
        allow=_dated(event, allow),
        created_by=event["actor"]["id"],
        created_at=occurred_at(event),
    )


def _dated(event: Logged, approvals: list[Logged]) -> list[Any]:
    return [approval | {"approved_at": occurred_at(event)} for approval in approvals]

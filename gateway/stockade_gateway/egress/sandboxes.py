"""A sandbox's own policy: chosen when it starts, inherited by its copies, changed while it runs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import Field, ValidationError

from stockade_gateway.core.bodies import invalid
from stockade_gateway.core.locks import Locks
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.egress.bindings import (
    APPLIED,
    BINDING,
    GRANTEE,
    Applied,
    applied_of,
    binding_of,
    stored,
)
from stockade_gateway.egress.catalog import PolicyCatalog
from stockade_gateway.egress.delivery import PolicyDelivery
from stockade_gateway.egress.drafts import draft_policy
from stockade_gateway.egress.events import (
    EgressAssigned,
)
from stockade_gateway.egress.model import (
    DENY_ALL,
    EGRESS_CHOICE,
    INLINE,
    PACKAGES,
    Effective,
    Policy,
    PolicyRequest,
)
from stockade_gateway.egress.policies import Policies
from stockade_gateway.grants.checks import GrantChecks
from stockade_gateway.hosts.registry import Host
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.entry import Entry
from stockade_gateway.sandboxes.hooks import Launch, SandboxHook
from stockade_gateway.sandboxes.model import SandboxInfo
from stockade_gateway.secrets.injection import TRUST_ENV, Injection
from stockade_gateway.secrets.own import is_own, own_secrets
from stockade_gateway.secrets.vault import find_secrets
from stockade_services.errors import Conflict, NotFound, TimedOut, Unavailable

_REASON = "Given with the sandbox."


class SandboxEgressView(Effective):
    in_force: bool = Field(description="False while its host has yet to confirm the last change.")


class EgressChange(SandboxEgressView):
    connections_cut: int


def view_of(settings: Mapping[str, Any]) -> SandboxEgressView:
    applied = applied_of(settings)
    return SandboxEgressView(**dict(applied.effective), in_force=applied.in_force)


@dataclass
class SandboxEgress(SandboxHook):
    _store: Store
    _locks: Locks
    _sandboxes: Catalog
    _entry: Entry
    _grants: GrantChecks
    _policies: Policies
    _delivery: PolicyDelivery
    _injection: Injection

    async def choose(self, principal: Principal, choice: object, version: int = 1) -> str | Policy:
        """The binding for a policy's name or an inline policy, if the org's ceiling permits all of it."""
        try:
            chosen = EGRESS_CHOICE.validate_python(choice)
        except ValidationError as error:
            raise invalid(error.errors()) from None
        if isinstance(chosen, str):
            policy = await self._policies.get(principal, chosen)
        else:
            chosen = chosen.model_copy(update={"reason": chosen.reason or _REASON})
            policy = draft_policy(principal, INLINE, version, chosen)
        async with self._store.read() as session:
            await PolicyCatalog(session, principal.org_id).admit(policy)
        binding = chosen if isinstance(chosen, str) else policy
        if policy.secrets:
            await self.require_secrets(principal, binding)
        return binding

    async def require_secrets(
        self, principal: Principal, choice: str | Policy | PolicyRequest, among: list[str] | None = None
    ) -> None:
        """Nobody is refused the org's default. It comes without the secrets that they are not granted."""
        if isinstance(choice, PolicyRequest):
            choice = draft_policy(principal, INLINE, 1, choice.model_copy(update={"reason": _REASON}))
        async with self._store.read() as session:
            catalog = PolicyCatalog(session, principal.org_id)
            named = [name for name in (await catalog.bound(choice)).secrets if not among or name in among]
            if not named or choice == (await catalog.settings()).default_policy:
                return
            secrets = await find_secrets(session, principal.org_id, named)
        await self._grants.require(principal, *(f"secret:{secret.name}" for secret in secrets))

    async def change(
        self,
        principal: Principal,
        sandbox_id: str,
        choice: object,
        settings: Mapping[str, object] | None = None,
    ) -> EgressChange:
        """It wakes nothing: a hibernated sandbox gets its new policy before it runs again.

        `settings` are another package's, and are stored with the sandbox in the same change.
        """
        before = binding_of((await self._entry.admit(principal, sandbox_id)).settings)
        binding = await self.choose(principal, choice, 1 if isinstance(before, str) else before.version + 1)
        async with self._locks.take(sandbox_id):  # A wake writes back the settings that it read.
            await self._delivery.assign(principal, sandbox_id, "request", binding, settings)
        try:
            cut = await self._delivery.apply(principal, sandbox_id, "request")
        except (Conflict, NotFound, TimedOut, Unavailable) as error:
            raise Unavailable(
                f"The new policy is saved, and will be applied as soon as it can be. {error.message}",
                code="egress_pending",
                retry_after=2,
            ) from None
        row = await self._sandboxes.get(principal, sandbox_id)
        return EgressChange(**dict(view_of(row.settings)), connections_cut=cut)

    async def prepare(self, launch: Launch) -> None:
        principal, choice = launch.principal, launch.options.get("egress")
        if choice is not None:
            launch.settings[BINDING] = stored(await self.choose(principal, choice))
        elif launch.origin == "snapshot" and (had := applied_of(launch.settings).effective.secrets):
            await self.require_secrets(principal, binding_of(launch.settings), had)
        if launch.origin != "wake":
            launch.settings[GRANTEE] = principal.grantee
        if BINDING not in launch.settings:
            launch.settings[BINDING] = (await self._policies.settings(principal)).default_policy
        binding = binding_of(launch.settings)
        async with self._store.read() as session:
            catalog = PolicyCatalog(session, principal.org_id)
            resolved = await catalog.resolve_binding(binding, launch.settings.get(GRANTEE))
        resolved = resolved.with_own(own_secrets(principal.org_id, launch.settings))
        launch.spec.egress.CopyFrom(await self._delivery.message(principal.org_id, resolved))
        launch.settings[APPLIED] = Applied.of(resolved)
        # Any other launch inherits an environment, in which the caller may have set these otherwise.
        if launch.origin == "template" or choice is not None:
            mirrors = (await self._policies.mirrors()).env if binding == PACKAGES else {}
            for name, value in (mirrors | (TRUST_ENV if resolved.secrets else {})).items():
                if name not in launch.env:
                    launch.env[name] = value

    async def started(self, launch: Launch, host: Host) -> None:
        principal, binding = launch.principal, binding_of(launch.settings)
        if binding == DENY_ALL.name and launch.origin != "wake":
            return
        if launch.origin != "wake":
            await self._record_entries(launch, binding)
        if applied_of(launch.settings).effective.secrets:
            await self._injection.install_authority(principal, host, launch.sandbox_id)
        # A change that was made while the machine was starting had no machine to be pushed to.
        await self._delivery.apply(principal, launch.sandbox_id, "catch_up")

    async def _record_entries(self, launch: Launch, binding: str | Policy) -> None:
        """Unless they are exactly those of a saved policy, which has its own record."""
        async with self._store.read() as session:
            catalog = PolicyCatalog(session, launch.principal.org_id)
            policy, effective = await catalog.bound(binding), applied_of(launch.settings).effective
            listed = [approval.destination for approval in policy.allow]
            if isinstance(binding, str) and (effective.allow, effective.secrets) == (listed, policy.secrets):
                return
            resolved = await catalog.resolve_binding(binding, launch.settings[GRANTEE])
            resolved = resolved.with_own(own_secrets(launch.principal.org_id, launch.settings))
            details = resolved.details(binding) | await catalog.stance()
        await self._store.record(launch.principal, EgressAssigned(launch.sandbox_id, **details))

    def lends(self, sandbox: SandboxInfo) -> Iterable[str]:
        applied = applied_of(sandbox.settings)
        leaving = applied.leaving if sandbox.host_id else ()
        return [f"secret:{name}" for name in (*applied.effective.secrets, *leaving) if not is_own(name)]

    def describe(self, sandbox: SandboxInfo) -> Mapping[str, Any]:
        return {"egress": view_of(sandbox.settings).model_dump(mode="json")}

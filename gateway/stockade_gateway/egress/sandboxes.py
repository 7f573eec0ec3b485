"""A sandbox's own policy: chosen when it starts, inherited by its copies, changed while it runs."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, TypeAdapter, ValidationError

from stockade_gateway.core.bodies import invalid
from stockade_gateway.core.locks import Locks
from stockade_gateway.core.principal import Principal
from stockade_gateway.egress.assignments import (
    APPLIED,
    BINDING,
    Applied,
    Assignments,
    applied_of,
    binding_of,
    event_details,
    resolve_binding,
)
from stockade_gateway.egress.catalog import Catalog, lock
from stockade_gateway.egress.drafts import draft_policy
from stockade_gateway.egress.models import DENY_ALL, INLINE, PACKAGES, Effective, EgressChoice, Policy
from stockade_gateway.egress.policies import Policies
from stockade_gateway.gateway import Gateway
from stockade_gateway.hosts.registry import Host
from stockade_gateway.sandboxes.hooks import Launch, SandboxHook
from stockade_gateway.sandboxes.lifecycle import Sandboxes
from stockade_gateway.sandboxes.tables import SandboxRow
from stockade_gateway.secrets.injection import TRUST_ENV, Injection
from stockade_services.errors import Conflict, NotFound, TimedOut, Unavailable

_CHOICE: TypeAdapter[EgressChoice] = TypeAdapter(EgressChoice)


class SandboxEgressView(Effective):
    in_force: bool = Field(description="False while its host has yet to confirm the last change.")


class EgressChange(SandboxEgressView):
    connections_cut: int


def view_of(settings: Mapping[str, Any]) -> SandboxEgressView:
    applied = applied_of(settings)
    return SandboxEgressView(**dict(applied.effective), in_force=applied.in_force)


class SandboxEgress(SandboxHook):
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def choose(self, principal: Principal, choice: object, version: int = 1) -> str | Policy:
        """The binding for a policy's name or an inline policy, if the org's ceiling permits all of it."""
        try:
            chosen = _CHOICE.validate_python(choice)
        except ValidationError as error:
            raise invalid(error.errors()) from None
        if isinstance(chosen, str):
            policy = await self._gateway.use(Policies).get(principal, chosen)
        else:
            chosen = chosen.model_copy(update={"reason": chosen.reason or "Given with the sandbox."})
            policy = draft_policy(principal, INLINE, version, chosen)
        async with self._gateway.read() as session:
            catalog = Catalog(session, principal.org_id)
            await catalog.admit(policy, (await catalog.settings()).ceiling)
        return chosen if isinstance(chosen, str) else policy

    async def change(self, principal: Principal, sandbox_id: str, choice: object) -> EgressChange:
        """It wakes nothing: a hibernated sandbox gets its new policy before it runs again."""
        sandboxes = self._gateway.use(Sandboxes)
        before = binding_of((await sandboxes.get(principal, sandbox_id)).settings)
        binding = await self.choose(principal, choice, 1 if isinstance(before, str) else before.version + 1)
        # A wake writes back the settings that it read.
        async with self._gateway.use(Locks).take(sandbox_id), self._gateway.write() as change:
            await sandboxes.remember(change, sandbox_id, BINDING, _stored(binding))
        try:
            cut = await self._gateway.use(Assignments).apply(principal, sandbox_id, "request")
        except (Conflict, NotFound, TimedOut, Unavailable) as error:
            async with self._gateway.write(lock(principal.org_id)) as session:
                await Catalog(session, principal.org_id).touch()
            raise Unavailable(
                f"The new policy is saved, and will be applied as soon as it can be. {error.message}",
                code="egress_pending",
                retry_after=2,
            ) from None
        row = await sandboxes.get(principal, sandbox_id)
        return EgressChange(**dict(view_of(row.settings)), connections_cut=cut)

    async def prepare(self, launch: Launch) -> None:
        principal, choice = launch.principal, launch.options.get("egress")
        if choice is not None:
            launch.settings[BINDING] = _stored(await self.choose(principal, choice))
        async with self._gateway.read() as session:
            catalog = Catalog(session, principal.org_id)
            if BINDING not in launch.settings:
                launch.settings[BINDING] = (await catalog.settings()).default_policy
            binding = binding_of(launch.settings)
            resolved = await resolve_binding(catalog, binding)
        launch.spec.egress.CopyFrom(await self._gateway.use(Assignments).message(principal.org_id, resolved))
        applied = Applied(effective=resolved.effective, fingerprint=resolved.fingerprint)
        launch.settings[APPLIED] = applied.model_dump(mode="json")
        # Any other launch inherits an environment, in which the caller may have set these otherwise.
        if launch.origin == "template" or choice is not None:
            mirrors = (await self._gateway.use(Policies).mirrors()).env if binding == PACKAGES else {}
            for name, value in (mirrors | (TRUST_ENV if resolved.secrets else {})).items():
                if name not in launch.env:
                    launch.env[name] = value

    async def started(self, launch: Launch, host: Host) -> None:
        principal, binding = launch.principal, binding_of(launch.settings)
        effective = applied_of(launch.settings).effective
        if binding == DENY_ALL.name and launch.origin != "wake":
            return
        if isinstance(binding, Policy) and launch.origin != "wake":
            async with self._gateway.read() as session:
                stance = await Catalog(session, principal.org_id).stance()
            await self._gateway.post(
                principal,
                "sandbox.egress_assigned",
                action="sandbox.assign_egress",
                resource=("sandbox", launch.sandbox_id),
                details=event_details(effective) | stance,
            )
        if effective.secrets:
            await self._gateway.use(Injection).install_authority(principal, host, launch.sandbox_id)
        # A change that was made while the machine was starting had no machine to be pushed to.
        await self._gateway.use(Assignments).apply(principal, launch.sandbox_id, "catch_up")

    def describe(self, sandbox: SandboxRow) -> Mapping[str, Any]:
        return {"egress": view_of(sandbox.settings).model_dump(mode="json")}


def _stored(binding: str | Policy) -> Any:
    return binding if isinstance(binding, str) else binding.model_dump(mode="json")

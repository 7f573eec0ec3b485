"""Reads an org's policies and settings, and works out what a policy comes to under the ceiling."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select, update
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_evidence.breadth import Breadth
from stockade_gateway.core.tables import now
from stockade_gateway.egress.model import BUILT_IN, DENY_ALL, Effective, OrgEgress, Policy
from stockade_gateway.egress.tables import OrgEgressRow, PolicyRow
from stockade_gateway.grants.rows import granted
from stockade_gateway.secrets.model import SecretInfo
from stockade_gateway.secrets.vault import find_secrets
from stockade_services.egress_rules import Mode, Target
from stockade_services.errors import Conflict, InvalidArgument, NotFound, PermissionDenied

_REFERENCE = re.compile(r"([^@]+)(?:@([0-9]{1,9}))?")


def settings_of(row: OrgEgressRow | None) -> OrgEgress:
    return OrgEgress.model_validate(row, from_attributes=True) if row else OrgEgress()


@dataclass(frozen=True)
class Resolved:
    effective: Effective
    secrets: list[SecretInfo]
    secret_hosts: list[str]

    @property
    def fingerprint(self) -> str:
        """Changes whenever netd would be told something else."""
        sealed = b"".join(secret.sealed for secret in self.secrets)
        return hashlib.sha256(self.effective.model_dump_json().encode() + sealed).hexdigest()[:32]

    def with_own(self, own: list[SecretInfo]) -> "Resolved":
        """A sandbox's own secrets allow no host, and replace an org's that sets the same header."""
        if not own:
            return self
        rules = self.effective.rules
        used = [each for each in own if rules.decide(Target(port=each.port, name=each.host)).allowed]
        secrets = list({(s.endpoint, s.header.lower()): s for s in (*self.secrets, *used)}.values())
        effective = self.effective.model_copy(update={"secrets": [secret.name for secret in secrets]})
        return Resolved(effective, secrets, self.secret_hosts)

    def details(self, binding: str | Policy) -> dict[str, Any]:
        """For an event about the sandbox that has this binding."""
        return self.effective.model_dump(include={"policy", "mode", "allow", "secrets", "limits"}) | {
            "egress_policy": self.effective.label,
            "binding": binding if isinstance(binding, str) else binding.name,
            "policy_version": self.effective.version,
            "secret_hosts": self.secret_hosts,
        }


@dataclass
class PolicyCatalog:
    """One org's, within one session."""

    _session: AsyncSession
    _org_id: str

    async def settings(self) -> OrgEgress:
        return settings_of(await self._session.get(OrgEgressRow, self._org_id))

    async def settings_row(self) -> OrgEgressRow:
        """To change it, under `egress_lock`."""
        row = await self._session.get(OrgEgressRow, self._org_id)
        if row is None:
            self._session.add(row := OrgEgressRow(org_id=self._org_id, **OrgEgress().model_dump(mode="json")))
        return row

    async def delete(self, name: str) -> bool:
        versions = update(PolicyRow).filter_by(org_id=self._org_id, name=name, deleted_at=None)
        return bool(await self._session.scalar(versions.values(deleted_at=now()).returning(PolicyRow.name)))

    async def versions(self, name: str | None = None) -> list[Policy]:
        query = select(PolicyRow.document).where(
            PolicyRow.org_id == self._org_id, PolicyRow.deleted_at.is_(None)
        )
        query = query.where(PolicyRow.name == name) if name else query
        documents = await self._session.scalars(query.order_by(PolicyRow.name, PolicyRow.version))
        return [Policy.model_validate(document) for document in documents]

    async def find(self, reference: str) -> Policy | None:
        """`name` means its latest version, and `name@3` that one."""
        parts = _REFERENCE.fullmatch(reference)
        if parts is None:
            return None
        if parts[1] in BUILT_IN:
            return BUILT_IN[parts[1]] if parts[2] in (None, "1") else None
        query = select(PolicyRow.document).where(
            PolicyRow.org_id == self._org_id, PolicyRow.name == parts[1], PolicyRow.deleted_at.is_(None)
        )
        query = query.where(PolicyRow.version == int(parts[2])) if parts[2] else query
        document = await self._session.scalar(query.order_by(PolicyRow.version.desc()).limit(1))
        return Policy.model_validate(document) if document else None

    async def get(self, reference: str) -> Policy:
        if policy := await self.find(reference):
            return policy
        raise NotFound(
            f"There is no egress policy {reference[:80]!r}. `stockade egress ls` lists them; "
            'to allow a destination, give {"allow": [...]}.',
            code="egress_policy_not_found",
        )

    async def admit(self, policy: Policy) -> None:
        """Refuses a policy that would not do all that it says."""
        ceiling = (await self.settings()).ceiling
        if policy.mode.exceeds(ceiling.mode):
            raise _over(f"The mode {policy.mode} is over this org's ceiling, which is {ceiling.mode}.")
        secrets = await find_secrets(self._session, self._org_id, policy.secrets)
        if missing := set(policy.secrets) - {secret.name for secret in secrets}:
            raise NotFound(f"There is no secret {min(missing)!r}.", code="secret_not_found")
        if disabled := [secret.name for secret in secrets if secret.disabled]:
            message = f"A restore lost the value of the secret {disabled[0]!r}. Set it again."
            raise Conflict(message, code="secret_disabled")
        if len({(secret.endpoint, secret.header.lower()) for secret in secrets}) < len(secrets):
            raise InvalidArgument("Two of the secrets set the same header for the same host. Keep one.")
        if outside := ceiling.outside(destinations := _destinations(policy, secrets)):
            if ceiling.allow is None:
                excess = Breadth.of(destinations).excess
                raise _over(f"This list is open in effect, which is over this org's ceiling: {excess}.")
            raise _over(f"This org's ceiling does not cover {', '.join(outside[:3])}.")

    async def bound(self, binding: str | Policy) -> Policy:
        """A snapshot can outlive its policy, and then wakes with nothing allowed."""
        return (await self.find(binding) or DENY_ALL) if isinstance(binding, str) else binding

    async def resolve_binding(self, binding: str | Policy, grantee: str | None = None) -> Resolved:
        """Leaves out what is over the ceiling, and each secret that is gone, disabled or not granted."""
        policy = await self.bound(binding)
        if policy.mode is Mode.DENY_ALL or (ceiling := (await self.settings()).ceiling).mode is Mode.DENY_ALL:
            return Resolved(Effective(policy=policy.name, version=policy.version, mode=Mode.DENY_ALL), [], [])
        mode = ceiling.mode if policy.mode.exceeds(ceiling.mode) else policy.mode
        names = await self.granted(policy.secrets, grantee)
        secrets = [s for s in await find_secrets(self._session, self._org_id, names) if not s.disabled]
        destinations = _destinations(policy, secrets)
        outside = set(ceiling.outside(destinations))
        secrets = [secret for secret in secrets if secret.endpoint not in outside]
        effective = Effective(
            policy=policy.name,
            version=policy.version,
            mode=mode,
            allow=[destination for destination in destinations if destination not in outside],
            secrets=[secret.name for secret in secrets],
            private_ranges=[approval.destination for approval in ceiling.private_ranges],
            limits=policy.limits.under(ceiling.limits),
        )
        listed = {approval.destination for approval in policy.allow}
        return Resolved(effective, secrets, [name for name in effective.allow if name not in listed])

    async def granted(self, secrets: list[str], grantee: str | None) -> list[str]:
        """What was started before there were grants has no grantee, and keeps all."""
        if not (secrets and grantee):
            return secrets
        resources = {f"secret:{name}": name for name in secrets}
        found = await self._session.scalars(granted(self._org_id, grantee, resources))
        return sorted({resources[resource] for resource in found})

    async def stance(self) -> dict[str, Any]:
        """What each event about policy says of the org, so that controls need nothing but the log."""
        settings = await self.settings()
        default = await self.resolve_binding(settings.default_policy)
        return {
            "default_policy": settings.default_policy,
            "default_mode": default.effective.mode,
            "ceiling_mode": settings.ceiling.mode,
        }


def _destinations(policy: Policy, secrets: list[SecretInfo]) -> list[str]:
    listed = [approval.destination for approval in policy.allow]
    return list(dict.fromkeys([*listed, *(secret.endpoint for secret in secrets)]))


def _over(sentence: str) -> PermissionDenied:
    return PermissionDenied(
        f"{sentence} An operator can raise it with `stockade egress ceiling`.", code="over_egress_ceiling"
    )

"""Reads an org's policies and settings, and works out what a policy comes to under the ceiling."""

import hashlib
import re
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.egress.models import BUILT_IN, DENY_ALL, Ceiling, Effective, OrgEgress, Policy
from stockade_gateway.egress.tables import OrgEgressRow, PolicyRow
from stockade_gateway.secrets.tables import SecretRow
from stockade_services.egress_rules import Mode
from stockade_services.errors import InvalidArgument, NotFound, PermissionDenied

_REFERENCE = re.compile(r"([^@]+)(?:@([0-9]{1,9}))?")


@dataclass(frozen=True)
class Resolved:
    effective: Effective
    secrets: list[SecretRow]

    @property
    def fingerprint(self) -> str:
        """Changes whenever netd would be told something else."""
        sealed = b"".join(secret.sealed for secret in self.secrets)
        return hashlib.sha256(self.effective.model_dump_json().encode() + sealed).hexdigest()[:32]


class Catalog:
    """One org's, within one session."""

    def __init__(self, session: AsyncSession, org_id: str) -> None:
        self._session = session
        self._org_id = org_id

    async def settings(self) -> OrgEgress:
        row = await self._session.get(OrgEgressRow, self._org_id)
        if row is None:
            return OrgEgress()
        ceiling = Ceiling.model_validate(row.ceiling)
        return OrgEgress(default_policy=row.default_policy, ceiling=ceiling, revision=row.revision)

    async def touch(self) -> OrgEgressRow:
        """Notes that running sandboxes may need to be told of a change. Hold `lock(org_id)`."""
        row = await self._session.get(OrgEgressRow, self._org_id)
        if row is None:
            row = OrgEgressRow(
                org_id=self._org_id, default_policy=DENY_ALL.name, revision=0, settled_revision=0
            )
            row.ceiling = Ceiling().model_dump(mode="json")
            self._session.add(row)
        row.revision += 1
        return row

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

    async def admit(self, policy: Policy, ceiling: Ceiling) -> None:
        """Refuses a policy that would not do all that it says."""
        if policy.mode.exceeds(ceiling.mode):
            raise _over(f"The mode {policy.mode} is over this org's ceiling, which is {ceiling.mode}.")
        secrets = await self._secrets(policy)
        if missing := set(policy.secrets) - {secret.name for secret in secrets}:
            raise NotFound(f"There is no secret {min(missing)!r}.", code="secret_not_found")
        if len({(secret.endpoint, secret.header.lower()) for secret in secrets}) < len(secrets):
            raise InvalidArgument("Two of the secrets set the same header for the same host. Keep one.")
        if outside := ceiling.outside(_destinations(policy, secrets)):
            raise _over(f"This org's ceiling does not cover {', '.join(outside[:3])}.")

    async def resolve(self, policy: Policy, ceiling: Ceiling) -> Resolved:
        """Leaves out whatever the ceiling no longer permits, and any secret that has been deleted."""
        mode = ceiling.mode if policy.mode.exceeds(ceiling.mode) else policy.mode
        if mode is Mode.DENY_ALL:
            return Resolved(Effective(policy=policy.name, version=policy.version, mode=mode), [])
        secrets = await self._secrets(policy)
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
        return Resolved(effective, secrets)

    async def stance(self) -> dict[str, object]:
        """What each event about policy says of the org, so that controls need nothing but the log."""
        settings = await self.settings()
        default = await self.resolve(await self.find(settings.default_policy) or DENY_ALL, settings.ceiling)
        return {
            "default_policy": settings.default_policy,
            "default_mode": default.effective.mode,
            "ceiling_mode": settings.ceiling.mode,
        }

    async def _secrets(self, policy: Policy) -> list[SecretRow]:
        if not policy.secrets:
            return []
        query = select(SecretRow).where(SecretRow.org_id == self._org_id, SecretRow.name.in_(policy.secrets))
        return list(await self._session.scalars(query.order_by(SecretRow.name)))


def lock(org_id: str) -> str:
    return f"egress of {org_id}"


def _destinations(policy: Policy, secrets: list[SecretRow]) -> list[str]:
    listed = [approval.destination for approval in policy.allow]
    return list(dict.fromkeys([*listed, *(secret.endpoint for secret in secrets)]))


def _over(sentence: str) -> PermissionDenied:
    return PermissionDenied(
        f"{sentence} An operator can raise it with `stockade egress ceiling`.", code="over_egress_ceiling"
    )

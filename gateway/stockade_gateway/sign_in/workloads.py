"""Exchanges a CI job's or a pod's own token for a short-lived key, under an admin's rule."""

import re
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from pydantic import Field
from sqlalchemy import delete, func, or_, select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.core.principal import Authentication, Principal
from stockade_gateway.core.store import Store
from stockade_gateway.identity.api_keys import MintedKey
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.identity.workload_keys import end_workload_keys, issue_workload_key
from stockade_gateway.sign_in.events import RuleDeleted, RuleSaved, TokenExchanged
from stockade_gateway.sign_in.issuers import BadToken, Issuers, Json, key_set, verify
from stockade_gateway.sign_in.providers import require_own_admin
from stockade_gateway.sign_in.rules import Rule, as_text
from stockade_gateway.sign_in.tables import RuleRow
from stockade_services.errors import Exhausted, InvalidArgument, NotFound, Unauthenticated
from stockade_services.ids import new_id

MAX_RULES = 200
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")
_RECORDED_CLAIMS = ("iss", "sub", "jti", "repository", "ref", "sha", "run_id", "job_workflow_ref")


class Workload(Rule):
    id: str = Field(description="The workload names it, and its token has it as the audience.")
    name: str
    created_at: datetime


def _view(row: RuleRow) -> Workload:
    return Workload(**row.rule, id=row.id, name=row.name, created_at=row.created_at)


async def workloads_named(session: AsyncSession, org_id: str, text: str) -> dict[str, str]:
    rules = select(RuleRow).filter_by(org_id=org_id).where(or_(RuleRow.id == text, RuleRow.name == text))
    return {rule.id: rule.name for rule in await session.scalars(rules)}


def _lock(org_id: str) -> str:
    return f"workloads of {org_id}"


@dataclass
class Workloads:
    _store: Store
    _authenticator: Authenticator
    _orgs: Orgs
    _issuers: Issuers

    async def all(self, admin: Principal) -> list[Workload]:
        query = select(RuleRow).filter_by(org_id=admin.org_id).order_by(RuleRow.created_at, RuleRow.id)
        async with self._store.read() as session:
            return [_view(row) for row in await session.scalars(query)]

    async def save(self, admin: Principal, name: str, rule: Rule) -> Workload:
        """A rule keeps its id when it changes, and the keys that it gave end."""
        require_own_admin(admin)
        if not _NAME.fullmatch(name):
            raise InvalidArgument("A rule's name is up to 63 letters, digits, hyphens and underscores.")
        if rule.jwks is None:
            await self._issuers.of(admin.org_id, rule.issuer).published(max_age=1)
        described = rule.model_dump(mode="json")
        async with self._store.change(admin, lock=_lock(admin.org_id)) as change:
            row = await change.scalar(select(RuleRow).filter_by(org_id=admin.org_id, name=name))
            if row is None:
                count = select(func.count()).where(RuleRow.org_id == admin.org_id)
                if (await change.execute(count)).scalar_one() >= MAX_RULES:
                    raise Exhausted(f"An org can have {MAX_RULES} rules for workloads. Delete one first.")
                row = RuleRow(id=new_id("wl_"), org_id=admin.org_id, name=name, created_at=change.now)
            if row.rule != described:
                row.rule, row.saved_at = described, change.now
                change.add(row)
                change.record(RuleSaved(row.id, name=name, rule=described, saved_at=change.now))
                await end_workload_keys(change, row.id, "rule_changed")
        return _view(row)

    async def delete(self, admin: Principal, name: str) -> None:
        require_own_admin(admin)
        named = delete(RuleRow).filter_by(org_id=admin.org_id, name=name).returning(RuleRow.id)
        async with self._store.change(admin, lock=_lock(admin.org_id)) as change:
            if not (rule_id := await change.scalar(named)):
                raise NotFound(f"There is no rule {name[:80]!r}.", code="workload_not_found")
            change.record(RuleDeleted(rule_id, name=name))
            await end_workload_keys(change, rule_id, "rule_deleted")

    async def exchange(self, rule_id: str, token: str, source_ip: str) -> MintedKey:
        """The token's audience is the rule's id, so no other rule or install takes it."""
        visitor = Principal(source_ip=source_ip)
        row = await self._store.look_up(lambda session: session.get(RuleRow, rule_id))
        org = await self._orgs.get(row.org_id, terminated=True) if row else None
        try:
            if row is None or org is None or org.terminated_at:
                raise _no_rule()
            visitor, rule = visitor.in_org(org.id, org.slug), Rule(**row.rule)
            claims = await self._claims(row, rule, token.strip())
            workload = replace(visitor, actor_type="workload", actor_id=row.id, subject=row.name)
            return await self._issue(
                replace(workload, authentication=Authentication.WORKLOAD), row, rule, claims
            )
        except Unauthenticated as error:
            await self._authenticator.refuse(visitor, error.code, error.message)

    async def forget_org(self, principal: Principal) -> None:
        async with self._store.change() as change:
            await change.execute(delete(RuleRow).filter_by(org_id=principal.org_id))

    async def _claims(self, row: RuleRow, rule: Rule, token: str) -> Json:
        if rule.jwks and (keys := key_set(rule.jwks)):
            claims = verify(token, keys, rule.issuer, row.id)
        else:
            claims = await self._issuers.of(row.org_id, rule.issuer).verify(token, row.id)
        if unmet := rule.unmet_by(claims):
            seen = ", ".join(f"{name}={(as_text(claims.get(name)) or '')[:256]!r}" for name in unmet)
            raise BadToken(f"The rule does not admit a token with {seen}.", code="claims_not_allowed")
        return claims

    async def _issue(self, workload: Principal, row: RuleRow, rule: Rule, claims: Json) -> MintedKey:
        shown = {name: as_text(claims.get(name)) for name in (*_RECORDED_CLAIMS, *rule.claims)}
        async with self._store.change(workload, lock=_lock(row.org_id)) as change:
            current = await change.get(RuleRow, row.id)
            if current is None or current.saved_at != row.saved_at:
                raise _no_rule()
            lifetime = timedelta(minutes=rule.key_minutes)
            key = await issue_workload_key(change, row.id, row.name, rule.scopes, lifetime)
            recorded = {name: value[:256] for name, value in shown.items() if value}
            change.record(TokenExchanged(row.id, key_id=key.row.id, claims=recorded))
        return key


def _no_rule() -> Unauthenticated:
    return Unauthenticated(
        "There is no rule with that id. `stockade workload ls` shows them.", code="unknown_rule"
    )

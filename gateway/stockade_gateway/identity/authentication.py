"""Turns a key into a principal, and records each refusal."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from sqlalchemy import Executable, Row, bindparam, func, select

from stockade_gateway.core.cutoff import lasts_while
from stockade_gateway.core.principal import BreakGlass, Principal, Scope, requester
from stockade_gateway.core.relay import Relay
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.identity.api_keys import digest_of
from stockade_gateway.identity.events import AuthDenied, AuthFailed, BreakGlassUsed
from stockade_gateway.identity.rates import Rates
from stockade_gateway.identity.tables import KeyRow, OperatorRow, OrgRow, PersonRow
from stockade_services import logs
from stockade_services.errors import PermissionDenied, StockadeError, Unauthenticated

REFUSALS_RECORDED_SINGLY = 100
"""For each log, between two summaries. More are only counted, so that a stranger cannot flood it."""
SUMMARY_SECONDS = 60

_REFUSALS = {
    "missing_key": "Send an API key as 'Authorization: Bearer <key>'. `stockade env` prints one.",
    "invalid_key": "This API key is not known here. Check it, and that STOCKADE_URL is the right install.",
    "key_revoked": "This API key has been revoked. Ask for a new one.",
    "key_expired": "This API key has expired. Ask for a new one.",
    "session_ended": "This session has ended. Sign in again with `stockade login`.",
    "owner_suspended": "This API key is suspended, as its owner's identity provider does not vouch for them "
    "or for these scopes. It works again when they sign in with the groups that it needs.",
    "org_terminated": "This API key's org has been terminated.",
}
_KEYS = (
    select(
        KeyRow.__table__,
        OrgRow.slug,
        OrgRow.terminated_at,
        OrgRow.requests_per_second,
        OperatorRow.name.label("operator"),
        PersonRow.name.label("person"),
    )
    .outerjoin(OrgRow, OrgRow.id == KeyRow.org_id)
    .outerjoin(OperatorRow, OperatorRow.id == func.coalesce(KeyRow.operator_id, KeyRow.backer_id))
    .outerjoin(PersonRow, PersonRow.id == KeyRow.person_id)
)
_BY_DIGEST = _KEYS.where(KeyRow.digest == bindparam("wanted"))
_BY_ID = _KEYS.where(KeyRow.id == bindparam("wanted"))
_IDS_PER_QUERY = 5000


def _why_ended(key: Row[Any]) -> str | None:
    """It decides for new requests and for those that are open alike."""
    if key.terminated_at:
        return "org_terminated"
    if key.revoked_at:
        reason = "key_revoked"
    elif key.expires_at and key.expires_at <= now():
        reason = "key_expired"
    elif key.vouched_until and key.vouched_until <= now():
        reason = "owner_suspended"
    else:
        return None
    return "session_ended" if key.is_session and key.person_id else reason


@dataclass(frozen=True)
class _Ended:
    """Judges the keys of open requests."""

    _store: Store

    async def __call__(self, key_ids: Collection[str]) -> dict[str, StockadeError]:
        ids = list(key_ids)
        reasons: dict[str, str | None] = dict.fromkeys(ids, "invalid_key")
        async with self._store.read() as session:
            for start in range(0, len(ids), _IDS_PER_QUERY):
                found = await session.execute(_KEYS.where(KeyRow.id.in_(ids[start : start + _IDS_PER_QUERY])))
                reasons |= {key.id: _why_ended(key) for key in found}
        return {key: Unauthenticated(_REFUSALS[why], code=why) for key, why in reasons.items() if why}


@dataclass
class Authenticator:
    _store: Store
    _relay: Relay
    _rates: Rates
    _refusals: Counter[tuple[str, str]] = field(default_factory=Counter)

    async def authenticate(
        self, token: str | None, source_ip: str, *, break_glass: bool = False
    ) -> Principal:
        """`break_glass` says whether this route is one that a break-glass key may use."""
        if not token:
            await self.refuse(Principal(source_ip=source_ip), "missing_key")
        return await self._admit(_BY_DIGEST, digest_of(token) or "", source_ip, break_glass)

    async def authenticate_key_id(self, key_id: str, source_ip: str) -> Principal:
        """For a face that has itself checked a token which stands in for that key."""
        return await self._admit(_BY_ID, key_id, source_ip, break_glass=False)

    async def signer(self, key_id: str, source_ip: str) -> Principal | None:
        """For a URL that this key signed, or None if the key has ended. It spends none of the org's rate."""
        key, principal = await self._find(_BY_ID, key_id, source_ip)
        lasts_while(_Ended(self._store), key.id)
        return None if _why_ended(key) else principal

    async def holder_of(self, token: str, source_ip: str) -> Principal:
        """Whose key this is or was, for a record. It admits nobody."""
        return (await self._find(_BY_DIGEST, digest_of(token) or "", source_ip))[1]

    async def _find(self, query: Executable, wanted: str, source_ip: str) -> tuple[Row[Any], Principal]:
        stranger = Principal(source_ip=source_ip, request_id=logs.request_id.get())
        key = await self._store.look_up(
            lambda session: session.connection().execute(query, {"wanted": wanted}).first()
        )
        if key is None:
            await self.refuse(stranger, "invalid_key")
        return key, replace(
            stranger,
            org_id=key.org_id or "",
            org_slug=key.slug or "",
            actor_type="operator" if key.operator_id else "operator_key" if key.backer_id else "api_key",
            actor_id=key.operator_id or key.id,
            subject=key.operator or key.name,
            scopes=frozenset(map(Scope, key.scopes)),
            break_glass=BreakGlass(key.id, key.sandbox_id) if key.operator_id and key.org_id else None,
            backer_id=key.backer_id,
            person_id=key.person_id,
            person=key.person or "",
            authentication=key.authentication or "",
            session_id=key.id if key.is_session else None,
            workload_id=key.workload_id,
        )

    async def _admit(self, query: Executable, wanted: str, source_ip: str, break_glass: bool) -> Principal:
        self._rates.refuse_if_spent(wanted, source_ip)
        key, principal = await self._find(query, wanted, source_ip)
        if reason := _why_ended(key):
            await self.refuse(principal, reason)
        lasts_while(_Ended(self._store), key.id)
        if current := requester.get():
            current.principal = principal
        if key.org_id and not key.operator_id:
            await self._rates.spend(principal, wanted, key.requests_per_second)
        if principal.break_glass:
            if not break_glass:
                await self._record_refusal(principal, AuthDenied(principal.actor_id), "break_glass_only")
                raise PermissionDenied(
                    "A break-glass key works only under /v1/sandboxes.", code="break_glass_only"
                )
            await self._relay.record_first(principal, BreakGlassUsed(key.id))
        return principal

    async def authorize(self, principal: Principal, scope: Scope | None) -> Principal:
        """Demand a scope or, with none, an operator."""
        try:
            if scope:
                principal.require(scope)
            else:
                principal.require_operator()
        except PermissionDenied as error:
            await self._record_refusal(
                principal, AuthDenied(principal.actor_id, needed=scope or "operator"), error.code
            )
            raise
        return principal

    async def record_denial(self, principal: Principal, needed: str, reason: str) -> None:
        await self._record_refusal(principal, AuthDenied(principal.actor_id, needed=needed), reason)

    async def summarize_refusals(self) -> None:
        counted, self._refusals = self._refusals, Counter()
        for org, count in counted.items():
            if count > REFUSALS_RECORDED_SINGLY:
                summary = AuthFailed("", count=count - REFUSALS_RECORDED_SINGLY)
                await self._store.record(Principal.system(*org), summary, reason="summary")

    async def refuse(self, principal: Principal, reason: str, message: str | None = None) -> NoReturn:
        await self._record_refusal(principal, AuthFailed(principal.actor_id), reason)
        raise Unauthenticated(message or _REFUSALS[reason], code=reason)

    async def _record_refusal(
        self, principal: Principal, event: AuthFailed | AuthDenied, reason: str
    ) -> None:
        org = (principal.org_id, principal.org_slug)
        self._refusals[org] += 1
        if self._refusals[org] <= REFUSALS_RECORDED_SINGLY:
            await self._store.record(principal, event, reason=reason)

"""The short-lived keys that workloads get for their tokens."""

from collections.abc import Iterable
from datetime import timedelta

from sqlalchemy import func, select

from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Authentication, Scope
from stockade_gateway.identity.api_keys import MintedKey, add_key, mint, revoke_keys, unended
from stockade_gateway.identity.tables import KeyRow
from stockade_services.errors import Exhausted

MAX_KEYS_OF_A_RULE = 10_000


async def issue_workload_key(
    change: Change, rule_id: str, name: str, scopes: Iterable[Scope], lifetime: timedelta
) -> MintedKey:
    living = select(func.count()).where(KeyRow.workload_id == rule_id, unended())
    if (await change.execute(living)).scalar_one() >= MAX_KEYS_OF_A_RULE:
        raise Exhausted(
            f"A rule can have {MAX_KEYS_OF_A_RULE:,} keys at once. Use each for longer.",
            retry_after=60,
        )
    key = mint(
        change.actor,
        name,
        scopes,
        org_id=change.actor.org_id,
        expires_at=change.now + lifetime,
        is_session=True,
    )
    key.row.workload_id, key.row.authentication = rule_id, Authentication.WORKLOAD
    await add_key(change, change.actor, key.row, "workload")
    return key


async def end_workload_keys(change: Change, rule_id: str, reason: str) -> None:
    await revoke_keys(change, (KeyRow.workload_id == rule_id) & unended(), reason)

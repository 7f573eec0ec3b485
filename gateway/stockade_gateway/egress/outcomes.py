"""How one sandbox ended and what it was denied, for a key that may not read the log."""

import json
from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel, Field

from stockade_evidence.entry import Json
from stockade_gateway.audit.log import AuditLog
from stockade_gateway.core.principal import Principal
from stockade_gateway.egress.policies import Policies
from stockade_gateway.egress.remedies import remedy
from stockade_gateway.sandboxes.catalog import Catalog, ending_of
from stockade_gateway.sandboxes.model import Status
from stockade_protos.audit.v1 import log_pb2

MAX_RECORDS = 5000


class Denial(BaseModel):
    destination: str = Field(description="The guest chose it.")
    port: int | None
    protocol: str
    rule: str
    policy: str
    attempts: int
    last_at: datetime
    why: str
    advice: str
    command: str = Field(description="It would allow this. Empty if none would.")


class Outcome(BaseModel):
    sandbox_id: str
    status: Status
    ended_at: datetime | None
    end_reason: str | None
    ending: str | None = Field(description="The same, in a sentence.")
    cause: str | None = Field(description="What its host saw, if it crashed.")
    denials: list[Denial] = Field(
        description="The latest first, for as long as the log keeps egress records."
    )
    truncated: bool = Field(description=f"Only the latest {MAX_RECORDS} records of denials were read.")


@dataclass
class Outcomes:
    _sandboxes: Catalog
    _policies: Policies
    _log: AuditLog

    async def of(self, principal: Principal, sandbox_id: str) -> Outcome:
        """It wakes nothing, and names no actor."""
        row = await self._sandboxes.get(principal, sandbox_id, ended=True)
        ceiling = (await self._policies.settings(principal)).ceiling
        records = await self._latest(principal, row.id, "egress.denied", MAX_RECORDS + 1)
        ends = await self._latest(principal, row.id, "sandbox.destroyed", 1) if row.ended else []
        denials: dict[tuple[object, ...], Denial] = {}
        for record in records[:MAX_RECORDS]:
            facts = record["details"]
            same = {name: facts[name] for name in ("destination", "port", "protocol", "rule", "policy")}
            if (key := tuple(same.values())) not in denials:
                advice = remedy(facts, principal.org_slug, ceiling, None if row.ended else row.id)
                denials[key] = Denial(**same, **vars(advice), attempts=0, last_at=record["occurred_at"])
            denials[key].attempts += facts["count"]
        return Outcome(
            sandbox_id=row.id,
            status=Status(row.status),
            ended_at=row.ended_at,
            end_reason=row.end_reason,
            ending=ending_of(row) if row.ended else None,
            cause=ends[0]["details"].get("cause") if ends else None,
            denials=list(denials.values()),
            truncated=len(records) > MAX_RECORDS,
        )

    async def _latest(self, principal: Principal, sandbox_id: str, event: str, most: int) -> list[Json]:
        wanted = log_pb2.EventFilter(resource_id=sandbox_id, events=[event])
        request = log_pb2.ListEventsRequest(
            caller=principal.caller, filter=wanted, limit=most, newest_first=True
        )
        replies = self._log.entries.ListEvents(request)
        return [json.loads(line) async for reply in replies for line in reply.lines.splitlines()]

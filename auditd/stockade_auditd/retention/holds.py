"""Legal holds. Each is placed and released in one commit with its record."""

from dataclasses import asdict, dataclass

from sqlalchemy import delete, func, insert, select

from stockade_auditd.auditd import Auditd
from stockade_auditd.clock import now_ms
from stockade_auditd.reading import ALL_CLASSES, Filter
from stockade_auditd.records import PERMANENT, log_of
from stockade_auditd.tables import holds, index_text
from stockade_evidence.entry import HOLD_PLACED_EVENT, HOLD_RELEASED_EVENT
from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_services.errors import Conflict, InvalidArgument, NotFound, PermissionDenied
from stockade_services.events import new_event
from stockade_services.ids import new_id

MAX_HOLDS = 1000
MAX_REASON_CHARACTERS = 1000


@dataclass(frozen=True)
class Hold:
    log: str
    id: str
    resource_id: str
    """Empty when the whole log is held."""
    reason: str
    placed_by: str
    placed_ms: int


class Holds:
    def __init__(self, auditd: Auditd) -> None:
        self._auditd = auditd

    async def in_force(self, log: str) -> list[Hold]:
        async with self._auditd.engine.connect() as connection:
            rows = await connection.execute(
                select(holds).where(holds.c.log == log).order_by(holds.c.placed_ms)
            )
            return [Hold(*row) for row in rows]

    async def place(self, caller: Caller, resource_id: str, reason: str) -> Hold:
        if not reason.strip() or len(reason) > MAX_REASON_CHARACTERS or "\0" in reason:
            raise InvalidArgument(f"A hold needs a reason, of at most {MAX_REASON_CHARACTERS} characters.")
        log = log_of(caller.tenant)
        hold = Hold(log, new_id("hold_"), index_text(resource_id), reason, caller.actor.type, now_ms())
        # A mistyped id would otherwise look like a hold and keep nothing.
        if resource_id and not await self._auditd.reader.first(
            log, Filter(resource_id=resource_id, classes=ALL_CLASSES), 1
        ):
            raise NotFound(f"The log has no event about {resource_id[:80]!r}, so there is nothing to hold.")
        async with self._auditd.appender.locked(log) as transaction:
            count = await transaction.connection.execute(select(func.count()).where(holds.c.log == log))
            if count.scalar_one() >= MAX_HOLDS:
                raise Conflict(f"A log has at most {MAX_HOLDS} holds. Release some, and hold the whole log.")
            await transaction.connection.execute(insert(holds).values(asdict(hold)))
            await transaction.record(_event(HOLD_PLACED_EVENT, "legal_hold.place", caller, hold))
        return hold

    async def release(self, caller: Caller, hold_id: str) -> None:
        log = log_of(caller.tenant)
        async with self._auditd.appender.locked(log) as transaction:
            removal = (
                delete(holds).where(holds.c.log == log, holds.c.id == index_text(hold_id)).returning(holds)
            )
            row = (await transaction.connection.execute(removal)).first()
            if row is None:
                raise NotFound(f"There is no hold {hold_id[:80]!r} in force.")
            if row.placed_by == "operator" and caller.actor.type != "operator":
                raise PermissionDenied("An operator placed this hold, and only an operator can release it.")
            await transaction.record(_event(HOLD_RELEASED_EVENT, "legal_hold.release", caller, Hold(*row)))


def _event(name: str, action: str, caller: Caller, hold: Hold) -> Event:
    details = {"hold_id": hold.id, "resource_id": hold.resource_id or None, "reason": hold.reason}
    event = new_event(name, caller, action=action, resource=("legal_hold", hold.id), details=details)
    event.retention_class = PERMANENT
    return event

"""The controls, the inventory and the configuration of one window, as one document."""

from dataclasses import dataclass
from datetime import UTC, datetime

from stockade_auditd.auditd import Auditd
from stockade_auditd.controls.control import Thresholds
from stockade_auditd.controls.evaluation import Heads, evaluate, read_context
from stockade_auditd.controls.record import Window
from stockade_auditd.evidence.configuration import configuration, cryptography, data_at_rest, in_force
from stockade_auditd.evidence.inventory import Inventory
from stockade_auditd.reading import Filter
from stockade_evidence.entry import PLATFORM_LOG, Json, format_time
from stockade_services.errors import InvalidArgument

FORMAT = "stockade-assessment/1"
NOT_EVIDENCED = (
    "That everything which happened was logged. The log shows that its records did not change afterwards, "
    "and only a checkpoint kept by someone else exposes a log that its operator rewrote and signed again.",
    "What root on a host did. Root can read a guest's memory and disk without going through the API.",
    "That the hypervisor has no flaw. The records name the boundary; they are not a penetration test.",
    "That hosts report truly. A host's boundary, clock and disk encryption are as that host recorded them.",
    "What ran inside a guest, or which cryptography it used. Commands, files and output are never recorded.",
    "That copies made outside Stockade, such as a provider's backups of a disk or bucket, were deleted.",
    "People and process: hiring, training, incident response, vendors, risk assessment, physical security.",
    "Compliance or certification. The framework ids are a proposed mapping, and an assessor must conclude.",
)


@dataclass(frozen=True)
class Assessment:
    log: str
    window: Window
    heads: Heads
    document: Json


async def assess(
    auditd: Auditd, log: str, start: datetime, end: datetime, thresholds: Thresholds
) -> Assessment:
    """Of one org, or for `PLATFORM_LOG` of every org together."""
    if start >= end:
        raise InvalidArgument("The window must start before it ends.")
    whole_platform = log == PLATFORM_LOG
    logs = sorted({log, *await auditd.trees.sizes()}) if whole_platform else [log]
    heads = {name: await auditd.notary.checkpoint(name) for name in logs}
    now = datetime.now(UTC)
    if start >= now:
        raise InvalidArgument(f"The window starts in the future: it is now {format_time(now)}.")
    window = Window(start, min(end, now))
    context = await read_context(auditd.reader, heads, window, thresholds)
    inventory = Inventory(context, whole_platform=whole_platform)
    controls = await evaluate(auditd.reader, heads, context, [inventory])
    assets, settings = inventory.document(), configuration(context)
    document = {
        "format": FORMAT,
        "scope": "the whole platform" if whole_platform else await _slug(auditd, log),
        "log": heads[log].checkpoint.origin,
        "from": format_time(window.start),
        "to": format_time(window.end),
        "made_at": format_time(now),
        "controls": controls,
        "inventory": assets,
        "configuration": settings,
        "in_force": in_force(context),
        "data_at_rest": data_at_rest(settings, assets["hosts"]),
        "cryptography": cryptography(context),
        "not_evidenced": NOT_EVIDENCED,
        "checkpoints": {head.checkpoint.origin: head.note for head in heads.values()},
    }
    return Assessment(log, window, heads, document)


async def _slug(auditd: Auditd, log: str) -> str:
    slugs = (stored.parsed()["tenant"]["org_slug"] for stored in await auditd.reader.first(log, Filter(), 20))
    return next(filter(None, slugs), log)

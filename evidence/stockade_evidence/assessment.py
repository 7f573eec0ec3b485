"""The controls, the inventory and the configuration of one window, as a function of an excerpt of the logs.

auditd makes a pack with this, and the verifier runs it again on the pack's records.
"""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from stockade_evidence.access_review import AccessReview
from stockade_evidence.configuration import configuration, cryptography, data_at_rest, in_force
from stockade_evidence.controls.control import MAX_LISTED_EXCEPTIONS
from stockade_evidence.controls.evaluation import Observer, context_of, evaluate
from stockade_evidence.controls.period import Period
from stockade_evidence.controls.record import Window
from stockade_evidence.entry import PLATFORM_LOG, Json, format_time
from stockade_evidence.excerpt import Excerpt
from stockade_evidence.inventory import Inventory
from stockade_evidence.pack_sample import PackSample
from stockade_evidence.poam.plan import Plan
from stockade_evidence.system.description import describe

FORMAT = "stockade-assessment/1"
RULES = 1
"""The version of all that `assess` computes. A verifier recomputes only the versions that it has."""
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
    document: Json
    sample: Json | None
    period: Period
    excerpt: Excerpt


def assess(
    records: Path, log: str, window: Window, made_at: datetime, draw_id: str | None = None, skip: int = 0
) -> Assessment:
    """Of one org, or for `PLATFORM_LOG` of every org together. `draw_id` is the record of a pack's draw.

    Each control leaves its first `skip` exceptions out of its list, and so has room for later ones.
    """
    excerpt, period = Excerpt(records), Period(log, window)
    period.read(excerpt)
    context = context_of(period, period.on_time, made_at)
    inventory = Inventory(context, whole_platform=log == PLATFORM_LOG)
    sample = PackSample(period, excerpt, draw_id) if draw_id else None
    plan, access = Plan(context, log), AccessReview(window, whole_platform=log == PLATFORM_LOG)
    observers: list[Observer] = [inventory, plan, access, *([sample] if sample else [])]
    controls = evaluate(excerpt, period, made_at, observers, skip + MAX_LISTED_EXCEPTIONS)
    assets, settings = inventory.document(), configuration(context)
    document = {
        "format": FORMAT,
        "rules": RULES,
        "scope": "the whole platform" if log == PLATFORM_LOG else period.slug or log,
        "log": excerpt.sections[log].checkpoint.origin,
        "from": period.start,
        "to": period.end,
        "made_at": format_time(made_at),
        "controls": controls,
        "late_records": {"count": period.late_count, "records": period.late},
        "inventory": assets,
        "poam": plan.document(controls),
        "access_review": access.document(),
        "configuration": settings,
        "in_force": in_force(context),
        "data_at_rest": data_at_rest(settings, assets["hosts"]),
        "cryptography": cryptography(context),
        "not_evidenced": NOT_EVIDENCED,
        "checkpoints": {section.checkpoint.origin: section.note for section in excerpt.sections.values()},
    }
    document["system"] = describe(context, document)
    for control in controls:
        del control["exceptions"][:skip]
    return Assessment(document, sample.document() if sample else None, period, excerpt)

"""The evidence pack: every file, and the signed manifest over them."""

import asyncio
import heapq
import io
import json
import zipfile
from collections import Counter
from pathlib import Path

from stockade_auditd import sampling, tracing
from stockade_auditd.auditd import Auditd
from stockade_auditd.evidence import fedramp, oscal
from stockade_auditd.evidence.assessment import Assessment
from stockade_auditd.evidence.settings import EvidenceSettings
from stockade_auditd.records import tenant_of
from stockade_evidence import pack
from stockade_evidence.entry import PLATFORM_LOG, Json
from stockade_evidence.sample import rank
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_services import pages
from stockade_services.errors import Unavailable
from stockade_services.events import new_event

SAMPLE_SIZE = 25


async def build_pack(
    auditd: Auditd,
    assessment: Assessment,
    settings: EvidenceSettings,
    caller: Caller,
    *,
    count: int = SAMPLE_SIZE,
    seed: str = "",
) -> bytes:
    """The pack as a zip archive. Without a seed, the checkpoint's root is the seed."""
    head = assessment.heads[assessment.log]
    sample, traces = await _traced_sample(
        auditd, assessment, caller, count, seed or head.checkpoint.root.hex()
    )
    sample["seed_chosen_by"] = "the reader" if seed else "the platform"
    files = await asyncio.to_thread(_render, assessment.document, sample, traces, settings)
    files |= {name: text.encode() for name, text in {"checkpoint": head.note, **head.chain.files()}.items()}
    signed = await auditd.notary.sign(pack.manifest_text(head.checkpoint.origin, files))
    if signed.chain != head.chain:
        raise Unavailable("The signing key was rotated while the pack was made. Try again.", retry_after=1)
    files[pack.MANIFEST] = signed.note.encode()
    return await asyncio.to_thread(_zipped, files)


async def _traced_sample(
    auditd: Auditd, assessment: Assessment, caller: Caller, count: int, seed: str
) -> tuple[Json, dict[str, Json]]:
    """The lowest ranks of all the logs are among the lowest of each, so each is drawn from alone."""
    window, population = assessment.window, 0
    lowest: list[tuple[int, str, Json]] = []
    for log, head in assessment.heads.items():
        drawn = await sampling.sample(auditd, log, window.start, window.end, count, seed, head.note)
        population += drawn["population"]
        ranked = [(rank(head.checkpoint.origin, seed, item["index"]), log, item) for item in drawn["sample"]]
        lowest = heapq.nsmallest(count, lowest + ranked, key=lambda entry: entry[0])
    traces = {
        item["sandbox_id"]: await tracing.trace(auditd, log, item["event_id"], assessment.heads[log])
        for _, log, item in lowest
    }
    if assessment.log == PLATFORM_LOG:
        await _tell_sampled_orgs(auditd, caller, Counter(log for _, log, _ in lowest))
    return {"seed": seed, "population": population, "sample": [item for *_, item in lowest]}, traces


async def _tell_sampled_orgs(auditd: Auditd, caller: Caller, counts: Counter[str]) -> None:
    """The platform's pack shows an org's records to an operator, so the org's own log says so."""
    for log, count in counts.items():
        in_org = Caller(tenant=tenant_of(log), actor=caller.actor, request_id=caller.request_id)
        await auditd.appender.record(
            new_event(
                "evidence.sampled",
                in_org,
                action="evidence.sample",
                resource=("audit_log", log),
                details={"executions": count},
            )
        )


def _render(
    document: Json, sample: Json, traces: dict[str, Json], settings: EvidenceSettings
) -> dict[str, bytes]:
    from stockade_auditd.evidence.workbook import inventory_workbook  # openpyxl is slow to import.

    templates = pages.environment(Path(__file__).with_name("templates"))
    package = settings.fedramp_package_uri
    documents = {
        "assessment.json": document,
        "sample.json": sample,
        "oscal-assessment-results.json": oscal.assessment_results(document),
        "fedramp-ksi.json": fedramp.decision_record(document, str(package) if package else None),
        **{f"{pack.TRACES}/{name}.json": trace for name, trace in traces.items()},
    }
    return {
        "index.html": templates.get_template("index.html")
        .render(document, sample=sample, traces=traces)
        .encode(),
        "boundary.svg": templates.get_template("boundary.svg").render(document).encode(),
        "inventory.xlsx": inventory_workbook(document["inventory"]),
        **{name: json.dumps(content, indent=1).encode() + b"\n" for name, content in documents.items()},
    }


def _zipped(files: dict[str, bytes]) -> bytes:
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in sorted(files.items()):
            archive.writestr(name, content)
    return out.getvalue()

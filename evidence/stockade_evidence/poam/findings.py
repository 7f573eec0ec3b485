"""One item for each advisory in a package of a template, through all of that template's generations."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta
from hashlib import sha256
from typing import NamedTuple

from stockade_evidence.controls.control import Context
from stockade_evidence.controls.history import NEVER, Finding, Generation, Scan
from stockade_evidence.controls.image_freshness import ImageFreshness
from stockade_evidence.controls.record import moment
from stockade_evidence.entry import Json, format_time
from stockade_evidence.poam.terms import dates, rank


class _Presence(NamedTuple):
    generation: str
    finding: Finding
    until: datetime
    accepted_until: datetime | None


def finding_items(
    context: Context, last_run: Mapping[str, datetime], *, whole_platform: bool
) -> tuple[list[Json], int]:
    """Also how many more the scans counted. An org gets its own images, and the official ones that it ran."""
    window, unnamed = context.window, 0
    found: dict[tuple[str, str, str, str], list[_Presence]] = defaultdict(list)
    slugs = {}
    for name, generation in context.history.generations.items():
        registered = generation.registered
        org_id = registered.event["tenant"]["org_id"] if registered else ""
        if not (whole_platform or org_id or name in last_run):
            continue
        slugs[org_id] = registered.org if registered else ""
        template = str(registered.details.get("template")) if registered else name
        ended = max(_withdrawn(generation), last_run.get(name, window.start - timedelta(days=1)))
        scans = [scan for _, scan in generation.scans.changes if scan.result != "not_scanned"]
        unnamed += _unnamed(scans[-1]) if scans and ended >= window.end else 0
        for which, (finding, cleared) in _followed(scans, context.thresholds.advisory_days).items():
            if (until := min(cleared, ended)) >= window.start:
                accepted = [moment(each.details.get("until")) for each in generation.accepted.get(which, ())]
                longest = max(filter(None, [*accepted, finding.accepted_until]), default=None)
                found[org_id, template, *which].append(_Presence(name, finding, until, longest))
    return [_item(key, slugs[key[0]], seen, window.end) for key, seen in found.items()], unnamed


def _withdrawn(generation: Generation) -> datetime:
    """When it last stopped being one that sandboxes could be, or come to be, started from."""
    since = NEVER
    for at, state in generation.state.changes:
        since = NEVER if state in ("pending", "approved") else min(since, at)
    return since


def _unnamed(scan: Scan) -> int:
    return max(0, sum(scan.counts.values()) - len(scan.findings))


def _followed(scans: list[Scan], advisory_days: int) -> dict[tuple[str, str], tuple[Finding, datetime]]:
    """Each finding, and when it went. Old advisories, or a list cut short, show nothing to be gone."""
    followed: dict[tuple[str, str], tuple[Finding, datetime]] = {}
    for scan in scans:
        if scan.database_at and scan.at - scan.database_at <= timedelta(advisory_days) and not _unnamed(scan):
            followed = {which: (each, min(gone, scan.at)) for which, (each, gone) in followed.items()}
        followed |= {(each.advisory, each.package): (each, NEVER) for each in scan.findings}
    return followed


def _item(key: tuple[str, str, str, str], org: str, seen: list[_Presence], end: datetime) -> Json:
    org_id, template, advisory, package = key
    standing = [each for each in seen if each.until >= end]
    findings = [each.finding for each in seen]
    accepted = min((each.accepted_until or end for each in standing), default=end)
    return {
        "id": "V-" + sha256("\n".join(key).encode(errors="replace")).hexdigest()[:12].upper(),
        "kind": "finding",
        "title": f"{advisory} in {package} ({template})",
        "description": f"The scan of the image {template} found {advisory} in the package {package}.",
        "source": advisory,
        "assets": sorted(each.generation for each in standing or seen),
        "org": org or None,
        "responsible": "customer" if org_id else "operator",
        "nist_800_53": list(ImageFreshness.definition.nist_800_53),
        "severity": max((each.severity for each in findings), key=rank),
        **dates(
            min(each.first_seen for each in findings),
            min(each.due for each in findings),
            None if standing else max(each.until for each in seen),
        ),
        "accepted_until": format_time(accepted) if accepted > end else None,
    }

"""Text for a system security plan. It says what was recorded at the period's end, or that nothing was."""

from collections import Counter
from collections.abc import Iterable

from stockade_evidence.controls.control import Context, covered
from stockade_evidence.entry import Json, format_time
from stockade_evidence.system.duties import DUTIES, PARTIES

_ROOTS = {"file": "a file", "kms": "KMS"}


def describe(context: Context, assessment: Json) -> Json:
    configured = _configured(context, assessment)
    return {
        "parties": PARTIES,
        "controls": [
            {
                **{name: control[name] for name in ("id", "title", "statement", "nist_800_53", "result")},
                "as_configured": configured[control["id"]],
                "evidence": f"Its result in this period: {control['result']}. "
                f"Tested: {control['population']} {control['population_is']}. "
                f"Exceptions: {control['exception_count']}. {covered(control)}",
                "responsibility": DUTIES[control["id"]]._asdict(),
            }
            for control in assessment["controls"]
        ],
    }


def _counted(what: str, values: Iterable[object]) -> str:
    words = {None: "not recorded", True: "yes", False: "no"}
    counts = Counter(words[each] if each is None or isinstance(each, bool) else str(each) for each in values)
    listed = ", ".join(f"{value} ({count})" for value, count in sorted(counts.items()))
    return f"{what}: {listed or 'none is recorded'}."


def _configured(context: Context, assessment: Json) -> dict[str, list[str]]:
    settings, inventory, limits = assessment["configuration"], assessment["inventory"], context.thresholds
    hosts, images, stances = inventory["hosts"], inventory["images"], settings["egress"].values()
    active = [row for row in assessment["access_review"] if row["status"] == "active"]
    return {
        "isolation": _isolation(hosts),
        "complete-logging": _logging(settings["log"]),
        "ttl": [
            f"A sandbox may outlive its deadline by {limits.ttl_grace_seconds} seconds.",
            f"Persistent sandboxes in the period: {sum(each['persistent'] for each in inventory['guests'])}.",
        ],
        "deletion": [f"A delete must have its receipt within {limits.deletion_hours} hours."],
        "approved-images": [_counted("Image generations by state", (each["state"] for each in images))],
        "image-freshness": [
            f"An image may be {limits.image_age_days} days old, its scan {limits.scan_days} days, and that "
            f"scan's advisories {limits.advisory_days} days.",
            _counted("Image generations by their last scan", (each["scan"] for each in images)),
        ],
        "egress": [
            _counted("Orgs by the mode of their default policy", (each["default_mode"] for each in stances)),
            _counted("Orgs by the widest mode that they may use", (each["ceiling_mode"] for each in stances)),
        ],
        "encryption": _encryption(settings, hosts),
        "access": [
            _counted("Active at the period's end", (row["kind"] for row in active)),
            f"Of those, {sum(bool(row['notes']) for row in active)} have a note in the access review.",
        ],
        "second-factor": _providers(context),
        "leavers": [
            _counted(
                "Active API keys that have an owner",
                (bool(row["owner"]) for row in active if row["kind"] == "api key"),
            )
        ],
        "clock-integrity": [
            _counted("Hosts whose clock is synchronised", (each["clock_synchronized"] for each in hosts)),
            f"A guest's clock may be {limits.clock_offset_ms} ms off.",
        ],
        "restore-test": _restores(context),
        "change-management": _changes(context),
    }


def _providers(context: Context) -> list[str]:
    logs = {log for log, had in context.history.providers.items() if had.at(context.window.end)}
    return [
        f"Orgs with an identity provider: {len(logs - {''})}.",
        f"The operators' identity provider is {'' if '' in logs else 'not '}in these records.",
    ]


def _isolation(hosts: list[Json]) -> list[str]:
    emulated = any(each["boundary"] == "qemu-emulated" for each in hosts)
    return [
        _counted("Hosts by boundary", (each["boundary"] for each in hosts)),
        *["An emulated machine is not a security boundary."] * emulated,
    ]


def _logging(log: Json | None) -> list[str]:
    if not log:
        return ["The log's settings are not recorded."]
    days, archive = log.get("retention_days") or {}, log.get("archive") or {}
    periods = ", ".join(f"{name} {period:g}" for name, period in sorted(days.items()))
    where = "an S3 bucket" if archive.get("kind") == "s3" else "a directory"
    witnesses = ", ".join(key.partition("+")[0] for key in log.get("witnesses") or ())
    return [
        f"Days for which records are kept: {periods or 'not recorded'}.",
        f"Checkpoints are signed with: {', '.join(log.get('signature_algorithms') or ['not recorded'])}.",
        f"The archive is {where}, {'with' if archive.get('object_lock') else 'without'} Object Lock.",
        f"Witnesses that are asked to cosign the platform's log: {witnesses or 'none'}.",
    ]


def _encryption(settings: Json, hosts: list[Json]) -> list[str]:
    storage, gateway, root = (settings[name] or {} for name in ("storage", "gateway", "root_key"))
    tls = {True: "with TLS", False: "without TLS"}
    own_keys = sum(bool(key["customer_managed"]) for key in settings["org_keys"].values())
    return [
        f"Stored data is sealed with {storage['cipher']}."
        if "cipher" in storage
        else "No cipher is recorded.",
        f"The root key is in {_ROOTS.get(root['root_kind'], root['root_kind'])}."
        if root.get("root_kind")
        else "The root key's place is not recorded.",
        f"Orgs with a KMS key of their own: {own_keys}.",
        _counted("Hosts by disk encryption", (each["disk_encryption"] for each in hosts)),
        f"The gateway listens on {gateway.get('bind')}, {tls[bool(gateway.get('tls'))]}."
        if gateway
        else "The gateway's listener is not recorded.",
        *([f"The object store is reached {tls[storage['tls']]}."] if storage.get("tls") in tls else []),
        "No cryptographic module is known to be validated under FIPS 140.",
    ]


def _restores(context: Context) -> list[str]:
    last = max(context.history.restore_tests, key=lambda record: record.at, default=None)
    return [
        f"A restore must be tested every {context.thresholds.restore_test_days} days.",
        f"The last test was on {format_time(last.at)[:10]}, and {'passed' if last.done else 'failed'}."
        if last
        else "No test is recorded.",
    ]


def _changes(context: Context) -> list[str]:
    recorded = context.history.latest("branch_protection.recorded", context.window.end)
    return [
        f"An emergency change must have its ticket within {context.thresholds.emergency_ticket_days} days.",
        *(
            f"The branch {each.resource} needs {each.details.get('approving_reviews') or 0} approvals, "
            f"and these checks: {', '.join(map(str, each.details.get('required_checks') or ['none']))}."
            for each in recorded
        ),
        *["No branch's protection is recorded."] * (not recorded),
    ]

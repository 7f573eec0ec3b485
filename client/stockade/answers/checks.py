"""Holding each answer against the install's own records."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from fnmatch import fnmatchcase
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from stockade.answers.library import Answer
from stockade.errors import InvalidRequest
from stockade_evidence.controls.second_factor import BY_KEY_ALONE

Facts = Mapping[str, Any]
"""An assessment, as `client.evidence.assessment()` gives it, and the `webhooks` events of its log."""
Outcome = tuple[bool | None, str]
"""Whether it holds, or None if the records cannot say, and what was seen."""
Check = Callable[[Facts], Outcome]
Status = Literal["holds", "false", "unverified", "stale", "company"]

STALE_DAYS = 180
OF_THE_SOFTWARE = {"same-release", "own-sign-in"}
"""These show which software runs, and not what a company has built around it."""
_HARDWARE = ("firecracker-microvm", "qemu-kvm-microvm")
_ENFORCING = ("deny-all", "allow-list")
_DEFAULT_RETENTION = {"security-audit": 365, "metrics": 90, "http-request": 30, "egress": 30}


def _worst(outcomes: Iterable[Outcome]) -> Outcome:
    found = list(outcomes)
    for value in (False, None):
        if seen := [what for holds, what in found if holds is value]:
            return value, ", ".join(list(dict.fromkeys(seen))[:3])
    return True, ""


def _always(section: str, name: str, holds: Callable[[Any], bool | None], *, needed: bool = True) -> Check:
    """Of each value that a setting had in the period, and not only of its last."""

    def one(setting: Mapping[str, Any]) -> Outcome:
        whose = setting.get("id") or setting.get("org") or section.replace("_", " ")
        value = setting.get(name)
        if value is None:
            return None, f"the {name.replace('_', ' ')} of {whose} is not recorded"
        return holds(value), f"the {name.replace('_', ' ')} of {whose} was {value}"

    def check(facts: Facts) -> Outcome:
        settings = facts.get("in_force", {}).get(section)
        if settings is None or (needed and not settings):
            return None, f"no setting of {section.replace('_', ' ')} is recorded"
        return _worst(map(one, settings))

    return check


def _default_deny(facts: Facts) -> Outcome:
    """An org that has never changed its egress has the built-in default and ceiling, which enforce."""
    modes = ("default_mode", "ceiling_mode")
    return _worst(_always("egress", mode, _ENFORCING.__contains__, needed=False)(facts) for mode in modes)


def _tls(facts: Facts) -> Outcome:
    if any(store.get("tls") is False for store in facts.get("in_force", {}).get("storage", ())):
        return False, "the object store was reached without TLS"
    if _always("gateway", "tls", bool)(facts)[0]:
        return True, ""
    return None, "the gateway had no certificate, and the records cannot see a proxy in front of it"


def _no_fips_mode(facts: Facts) -> Outcome:
    if not facts["cryptography"]:
        return None, "no module is recorded"
    in_mode = [module["module"] for module in facts["cryptography"] if module["fips_mode"]]
    return not in_mode, f"{', '.join(in_mode)} runs in FIPS mode"


def _same_release(facts: Facts) -> Outcome:
    """For what is true of the software however it is set: the install runs the release that was described."""
    ours = version("stockade")
    running = {str(service["version"]) for service in facts["inventory"]["services"]}
    if running == {ours}:
        return True, ""
    return None, f"the answer is about {ours}, and the install runs {', '.join(sorted(running)) or 'nothing'}"


def _no_key_alone(facts: Facts) -> Outcome:
    """The control passes over those who have no identity provider, and only counts what they did."""
    control = next((control for control in facts["controls"] if control["id"] == "second-factor"), None)
    if control is None:
        return None, "the install has no control for the second factor"
    count = control["reported_apart"].get(BY_KEY_ALONE, 0)
    return not count, f"there were {count} {BY_KEY_ALONE}"


def _alerts_delivered(facts: Facts) -> Outcome:
    live: dict[str, list[str]] = {}
    for event in facts["webhooks"]:
        if event["event"] == "webhook.created":
            live[event["resource"]["id"]] = event["details"]["events"] or ["*"]
        else:
            live.pop(event["resource"]["id"], None)
    patterns = [pattern for wanted in live.values() for pattern in wanted]
    return any(
        fnmatchcase("alert.raised", pattern) for pattern in patterns
    ), "the log has no webhook for alerts"


CHECKS: dict[str, Check] = {
    "microvms": _always("hosts", "boundary", (*_HARDWARE, "qemu-emulated").__contains__),
    "hardware-virtualisation": _always("hosts", "boundary", _HARDWARE.__contains__),
    "disk-encryption": _always(
        "hosts", "disk_encryption", lambda state: None if state == "attested" else state == "encrypted"
    ),
    "sealed-storage": _always("storage", "cipher", lambda cipher: cipher == "AES-256-GCM"),
    "root-key": _always("root_key", "root_kind", lambda kind: kind in ("file", "kms")),
    "root-key-in-kms": _always("root_key", "root_kind", lambda kind: kind == "kms"),
    "default-retention": _always("log", "retention_days", lambda days: days == _DEFAULT_RETENTION),
    "signed-log": _always("log", "signature_algorithms", bool),
    "object-lock": _always("log", "archive", lambda archive: bool(archive.get("object_lock"))),
    "default-deny": _default_deny,
    "tls": _tls,
    "no-fips-mode": _no_fips_mode,
    "tests-required": _always(
        "branch",
        "required_checks",
        lambda names: any(re.search(r"test|\bci\b", name, re.I) for name in names),
    ),
    "same-release": _same_release,
    "own-sign-in": _same_release,  # For answers that a company's own sign-in, built around it, would change.
    "no-key-alone": _no_key_alone,
    "alerts-delivered": _alerts_delivered,
}


def _check(name: str, facts: Facts) -> Outcome:
    """Only a pass holds. Libraries of format 1 also write `passes:X` as `no-exceptions:X`."""
    kind, _, control_id = name.partition(":")
    control = next((control for control in facts["controls"] if control["id"] == control_id), None)
    if control and kind in ("passes", "no-exceptions"):
        if control["result"] == "fail":
            return False, "{culprit} {reason}".format(**control["exceptions"][0])
        return (True, "") if control["result"] == "pass" else (None, f"its result is {control['result']}")
    if name not in CHECKS:
        raise InvalidRequest(f"There is no check {name!r}. They are: {', '.join(CHECKS)}, passes:CONTROL.")
    return CHECKS[name](facts)


def evidence_exists(reference: str, library: Path) -> bool:
    """A file beside the library, or of a Stockade package. A link or a server's package is taken on trust."""
    if "://" in reference:
        return True
    package, _, inside = reference.partition("/")
    if not (package.isidentifier() and package.startswith("stockade")):
        return (library.parent / reference).exists()
    spec = find_spec(package)
    return (
        not (spec and spec.submodule_search_locations)
        or Path(spec.submodule_search_locations[0], inside).exists()
    )


@dataclass(frozen=True)
class Verdict:
    id: str
    status: Status
    why: str = ""
    only_old: bool = False
    """It is stale for its date alone, so `--update` may renew it."""


def verify(answer: Answer, facts: Facts, library: Path, today: date, stale_days: int = STALE_DAYS) -> Verdict:
    if not answer.answered:
        return Verdict(answer.id, "company", "only the company can answer")
    outcomes = [(name, *_check(name, facts)) for name in answer.checks]
    verdicts: tuple[tuple[bool | None, Status], ...] = ((False, "false"), (None, "unverified"))
    for value, status in verdicts:
        if reasons := [f"{name}: {seen}" for name, holds, seen in outcomes if holds is value]:
            return Verdict(answer.id, status, "; ".join(reasons))
    if not (outcomes or answer.company):
        return Verdict(answer.id, "unverified", "it names no check")
    if missing := [reference for reference in answer.evidence if not evidence_exists(reference, library)]:
        return Verdict(answer.id, "stale", f"its evidence is gone: {', '.join(missing)}")
    if not answer.last_verified or not timedelta(-1) <= today - answer.last_verified <= timedelta(stale_days):
        return Verdict(
            answer.id, "stale", f"last verified {answer.last_verified or 'never'}", only_old=bool(outcomes)
        )
    return (
        Verdict(answer.id, "holds") if outcomes else Verdict(answer.id, "company", "the company's own word")
    )
